"""The models from before BERT, through the commands."""

import random

import jax
import numpy as np
import pytest

from pretrain_jax import evaluate, finetune, generate, load, predict, pretrain, steer
from pretrain_jax.data.rows import Draw
from pretrain_jax.errors import UserError
from pretrain_jax.hub.vectors import load_vectors
from pretrain_jax.recipes.cove import translations
from pretrain_jax.recipes.elmo import sentences
from pretrain_jax.text.boundaries import Passage
from pretrain_jax.text.template import Template
from pretrain_jax.text.training import train_tokenizer
from tests.support import assert_trees_close, small_run, stories

QUICK = {"steps": 40, "batch_size": 16, "new.width": 16, "optimizer.learning_rate": 2e-2}
QUICK |= {"model.dropout": 0.1, "eval_every": 40}
LINES = [story.partition(".")[0] for story in stories(80)]


def draw(length, ids, begins):
    return Draw(length, Passage(np.int32(ids), np.uint8(begins)), None, random.Random(0))


@pytest.fixture
def reviews(tmp_path):
    rows = [f"{line}\t{'river' in line or 'letter' in line}" for line in LINES]
    (tmp_path / "reviews.tsv").write_text("\n".join(["text\tlabel", *rows]), "utf-8")
    return tmp_path / "reviews.tsv"


@pytest.fixture
def vectors(tmp_path):
    """`stream` is in no training text, and has the vector of `river`."""
    words = sorted({word.lower() for line in LINES for word in line.split()})
    table = dict(
        zip(words, np.random.default_rng(0).normal(size=(len(words), 8)).round(3), strict=True)
    )
    table["stream"] = table["river"]
    lines = [" ".join([word, *map(str, row)]) for word, row in table.items()]
    (tmp_path / "words.vec").write_text("\n".join(lines), "utf-8")
    return str(tmp_path / "words.vec"), table


def test_words_are_split_as_in_treebanks_and_chinese_is_segmented():
    tokenizer = train_tokenizer(
        ["I don't pay 1,000.50 for Bo's café! 我们喜欢语言。"], "split_words", 99
    )
    (ids,) = tokenizer.ids(["Bo's café don't pay 1,000.50!语言我们 zebra"])
    wanted = "Bo 's café do n't pay 1,000.50 ! 语言 我们 <unk>"
    assert list(map(tokenizer.piece, ids)) == wanted.split()


def test_elmo_marks_each_sentence_and_gives_it_a_document():
    row = sentences(draw(8, [5, 6, 7, 8, 9, 9, 9, 9], [1, 2, 1, 3, 1, 1, 1, 1]), 0, 2)
    assert row["ids"].tolist() == [5, 2, 0, 6, 7, 2, 0, 8]
    assert row["document"].tolist() == [1, 1, 2, 2, 2, 2, 3, 3]
    row = sentences(draw(4, [5, 6, 7, 8], [2, 1, 2, 1]), 0, 2)
    assert row["ids"].tolist() == [0, 5, 6, 2] and len(set(row["document"])) == 1


def test_a_translation_has_the_number_of_its_source():
    marked = Template(((0, 0), ("A", 0), (2, 0)), 2)
    text = draw(8, [9, 10, 11, 20, 12, 21, 22, 13], [1, 3, 1, 2, 3, 2, 1, 3])
    row = translations(text, source=marked, target=marked)
    assert {name: x.tolist() for name, x in row.items()} == {
        "source": [0, 10, 11, 2, 0, 12, 2, 0],
        "source_document": [1, 1, 1, 1, 2, 2, 2, 0],
        "ids": [0, 20, 0, 21, 22, 0, 0, 0],
        "targets": [20, 2, 21, 22, 2, 0, 0, 0],
        "document": [1, 1, 2, 2, 2, 0, 0, 0],
    }


def test_a_cnn_on_frozen_vectors_knows_a_word_that_training_lacked(reviews, vectors, tmp_path):
    (path, table), run = vectors, tmp_path / "run"
    fields = QUICK | {"vectors.file": path, "vectors.tuned": False}
    assert (
        finetune("classify", "new:cnn", reviews, run, reviews, overrides=fields)["accuracy"] > 0.95
    )
    (tmp_path / "words.vec").unlink()  # the workdir holds all that it needs
    texts = [f"The cat paints the {word} 7" for word in ("river", "Stream", "café")]
    river, stream, cafe = predict(run, texts)
    assert stream["scores"] == pytest.approx(river["scores"], abs=1e-6)
    assert (river["label"], cafe["label"]) == ("True", "False")
    kept = dict(zip(*load_vectors(run), strict=True))
    assert all((kept[word] == np.float32(table[word])).all() for word in table)


@pytest.mark.slow
def test_taglm_trains_its_own_layers_and_leaves_elmo_and_cove(trained, vectors, tmp_path):
    rows = [
        "\n".join(f"{w}\t{'NUM' if w.isdecimal() else 'WORD'}" for w in s.split()) for s in LINES
    ]
    (tagged := tmp_path / "tags.conll").write_text("\n\n".join(rows), "utf-8")
    fields = QUICK | {f"{name}.file": str(trained(name)) for name in ("elmo", "cove")}
    fields |= {"vectors.file": vectors[0], "vectors.tuned": True, "optimizer.weight_decay": 0.1}
    for _ in range(2):  # the second finds the run complete
        finetune("tag", "new:bilstm", tagged, tmp_path / "run", config="taglm", overrides=fields)
    (answer,) = predict(tmp_path / "run", ["A zebra paints 31"])
    assert answer["tags"] == ["WORD", "WORD", "WORD", "NUM"]
    _, params, tokenizer = load(tmp_path / "run")
    own, translator = (
        params["params"]["birnn"],
        load(trained("cove")).params["params"]["translator"],
    )
    assert_trees_close(own["elmo"], load(trained("elmo")).params["params"]["elmo"])
    assert_trees_close(own["cove"], {k: v for k, v in translator.items() if k != "decoder"})
    heron = own["embeddings"]["tokens"][tokenizer.ids(["heron"])[0][0]]
    assert 0.01 < np.abs(heron - vectors[1]["heron"]).max() < 0.8


@pytest.mark.slow
@pytest.mark.parametrize("name", ["lstm", "cove"])
def test_generation_takes_the_likeliest_word_and_beams_keep_to_their_rows(name, trained):
    model, params, tokenizer = loaded = load(trained(name))
    prompts, short = ["The cat paints", "A heron"], dict(max_new_tokens=3, min_new_tokens=3)
    wide = list(generate(loaded, prompts, beams=3, **short))
    assert wide == list(generate(loaded, prompts[::-1], beams=3, **short))[::-1]
    if name == "lstm":
        ids = np.array(tokenizer.ids(prompts[:1]))
        logits = jax.jit(lambda p: model.bind(p).logits(model.apply(p, ids).states))(params)
        (word,) = generate(loaded, prompts[:1], max_new_tokens=1)
        assert word.strip() == tokenizer.piece(logits[0, -1].argmax())
        assert evaluate(trained(name))["perplexity"] < tokenizer.vocab_size
        with pytest.raises(UserError, match="Only a Transformer"):
            steer(loaded, prompts, words=["river"])


@pytest.mark.slow
def test_cove_keeps_the_vectors_that_it_is_given(corpus_file, vectors, tmp_path):
    data, fields = small_run("cove", corpus_file)
    fields |= {"vectors.file": vectors[0], "steps": 2, "eval_examples": 0}
    with pytest.raises(UserError, match="embed_width=8"):
        pretrain("cove", tmp_path / "run", data, overrides=fields | {"model.embed_width": 6})
    with pytest.raises(UserError, match="parallel text"):
        pretrain("cove", tmp_path / "run", corpus_file, overrides=fields)
    pretrain("cove", tmp_path / "run", data, overrides=fields)
    _, params, tokenizer = load(tmp_path / "run")
    kept = params["params"]["translator"]["embeddings"]["tokens"][tokenizer.ids(["heron"])[0][0]]
    np.testing.assert_array_equal(kept, np.float32(vectors[1]["heron"]))


@pytest.mark.parametrize(
    ("task", "model", "fields", "message"),
    [
        ("classify", "new:lstm", {}, "Did you mean 'bilstm'"),
        ("classify", "new:mlp", {"new.span": 5}, "no span to set"),
        ("classify", "new:bilstm", {"new.width": 7}, "must be even"),
        ("classify", "new:cnn", {"model.attention_dropout": 0.1}, "no attention_dropout"),
        ("classify", "new:cnn", {"elmo.at": "output"}, "Give the ELMo"),
        ("classify", "new:cnn", {"vectors.file": "foreign.vec"}, "vectors for 0%"),
        ("classify", "new:cnn", {"vectors.file": "absent.vec"}, "absent.vec"),
        ("classify", "elsewhere/", {"vectors.file": "foreign.vec"}, "is for a new model"),
        ("seq2seq", "new:bilstm", {}, "cannot be trained to write"),
    ],
)
def test_mistakes_are_named_before_a_run_begins(task, model, fields, message, reviews, monkeypatch):
    monkeypatch.chdir(reviews.parent)
    (reviews.parent / "foreign.vec").write_text("雨 1 2\n风 3 4\n", "utf-8")
    with pytest.raises(UserError, match=message):
        finetune(task, model, reviews, "run", overrides=fields)
    assert not (reviews.parent / "run").exists()
