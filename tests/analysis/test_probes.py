import itertools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image
from scipy import stats

from pretrain_jax.analysis.probes import LinearProbe, Sentence, StructuralProbe, tree_distances
from pretrain_jax.analysis.probing import probe, word_states
from pretrain_jax.analysis.reading import Reader
from pretrain_jax.attention import Tokens
from pretrain_jax.cli import inspect
from pretrain_jax.cli.main import main
from pretrain_jax.errors import UserError
from pretrain_jax.hub.checkpoint import Loaded
from pretrain_jax.models import FAMILIES, Model
from pretrain_jax.text.loading import with_roles
from pretrain_jax.text.template import Template
from pretrain_jax.text.vocabulary import word_backend
from tests.analysis.treebank import random_heads, random_sentences, write_treebank
from tests.support import slow_but, small_model


def tree(heads, relations=None):
    return Sentence(["w"] * len(heads), heads=heads, relations=relations or ["x"] * len(heads))


def test_tree_distances():
    assert tree_distances([2, 0, 4, 2]).tolist() == [
        [0, 1, 3, 2],
        [1, 0, 2, 1],
        [3, 2, 0, 1],
        [2, 1, 1, 0],
    ]


def test_the_chain_baseline_by_hand():
    # Without the comma, the chain joins 1-3, 3-4 and 4-5, and the tree 1-3, 3-5 and 4-5.
    first, second = tree([3, 1, 0, 5, 3], ["x", "punct", "root", "x", "x"]), tree([3, 3, 0])
    scores = StructuralProbe([first], [first, second, second, tree([0])]).baselines
    rows = enumerate(tree_distances(first.heads))
    spearman = np.mean([stats.spearmanr(row, abs(np.arange(5) - n))[0] for n, row in rows])
    assert scores == pytest.approx({"uuas": (2 + 1 + 1) / (3 + 2 + 2), "spearman": spearman})
    assert StructuralProbe([first], [tree([0])]).baselines == {"uuas": None, "spearman": None}


def test_the_structural_probe_finds_a_planted_tree_and_no_other():
    rng = np.random.default_rng(0)
    trees = [tree(random_heads(n, rng)) for n in rng.integers(4, 9, 260)]

    def points(heads):  # each arc is a step along an axis of its own
        steps = np.eye(8)[rng.permutation(8)]
        place = lambda word: steps[word - 1] + place(heads[word - 1]) if word else 0  # noqa: E731
        return [place(word + 1) for word in range(len(heads))]

    planted = np.vstack([points(t.heads) for t in trees])
    noise = rng.normal(size=(2, len(planted), 8))
    mixing = np.linalg.qr(rng.normal(size=(16, 16)))[0]
    structural = StructuralProbe(trees[:200], trees[200:])
    found, lost = (structural(jnp.array(np.c_[x, noise[0]] @ mixing)) for x in (planted, noise[1]))
    assert found["uuas"] == 1 and found["spearman"] > 0.9 and lost["uuas"] < 0.5


def test_only_states_that_tell_words_apart_solve_the_control_task():
    rng = np.random.default_rng(0)
    words, is_odd = rng.integers(40, size=1500), rng.random(1500) < 0.2
    tags = (words + is_odd) % 4
    sentences = [Sentence([f"w{w}"], [f"t{t}"]) for w, t in zip(words, tags, strict=True)]
    linear = LinearProbe(sentences[:1200], [*sentences[1200:-1], Sentence(["new"], ["unseen"])])
    usual = (~is_odd[1200:-1]).sum() / 300
    by_word, by_tag = linear(jnp.eye(40)[words]), linear(jnp.eye(40)[tags])
    assert linear.baselines["accuracy"] == by_word["accuracy"] == usual
    assert by_word["control"] > 0.99 and by_tag["control"] < 0.5
    assert (
        by_tag["accuracy"] == 299 / 300 == pytest.approx(by_tag["selectivity"] + by_tag["control"])
    )


@pytest.mark.parametrize("family", slow_but(["bert", "t5", "reformer"], "bert"))
def test_word_states_are_means_of_pieces_in_the_order_of_the_sentences(family):
    model, params, tokenizer = loaded = small_model(family)
    sentences = [Sentence(["cats"]), Sentence(["The", "riverbridge", "paints"])]
    first, last = word_states(Reader(loaded, needs_maps=False), sentences, (0, 2))
    template, bound = Template.of(model.family.single, tokenizer), model.bind(params)
    encode = bound.encode if family == "t5" else bound
    run, wanted = jax.jit(lambda ids, valid: encode(ids, Tokens.of(valid)).states[0]), []
    for sentence in sentences:
        spelled = tokenizer.ids([f" {word}" for word in sentence.words])
        ids, _ = template.fill(list(itertools.chain(*spelled)))
        states = run(np.array([ids + [0] * (32 - len(ids))]), np.arange(32)[None] < len(ids))
        ends = np.cumsum([template.start("A", 0), *map(len, spelled)])
        wanted += [np.asarray(states)[a:b].mean(0) for a, b in itertools.pairwise(ends)]
    np.testing.assert_allclose(last.astype(float), wanted, rtol=2**-8, atol=1e-5)  # bfloat16
    assert first.shape == last.shape and (first != last).any()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("family", "fields"),
    [("elmo", dict(cells=6, spans=(2,), channels=(5,))), ("cove", dict(embed_width=4))],
)
def test_models_without_attention_have_states_but_no_heads(family, fields):
    tokenizer = with_roles(word_backend(["cat"], False), {})
    config = FAMILIES[family].config.replace(vocab_size=tokenizer.vocab_size, width=6, **fields)
    model = Model(FAMILIES[family], config)
    loaded = Loaded(model, jax.jit(model.init_params)(jax.random.key(0)), tokenizer)
    sentences = [Sentence(["cat", "heron"]), Sentence(["miller", "heron"])]
    words, last = word_states(Reader(loaded, needs_maps=False), sentences, (0, 2))
    assert (words[1] == words[3]).all() and (last[1] != last[3]).any()
    assert (words[1] != words[2]).any() == (family == "elmo")  # which spells unknown words
    with pytest.raises(UserError, match=f"{family} has no attention heads"):
        Reader(loaded)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(inspect, "loaded_model", lambda arguments: small_model("bert"))
    for seed, name in enumerate(["train.conllu", "dev.conllu"]):
        write_treebank(tmp_path / name, random_sentences(30, seed, longest=5))
    (tmp_path / "tags.txt").write_text("The A\ncat B\n\ncat B\n")

    def run(command, code=0):
        name, *rest = command.split()
        assert main(["inspect", name, "--model=small", *rest]) == code
        return capsys.readouterr()[bool(code)]

    return run


def test_the_commands_print_tables_and_draw(run):
    lines = run("probe --train train.conllu --dev dev.conllu --layers 0,2 --to a.png").splitlines()
    table = {line.split()[0]: line.split()[1:] for line in lines[2:]}
    assert table["layer"] == ["accuracy", "control", "selectivity", "uuas", "spearman"]
    assert list(table) == ["layer", "0", "2", "baseline"] and table["baseline"][0] == "1.000"
    assert float(table["0"][0]) > 0.6  # each word has one tag, of seven
    out = run("heads --data dev.conllu --to b.png")
    study = json.loads(run("heads --data dev.conllu --json"))
    row, (top,) = (
        study["relations"]["noun"],
        np.argwhere(study["entropy"] == np.max(study["entropy"])),
    )
    assert f"top head {top[0]}-{top[1]} " in " ".join(out.split())
    wanted = (
        f"noun {row['count']} {row['layer']}-{row['head']} {row['direction']} {row['accuracy']:.3f}"
    )
    assert wanted in " ".join(out.split()) and "\ncoreference " in out
    run("attention cat river --to c.png")
    assert all(Image.open(f"{name}.png").convert("L").getextrema() == (0, 255) for name in "abc")


def test_tagged_words_get_the_linear_probe_alone(run):
    study = probe(small_model("bert"), "train.conllu", "tags.txt", layers=[0, 2], sentences=20)
    assert (study["train"], study["dev"]) == (20, 2)
    assert study["scores"]["accuracy"] == [0, 0] and "uuas" not in study["scores"]  # other tags


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("attention cat --to a.pdf", "should end in .html or .png"),
        ("attention cat --to none/a.html", "no folder none"),
        ("attention a b c --to a.html", "each in quotes"),
        ("attention cat --to a.html --layers 1", "are for a .png"),
        ("attention cat --to a.png --part cross", "needs a --target"),
        ("attention cat --to a.png --layers one", "invalid numbers"),
        ("heads --data none.txt", "No file matches"),
        ("heads --data dev.conllu --to a.html", "should end in .png"),
        ("probe --train none.conllu --dev dev.conllu", "Cannot read none.conllu"),
        ("probe --train dev.conllu --dev ./dev.conllu", "a file of its own"),
        ("probe --train train.conllu --dev dev.conllu --layers 3", "no layer 3"),
        ("probe --train train.conllu --dev dev.conllu --label pos", "no column 'pos'"),
        ("probe --train train.conllu --dev dev.conllu --label xpos", "the same tag"),
        ("probe --train train.conllu --dev dev.conllu --rank 0", "rank must be positive"),
        ("probe --train tags.txt --dev dev.conllu --only structural", "line 1 is not CoNLL-U"),
    ],
)
def test_mistakes(run, command, message):
    assert message in run(command, code=2)
