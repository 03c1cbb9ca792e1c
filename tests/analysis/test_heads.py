"""The studies, which pack rows and work on the device, against loops over one text's maps."""

import functools
import itertools
from collections import defaultdict

import jax
import numpy as np
import pytest

from pretrain_jax.analysis.heads import study_heads
from pretrain_jax.attention import Tokens
from pretrain_jax.errors import UserError
from pretrain_jax.tasks.fitting import CutTextWarning
from tests.analysis.treebank import random_sentences, write_treebank
from tests.support import slow_but, small_model

close = functools.partial(np.testing.assert_allclose, atol=1e-5)


@functools.cache
def padded_run(family):
    model, params, _ = small_model(family)
    bound = model.bind(params)
    return jax.jit(lambda ids, valid: bound(ids, Tokens.of(valid), keep_attention=True).attention)


def maps_of(family, ids):
    row = np.zeros((2, 1, 40), int)
    row[0, 0, : len(ids)], row[1, 0, : len(ids)] = ids, 1
    return np.concatenate(padded_run(family)(*row))[..., : len(ids), : len(ids)]


def word_maps(family, words):
    tokenizer = small_model(family).tokenizer
    spelled = tokenizer.literal.ids([f" {word}" for word in words])
    start, end = ([tokenizer.special_id(r)] * (family == "bert") for r in ("start", "end"))
    maps = maps_of(family, [*start, *itertools.chain(*spelled), *end])
    ends = np.cumsum([len(start), *map(len, spelled)])
    spans = [slice(*pair) for pair in itertools.pairwise(ends)]
    table = [[maps[..., q, k].sum(-1).mean(-1) * (q != k) for k in spans] for q in spans]
    return np.array(table)  # [from, to, layers, heads]


def test_habits_on_text_that_is_cut_into_passages(tmp_path):
    loaded = small_model("bert")
    tokenizer, texts = loaded.tokenizer, ["The cat paints. Her brother watches the river.", "cat"]
    (tmp_path / "a.txt").write_text("\n\n".join(texts))
    start, end, stop = map(tokenizer.backend.token_to_id, ["[CLS]", "[SEP]", "."])
    rows = defaultdict(list)
    for text in tokenizer.ids(texts):
        for ids in ([start, *text[n : n + 6], end] for n in range(0, len(text), 6)):
            for q, row in enumerate(np.moveaxis(maps_of("bert", ids), 2, 0)):
                rows["entropy"].append(-(row * np.log(row)).sum(-1))
                places = {"previous": q - 1, "self": q, "next": q + 1, "first": 0}
                for name, k in (places | {"separator": len(ids) - 1}).items():
                    rows[name].append(row @ (np.arange(len(ids)) == k))
                rows["punctuation"].append(row @ (np.array(ids) == stop))
    study = study_heads(loaded, tmp_path / "a.txt", length=8)
    assert (study["examples"], study["tokens"]) == (3, len(rows["self"]))
    assert "relations" not in study and np.min(study["punctuation"]) > 0
    for name, values in rows.items():
        close(study[name], np.mean(values, 0), err_msg=name)


@pytest.mark.parametrize("family", slow_but(["bert", "gpt2"], "bert"))
def test_relations_and_coreference(family, tmp_path):
    sentences = random_sentences(24, longest=3)
    study = study_heads(small_model(family), write_treebank(tmp_path / "a.conllu", sentences))

    hits, gaps = defaultdict(list), defaultdict(list)
    for sentence in sentences:
        maps = word_maps(family, [word[0] for word in sentence])
        for n, (_, _, head, relation, _) in enumerate(sentence):
            found = [(m.argmax(0) + 1 == head) & (m.max(0) > 0) for m in (maps[n], maps[:, n])]
            for name in ["all", relation] * (head > 0):
                hits[name].append(np.stack(found, -1))
                gaps[name].append(head - 1 - n)
    assert set(study["relations"]) == set(hits)
    for name, row in study["relations"].items():
        wanted = np.mean(hits[name], 0)
        close(row["accuracies"], wanted)
        best = wanted[row["layer"], row["head"], ["from", "to"].index(row["direction"])]
        assert row["accuracy"] == best == wanted.max() and row["count"] == len(gaps[name])
        most = max(map(gaps[name].count, gaps[name]))
        assert gaps[name].count(row["offset"]) == most == round(row["baseline"] * row["count"])

    hits = []
    for document in (a + b for a, b in zip(sentences[::2], sentences[1::2], strict=True)):
        maps, entities = (
            word_maps(family, [w[0] for w in document]),
            np.array([w[4] for w in document]),
        )
        for n, entity in enumerate(entities):
            if entity and entity in entities[:n]:
                earlier = np.flatnonzero(entities[:n])
                hits.append(entities[earlier[maps[n, earlier].argmax(0)]] == entity)
    assert study["coreference"]["all"]["count"] == len(hits) > 3
    close(np.squeeze(study["coreference"]["all"]["accuracies"]), np.mean(hits, 0))


def test_coreference_baselines_and_a_sentence_that_is_too_long(tmp_path):
    def sentence(*mentions):
        return [(form, tag, int(n > 0), "x", e) for n, (form, tag, e) in enumerate(mentions)]

    cat, river, her = ("cat", "NOUN", 1), ("river", "PROPN", 2), ("Her", "PRON", 1)
    sentences = [
        sentence(cat, river),
        sentence(cat, river, her),
        sentence(*[cat] * 39),
        sentence(cat),
    ]
    with pytest.warns(CutTextWarning, match="1 sentence"):
        study = study_heads(small_model("bert"), write_treebank(tmp_path / "a.txt", sentences, 9))
    rows = study["coreference"]
    assert study["examples"] == 3 and [row["count"] for row in rows.values()] == [3, 1, 1, 1]
    assert (rows["all"]["offset"], rows["all"]["baseline"]) == (-2, 1)
    assert [rows[kind]["same_word"] for kind in ("other", "name", "pronoun")] == [1, 1, 0]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "fields", "sees_ahead"),
    [("bart", {}, True), ("reformer", {}, False), ("bigbird", {"extra_tokens": 2}, True)],
)
def test_other_kinds_of_model(family, fields, sees_ahead, tmp_path):
    sentences = [[("cat", "X", 2, "x", 0), ("paints", "X", 0, "root", 0)]]
    study = study_heads(small_model(family, **fields), write_treebank(tmp_path / "a", sentences))
    assert np.shape(study["entropy"]) == (2, 2) and (np.min(study["next"]) > 0) == sees_ahead
    assert study["relations"]["x"]["accuracies"] == [[[float(sees_ahead), 1.0]] * 2] * 2


def test_refusals(tmp_path):
    trees, text = write_treebank(tmp_path / "a.conllu", random_sentences(2)), tmp_path / "a.txt"
    text.write_text("\u200b")
    for data, length, message in [
        ([trees, text], 0, "a.conllu is a treebank and other files are not"),
        (trees, 41, "between 4 and 40"),
        (text, 0, "no text"),
    ]:
        with pytest.raises(UserError, match=message):
            study_heads(small_model("bert"), data, length=length)
