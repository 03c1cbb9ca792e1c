"""The backbones that are not the Transformer, against NumPy written from their equations.

NumPy reads each text alone, and the models read them packed in one row between padding.
"""

import functools
import json

import flax.linen as nn
import h5py
import jax
import numpy as np
import pytest
from scipy.special import expit, log_softmax, softmax

from pretrain_jax import config as configs
from pretrain_jax import embed, load
from pretrain_jax.attention import Tokens
from pretrain_jax.errors import UserError
from pretrain_jax.layers.heads import Vocabulary
from pretrain_jax.layers.recurrent import LSTM
from pretrain_jax.models import FAMILIES, Model
from pretrain_jax.objectives.sampled import draw_negatives, sampled_losses
from pretrain_jax.recipes.elmo import targets_of
from pretrain_jax.recipes.pretrain_setup import make_model
from pretrain_jax.text.characters import Speller
from pretrain_jax.text.loading import with_roles
from pretrain_jax.text.vocabulary import word_backend

A, B = np.array([0, 9, 5, 17, 2]), np.array([0, 25, 8, 2])
IDS, DOCUMENT = np.r_[7, A, B, 3, 4][None], np.array([[0, *[1] * 5, *[2] * 4, 0, 0]])
TOKENIZER = with_roles(word_backend([f"w{n}" * (n % 4 + 1) for n in range(26)], False), {})
ELMO = dict(layers=1, width=4, cells=6, word_length=8, spans=(2,), channels=(5,), highways=1)
COVE = dict(vocab_size=20, layers=2, width=6, embed_width=4)
close = functools.partial(np.testing.assert_allclose, atol=2e-5)
relu = functools.partial(np.maximum, 0)


def random_model(family, *heads, **fields):
    config = FAMILIES[family].config.replace(**{"vocab_size": 30, "width": 6} | fields)
    model, rng = Model(FAMILIES[family], config, heads), np.random.default_rng(0)
    draw = lambda leaf: rng.normal(0, 0.6, leaf.shape).astype(np.float32)  # noqa: E731
    params = jax.tree.map(draw, nn.unbox(model.shapes()))
    return model, params, params["params"][model.backbone_name]


def packed(model, params):
    inputs = Speller(TOKENIZER).inputs(IDS, Tokens.of(DOCUMENT))
    return np.asarray(jax.jit(model.apply)(params, *inputs).states)[0, 1:-2]


def dense(weights, x):
    return x @ weights["weight"].T + weights["bias"]


def lstm_step(w, x, h, c, clip=np.inf):
    i, f, g, o = np.split(w["input"] @ x + w["recurrent"] @ h + w["bias"], 4)
    c = np.clip(expit(f) * c + expit(i) * np.tanh(g), -clip, clip)
    h = expit(o) * np.tanh(c)
    return np.clip(w["projection"] @ h, -clip, clip) if "projection" in w else h, c


def lstm(w, xs, clip=np.inf):
    h, c, outputs = np.zeros(w["recurrent"].shape[1]), 0, []
    for x in xs:
        h, c = lstm_step(w, x, h, c, clip)
        outputs.append(h)
    return np.array(outputs)


def bilstm(w, xs):
    return np.hstack([lstm(w["forward"], xs), lstm(w["backward"], xs[::-1])[::-1]])


def windows(xs, before, after):
    xs = np.pad(xs, [(before, after), (0, 0)])
    return np.array(
        [xs[n : n + before + after + 1].ravel() for n in range(len(xs) - before - after)]
    )


def cove(w, ids):
    return bilstm(w["encoder_1"], bilstm(w["encoder_0"], w["embeddings"]["tokens"][ids]))


def test_the_feed_forward_lm_reads_its_last_three_words():
    model, params, w = random_model("ffnn", embed_width=4, context=3)
    wanted = [
        relu(dense(w["layer_0"], windows(w["embeddings"]["tokens"][t], 2, 0))) for t in (A, B)
    ]
    close(packed(model, params), np.vstack(wanted))


def test_the_lstm_lm_starts_anew_in_each_document():
    model, params, w = random_model("lstm", embed_width=4, layers=2)
    wanted = [lstm(w["layer_1"], lstm(w["layer_0"], w["embeddings"]["tokens"][t])) for t in (A, B)]
    close(packed(model, params), np.vstack(wanted))


def test_the_gradient_of_a_projected_lstm_is_that_of_finite_differences():
    layer, rng = (
        LSTM(5, reverse=True, width=3, cell_clip=0.8, output_clip=0.8),
        np.random.default_rng(0),
    )
    x, tokens = rng.normal(size=(1, 9, 2)), Tokens.of(DOCUMENT[:, 1:-2])
    shapes = nn.unbox(jax.eval_shape(layer.init, jax.random.key(0), x, tokens))["params"]
    point = {name: rng.normal(size=like.shape) for name, like in shapes.items()} | {"x": x}
    mix = rng.normal(size=(9, 3))

    def slowly(at):
        parts = [lstm(at, part[::-1], 0.8)[::-1] for part in np.split(at["x"][0], [5])]
        return (np.vstack(parts) * mix).sum()

    def ours(at):
        return (layer.apply({"params": {k: at[k] for k in shapes}}, at["x"], tokens)[0] * mix).sum()

    for name, gradient in jax.jit(jax.grad(ours))(point).items():
        nudge = 1e-6 * rng.normal(size=gradient.shape)
        change = slowly(point | {name: point[name] + nudge}) - slowly(point)
        np.testing.assert_allclose((gradient * nudge).sum(), change, rtol=1e-3, err_msg=name)


def test_the_translator_attends_to_its_own_source_and_is_fed_its_last_state():
    model, params, w = random_model("cove", **COVE | {"vocab_size": 30})
    close(packed(model, params), np.vstack([cove(w, A), cove(w, B)]))

    def decode(states, target, w=w["decoder"]):
        h, c, last = [np.zeros(6)] * 2, [0, 0], np.zeros(6)
        for word in w["targets"]["tokens"][target]:
            h[0], c[0] = lstm_step(w["layer_0"], np.r_[word, last], h[0], c[0])
            h[1], c[1] = lstm_step(w["layer_1"], h[0], h[1], c[1])
            read = softmax(states @ (w["query"] @ h[1] + w["query_bias"])) @ states
            yield (last := np.tanh(w["combine"] @ np.r_[read, h[1]] + w["combine_bias"]))

    @jax.jit
    def run(params):
        bound = model.bind(params)
        source = bound.encode(IDS, Tokens.of(DOCUMENT))
        return bound(np.r_[B, A][None], Tokens.of([[1] * 4 + [2] * 5]), source=source).states[0]

    close(run(params), [*decode(cove(w, A), B), *decode(cove(w, B), A)])


@pytest.mark.parametrize("family", ["ffnn", "lstm", "cove"])
def test_cached_equals_uncached_with_left_padding(family):
    model, params, _ = random_model(family, embed_width=4, layers=1)
    ids, tokens = np.stack([A, np.r_[9, B]]), Tokens.of(np.array([[1] * 5, [0] + [1] * 4]))

    @jax.jit
    def both(params):
        bound = model.bind(params)
        source = bound.encode(ids, tokens) if family == "cove" else None
        cache, parts = bound.empty_cache(tokens), []
        for slots in (np.s_[:, :3], np.s_[:, 3:4], np.s_[:, 4:]):
            output = bound(ids[slots], tokens.take(slots), cache=cache, source=source)
            cache, parts = output.cache, [*parts, output.states]
        return parts, bound(ids, tokens, source=source).states

    parts, whole = both(params)
    close(np.hstack(parts), whole)


def test_the_mlp_classifies_by_the_mean_of_the_words():
    model, params, w = random_model("mlp", embed_width=4)
    bags = [w["embeddings"]["tokens"][text].mean(0) for text in (A, B)]
    close(packed(model, params)[[0, 5]], relu(dense(w["layer_0"], np.array(bags))))


def test_the_cnn_pools_its_windows_over_words_and_cove():
    frozen = FAMILIES["cove"].config.replace(**COVE)
    model, params, w = random_model("cnn", embed_width=4, cove=frozen)

    def alone(text):
        x = np.hstack(
            [w["embeddings"]["tokens"][text], cove(w["cove"], np.where(text < 20, text, 3))]
        )
        x = relu(dense(w["layer_0"], windows(x, 1, 1)))
        return np.vstack([x.max(0), x[1:]])

    close(packed(model, params), np.vstack([alone(A), alone(B)]))


def test_the_bilstm_joins_a_mix_of_elmo_at_each_place():
    elmo, elmo_params, frozen = random_model("elmo", **ELMO)
    model, params, w = random_model(
        "bilstm", embed_width=4, layers=2, elmo=elmo.config, elmo_at=("input", "middle", "output")
    )
    w["elmo"] = frozen
    inputs = Speller(TOKENIZER).inputs(IDS, Tokens.of(DOCUMENT))
    layers = np.array(jax.jit(elmo.apply)(elmo_params, *inputs).layers)[:, 0]

    def alone(text, layers):
        def joined(x, mix):
            return np.hstack([x, mix["scale"] * np.tensordot(softmax(mix["weights"]), layers, 1)])

        x = bilstm(w["layer_0"], joined(w["embeddings"]["tokens"][text], w["input_mix"]))
        x = joined(bilstm(w["layer_1"], joined(x, w["middle_mix"])), w["output_mix"])
        return np.vstack([x.max(0), x[1:]])

    close(packed(model, params), np.vstack([alone(A, layers[:, 1:6]), alone(B, layers[:, 6:10])]))


def test_the_small_transformer_packs_and_knows_the_order_of_words():
    model, params, _ = random_model("transformer", embed_width=4, layers=1)
    ids = np.array([[*A, *B], [*B, *A], [*B[[0, 2, 1, 3]], *A]])
    document = np.array([[1] * 5 + [2] * 4, *[[1] * 4 + [0] * 5] * 2])
    together, alone, swapped = jax.jit(model.apply)(params, ids, Tokens.of(document)).states
    close(together[5:], alone[:4])
    assert np.abs(swapped[0] - alone[0]).max() > 1e-2


def test_neither_direction_of_elmo_sees_its_target():
    model, params, _ = random_model("elmo", "lm", **ELMO | {"layers": 2})
    changed = np.where(np.eye(12, dtype=bool), 11, IDS)  # row t has another word at slot t
    ids, document = np.vstack([changed, IDS]), np.tile(DOCUMENT, (13, 1))

    @jax.jit
    def run(params, *inputs):
        return model.bind(params).logits(model.apply(params, *inputs).states)

    logits = np.asarray(run(params, *Speller(TOKENIZER).inputs(ids, Tokens.of(document))))
    slots, is_scored = (np.asarray(x)[0] for x in targets_of(np.arange(12)[None], DOCUMENT))
    assert is_scored.sum(0).tolist() == [7, 7]
    for slot, direction in np.argwhere(is_scored):
        moved = np.abs(logits[:12, slot, direction] - logits[12, slot, direction]).max(-1) > 0
        own = np.flatnonzero(DOCUMENT[0] == DOCUMENT[0, slot])
        seen = own[own >= slot] if direction else own[own <= slot]
        assert np.flatnonzero(moved).tolist() == seen.tolist()
        assert slots[slot, direction] == slot + (-1) ** direction


@pytest.fixture(scope="module")
def released(tmp_path_factory):
    """Random weights in the files of ELMo's release."""
    folder, rng = tmp_path_factory.mktemp("elmo"), np.random.default_rng(1)
    lstm = dict(dim=6, projection_dim=4, n_layers=2, cell_clip=1, proj_clip=0.7)
    cnn = dict(filters=[[1, 2], [3, 5]], n_highway=1, n_characters=262, activation="relu")
    cnn |= dict(embedding={"dim": 3}, max_characters_per_token=9)
    options = {"lstm": lstm | {"use_skip_connections": True}, "char_cnn": cnn}
    (folder / "elmo_options.json").write_text(json.dumps(options))
    shapes = {"char_embed": (261, 3), "CNN_proj/W_proj": (7, 4), "CNN_proj/b_proj": (4,)}
    for n, (span, size) in enumerate(cnn["filters"]):
        shapes |= {f"CNN/W_cnn_{n}": (1, span, 3, size), f"CNN/b_cnn_{n}": (size,)}
    for part in ("carry", "transform"):
        shapes |= {f"CNN_high_0/W_{part}": (7, 7), f"CNN_high_0/b_{part}": (7,)}
    for direction, n in np.ndindex(2, 2):
        cell = f"RNN_{direction}/RNN/MultiRNNCell/Cell{n}/LSTMCell"
        shapes |= {f"{cell}/W_0": (8, 24), f"{cell}/B": (24,), f"{cell}/W_P_0": (6, 4)}
    weights = {name: rng.normal(0, 0.7, shape).astype(np.float32) for name, shape in shapes.items()}
    with h5py.File(folder / "elmo_weights.hdf5", "w") as file:
        file.update(weights)
    return folder, weights


def as_released(w, words):
    """The last layer, by TensorFlow's conventions."""

    def vector(word):
        x = w["char_embed"][[258, *word[:7], 259, *[260] * (7 - len(word))]]
        x = [
            np.max([np.tensordot(x[n : n + len(k)], k) for n in range(10 - len(k))], 0)
            + w[f"CNN/b_cnn_{i}"]
            for i, k in enumerate([w["CNN/W_cnn_0"][0], w["CNN/W_cnn_1"][0]])
        ]
        x = relu(np.concatenate(x))
        gate, new = (
            x @ w[f"CNN_high_0/W_{p}"] + w[f"CNN_high_0/b_{p}"] for p in ("carry", "transform")
        )
        x = expit(gate) * relu(new) + (1 - expit(gate)) * x
        return x @ w["CNN_proj/W_proj"] + w["CNN_proj/b_proj"]

    def layer(xs, direction, n):
        cell, h, c = f"RNN_{direction}/RNN/MultiRNNCell/Cell{n}/LSTMCell", np.zeros(4), 0
        for x in xs:
            i, j, f, o = np.split(np.r_[x, h] @ w[f"{cell}/W_0"] + w[f"{cell}/B"], 4)
            c = np.clip(expit(f + 1) * c + expit(i) * np.tanh(j), -1, 1)
            h = np.clip(expit(o) * np.tanh(c) @ w[f"{cell}/W_P_0"], -0.7, 0.7)
            yield h + x * n

    xs = [vector(word) for word in ([256], *map(str.encode, words), [257])]
    forward, backward = (list(layer(layer(x, d, 0), d, 1)) for d, x in enumerate([xs, xs[::-1]]))
    return np.hstack([forward, backward[::-1]])


def test_a_released_elmo_reads_any_word_and_gives_a_sentence_the_same_vector_twice(released):
    folder, weights = released
    first, other = ["Café", "incomprehensibility", "雨", "."], ["It", "'s", "n't", "so"]
    texts = [" ".join(words) for words in (first, other, first)]
    wanted = [as_released(weights, words).mean(0) for words in (first, other, first)]
    loaded = load(folder)
    for _ in range(2):
        close(list(embed(loaded, texts)), wanted)
    with pytest.raises(UserError, match="Speller"):
        loaded.model.apply(loaded.params, IDS)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"dim": 6', '"dim": 8', "disagree about backward_0/bias"),
        ('"n_highway": 1', '"n_highway": 2', "lacks CNN_high_1/W_carry"),
        ('"char_cnn"', '"words"', "lacks 'char_cnn'"),
        ('"dim": 6', '"dim": "six"', "no ELMo can have"),
    ],
)
def test_options_that_do_not_fit_the_weights_are_named(released, tmp_path, old, new, message):
    (tmp_path / "w.hdf5").symlink_to(released[0] / "elmo_weights.hdf5")
    with pytest.raises(UserError, match=r"one \*options.json"):
        load(tmp_path)
    options = (released[0] / "elmo_options.json").read_text()
    (tmp_path / "options.json").write_text(options.replace(old, new))
    with pytest.raises(UserError, match=message):
        load(tmp_path)


@pytest.mark.parametrize(
    ("size", "millions"), [("small", 13.6), ("medium", 28.0), ("original", 93.6)]
)
def test_elmo_has_the_parameters_of_its_releases(size, millions):
    model = make_model(configs.get_config(f"elmo:{size}"), 10)
    assert round(model.count_params() / 1e6, 1) == millions


def test_the_sampled_softmax_nears_the_full_one():
    rng = np.random.default_rng(0)
    table, bias, x = (np.float32(rng.normal(size=shape)) for shape in [(50, 4), 50, (6, 4)])
    targets = np.array([0, 1, 2, 10, 30, 49])

    @jax.jit
    def run(table, bias):
        negatives = draw_negatives(jax.random.key(0), 200_000, 50)
        return sampled_losses(Vocabulary(table, bias), x, targets, negatives)

    full = -log_softmax(x @ table.T + bias, 1)[np.arange(6), targets]
    np.testing.assert_allclose(run(table, bias), full, atol=0.03)
