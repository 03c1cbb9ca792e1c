import bz2
import gzip
import json
import lzma

import pyarrow
import pyarrow.parquet
import pytest
import tensorflow_datasets as tfds

from pretrain_jax import pretrain
from pretrain_jax.data import readers
from pretrain_jax.data.columns import read_items
from pretrain_jax.data.items import Reading
from pretrain_jax.data.sources import Source
from pretrain_jax.errors import UserError
from tests.support import SMALL, stories

DOCUMENTS = ["Title\nOne café.\nTwo\u2028still two.", "语言模型。"]
PLAIN = "\n\n".join(DOCUMENTS) + "\n"
JSON_LINES = "".join(json.dumps({"id": 1, "Text": text}) + "\n\n" for text in DOCUMENTS)
WIKI = "".join(f'<doc id="1" title="x">\n{d}\n</doc>\n'.replace("\n", "\n\n") for d in DOCUMENTS)
COMPRESS = {"": bytes, ".gz": gzip.compress, ".BZ2": bz2.compress, ".xz": lzma.compress}


def read(*names, **options):
    return list(Source.find(names, **options).documents())


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.txt", PLAIN), ("a.JSONL", JSON_LINES), ("wiki_00", JSON_LINES), ("wiki_00", WIKI)],
    ids=["plain", "json", "wiki-json", "wiki"],
)
@pytest.mark.parametrize("suffix", COMPRESS)
@pytest.mark.parametrize("windows", [False, True])
def test_every_format_gives_the_same_documents(tmp_path, name, text, suffix, windows):
    text = "\ufeff \r\n" + text.replace("\n", "\r\n") if windows else text
    (tmp_path / (name + suffix)).write_bytes(COMPRESS[suffix](text.encode()))
    assert read(tmp_path) == DOCUMENTS


def test_parquet_beside_its_readme(tmp_path):
    table = pyarrow.table({"url": ["a", "b", "c", "d"], "text": [*DOCUMENTS, "", None]})
    pyarrow.parquet.write_table(table, tmp_path / "train-00000-of-00001.parquet")
    (tmp_path / "README.md").write_text("Not the corpus.")
    (tmp_path / ".gitattributes").write_text("Nor this.")
    assert read(tmp_path) == DOCUMENTS
    assert read(tmp_path, field="url") == ["a", "b", "c", "d"]


def test_globs_and_folders_are_read_in_sorted_order_and_once(tmp_path):
    (tmp_path / "deep").mkdir()
    for name in ("b.txt", "a.txt", "deep/c.txt", "d[1].text"):
        (tmp_path / name).write_text(name)
    assert read(f"{tmp_path}/**/*.txt", tmp_path / "a.txt") == ["a.txt", "b.txt", "deep/c.txt"]
    assert read(tmp_path / "d[1].text") == ["d[1].text"]


def test_gbk_is_an_error_unless_it_is_named(tmp_path):
    (tmp_path / "gbk.txt").write_bytes("语言模型。".encode("gbk"))
    with pytest.raises(UserError, match=r"gbk\.txt .*--encoding"):
        read(tmp_path)
    assert read(tmp_path, encoding="gbk") == ["语言模型。"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", b" \n\n", "no text in"),
        ("a.txt", "ab".encode("utf-16-le"), "--encoding"),
        ("a.jsonl", b'{"text": "a"}\n{"text": ', r"a\.jsonl, line 2"),
        ("a.jsonl", b"[" * 100_000, "line 1"),
        ("a.jsonl", b'{"title": "a", "story": "b"}', "--text: title, story"),
        ("a.jsonl", b'{"text": 3}', "holds 3"),
        ("a.txt.gz", gzip.compress(b"some text" * 99)[:-9], r"a\.txt\.gz"),
        ("a.parquet", b"PAR1", "as Parquet"),
        ("a.csv", b"text,label", "not running text"),
    ],
    ids=range(9),
)
def test_bad_files_are_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        read(tmp_path)


def test_a_long_line_is_cut_between_words_and_one_past_the_limit_is_refused(tmp_path, monkeypatch):
    text = " ".join(map(str, range(100_000)))
    (tmp_path / "text8").write_text(text)
    pieces = read(tmp_path)
    assert " ".join(pieces) == text and max(map(len, pieces)) <= readers.PIECE
    monkeypatch.setattr(readers, "MAX_LINE", 1000)
    with pytest.raises(UserError, match="line 1 is over 1,000"):
        read(tmp_path)


def test_a_tfds_data_set_built_elsewhere_trains(tmp_path, monkeypatch):
    class MyStories(tfds.core.GeneratorBasedBuilder):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = tfds.features.FeaturesDict(
                {
                    "text": tfds.features.Text(),
                    "label": tfds.features.ClassLabel(names=["no", "yes"]),
                }
            )
            return tfds.core.DatasetInfo(builder=self, features=features)

        def _split_generators(self, manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            return enumerate({"text": text, "label": 1} for text in stories(200))

    builder = MyStories(data_dir=tmp_path, file_format="array_record")
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path))
    assert sorted(read("tfds:my_stories")) == sorted(stories(200))
    assert read(f"tfds:{builder.data_dir}") == read("tfds:my_stories")
    labelled = read_items("tfds:my_stories#train", Reading())
    assert {(item.text, item.label) for item in labelled} == {
        (text, "yes") for text in stories(200)
    }
    outcome = pretrain("gpt2", tmp_path / "run", "tfds:my_stories", overrides=SMALL)
    assert outcome["eval_loss"] < outcome["first_eval_loss"]
    with pytest.raises(UserError, match="No TFDS data set 'no_such_set'"):
        read("tfds:no_such_set")


def test_a_runs_own_output_is_not_read_as_its_data(tmp_path):
    (tmp_path / "a.txt").write_text("text")
    (tmp_path / "run").mkdir()
    for name in (".lock", "config.json"):
        (tmp_path / "run" / name).write_text("{}")
    assert read(tmp_path) == ["text"]


def test_a_folder_of_several_splits_is_not_merged(tmp_path):
    for name in ("train-0.txt", "test-0.txt"):
        (tmp_path / name).write_text(name)
    with pytest.raises(UserError, match="several splits: test, train"):
        read(tmp_path)
    assert read(f"{tmp_path}/*train*") == ["train-0.txt"]
