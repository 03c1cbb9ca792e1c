import numpy as np
import pytest
import tensorflow_datasets as tfds

from pretrain_jax.data import prepare as preparing
from pretrain_jax.data.corpus import Corpus
from pretrain_jax.data.prepare import Settings, prepare
from pretrain_jax.data.sources import Source
from pretrain_jax.data.writer import SplitWriter
from pretrain_jax.errors import UserError
from pretrain_jax.text.boundaries import Begins
from pretrain_jax.text.training import KINDS
from tests.support import small_tokenizer, stories

TOKENIZER = small_tokenizer("byte_bpe")


def documents(stream):
    passage = stream.read(0, len(stream))
    return [TOKENIZER.decode(i) for i in np.split(passage.ids, passage.find(Begins.DOCUMENT)[1:])]


def source(tmp_path, texts):
    (tmp_path / "text.txt").write_text("\n\n".join(texts), encoding="utf-8")
    return Source.find(tmp_path / "text.txt")


def test_every_document_lands_whole_in_one_split_of_a_tfds_data_set(tmp_path):
    texts = stories(300) + stories(50)
    corpus = prepare(source(tmp_path, texts), TOKENIZER, Settings(held_out=0.2))
    train, held_out = documents(corpus.train), documents(corpus.held_out)
    assert sorted(train + held_out) == sorted(texts) and 40 < len(held_out) < 100
    assert set(train) & set(held_out) <= {texts[0]}
    records = tfds.builder_from_directory(corpus.folder).as_data_source("train")
    assert sum(len(record["ids"]) for record in records) == len(corpus.train)


def test_one_document_still_has_held_out_text(tmp_path):
    text = " ".join(stories(100))
    corpus = prepare(source(tmp_path, [text]), TOKENIZER)
    (train,), (held_out,) = documents(corpus.train), documents(corpus.held_out)
    assert train + held_out == text and train.endswith(".")


@pytest.mark.parametrize("kind", KINDS)
def test_text_in_a_corpus_never_becomes_a_special_token(tmp_path, kind):
    tokenizer = small_tokenizer(kind)
    corpus = prepare(source(tmp_path, ["a </s> b <mask> [SEP]"]), tokenizer)
    special = set(corpus.train.read(0, len(corpus.train)).ids) & set(tokenizer.special_ids)
    assert special <= {tokenizer.special_id("unknown")}


def test_the_cache_follows_content_tokenizer_and_settings_but_not_paths(tmp_path):
    first = prepare(source(tmp_path, ["The cat."]), TOKENIZER)
    written = (first.folder / "corpus.json").stat().st_mtime_ns
    moved = (tmp_path / "text.txt").rename(tmp_path / "moved.txt")
    assert prepare(Source.find(moved), TOKENIZER).folder == first.folder
    assert (first.folder / "corpus.json").stat().st_mtime_ns == written
    others = [
        prepare(Source.find(moved), small_tokenizer("byte_bpe", lowercase=True)),
        prepare(Source.find(moved), TOKENIZER, Settings(words="spaces")),
        prepare(source(tmp_path, ["The hat."]), TOKENIZER),
    ]
    assert len({corpus.folder for corpus in [first, *others]}) == 4
    assert documents(others[-1].train) == ["The hat."]


@pytest.mark.filterwarnings("ignore:.*tasks")  # joblib tells of the work that was cut off
def test_preparation_resumes_by_shard_on_many_workers(tmp_path, monkeypatch):
    monkeypatch.setattr(preparing, "JOB", 2000)
    monkeypatch.setattr(preparing, "JOBS_PER_SHARD", 3)
    texts, finish_shard = stories(400), SplitWriter.finish_shard
    text, settings = source(tmp_path, texts), Settings(held_out=0)

    def failing(writer):
        if len(writer.shards) == 4:
            raise OSError("the disk went away")
        finish_shard(writer)

    with monkeypatch.context() as patch, pytest.raises(OSError, match="went away"):
        patch.setattr(SplitWriter, "finish_shard", failing)
        prepare(text, TOKENIZER, settings, tmp_path / "out")
    with pytest.raises(UserError, match="partly prepared"):
        Corpus(tmp_path / "out")
    shard = tmp_path / "out" / "corpus-train.array_record-00000"
    written = shard.stat().st_mtime_ns
    corpus = prepare(text, TOKENIZER, settings, tmp_path / "out")
    assert shard.stat().st_mtime_ns == written
    assert documents(corpus.train) == texts and corpus.manifest["documents"] == 400


def test_a_folder_of_other_things_is_left_alone(tmp_path):
    text = source(tmp_path, ["The cat."])
    with pytest.raises(UserError, match="other files"):
        prepare(text, TOKENIZER, to=tmp_path)
    prepare(text, TOKENIZER, to=tmp_path / "out")
    with pytest.raises(UserError, match="other text, tokenizer or settings"):
        prepare(text, small_tokenizer(), to=tmp_path / "out")
