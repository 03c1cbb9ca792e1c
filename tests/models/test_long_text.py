"""Memory, two streams, hashing, reversal and the adaptive softmax, against their definitions."""

import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from pretrain_jax import embed, export, load, perplexity, pretrain
from pretrain_jax.attention import Tokens, causal, content_stream, query_stream
from pretrain_jax.attention.tokens import gather
from pretrain_jax.errors import UserError
from pretrain_jax.layers import Memory
from pretrain_jax.layers.attention import RelativeAttention, View
from pretrain_jax.layers.heads import Vocabulary
from pretrain_jax.models import bigbird, longformer, reformer
from pretrain_jax.noise import Noise
from pretrain_jax.objectives.losses import vocabulary_losses
from pretrain_jax.objectives.permutation import permute
from tests.support import SMALL, assert_trees_close, finish, small_model, spawn, stories

rng = np.random.default_rng(0)
IDS = rng.integers(5, 100, (2, 40))
close = functools.partial(np.testing.assert_allclose, atol=3e-5)


def test_transformer_xls_score_has_its_four_terms():
    model, params, _ = small_model("transformer_xl")
    own, x = params["params"]["transformer"]["layer_0"]["attention"], rng.normal(size=(1, 6, 16))
    view = View(Tokens.plain(1, 6))
    got = RelativeAttention(model.config).apply({"params": own}, x, view, Noise(), causal(), True)

    def heads(name, vector):
        return (own[name]["weight"] @ vector).reshape(2, 8)

    for i in range(6):
        q, scores = heads("query", x[0, i]), []
        for j in range(i + 1):
            angles = (i - j) / 10_000 ** (np.arange(0, 16, 2) / 16)
            k, r = heads("key", x[0, j]), heads("position", np.r_[np.sin(angles), np.cos(angles)])
            scores.append(
                (q * k + q * r + own["content_bias"] * k + own["position_bias"] * r).sum(1)
            )
        close(got.maps.weights[0, :, i, : i + 1], softmax(np.array(scores) / 8**0.5, 0).T)


def test_a_long_memory_gives_what_one_long_row_gives_and_stops_at_a_new_document():
    model, params, _ = small_model("transformer_xl", memory=30)
    document = np.array([[1] * 40, [1] * 10 + [2] * 13 + [3] * 17])
    run = jax.jit(model.apply)
    memory, parts = Memory.empty(model.config, 2), []
    for start in range(0, 40, 10):
        tokens = Tokens.of(
            1 + document[:, start : start + 10] - document[:, max(start - 1, 0), None]
        )
        output = run(params, IDS[:, start : start + 10], tokens, memory=memory)
        memory, parts = memory.after(tokens, output.layers[:-1]), [*parts, output.states]
    close(np.hstack(parts), run(params, IDS, Tokens.of(document)).states)


def test_memory_is_used_only_when_handed_in_and_scores_each_token_once():
    loaded, texts = small_model("transformer_xl", memory=400, max_length=400), stories(9)
    np.testing.assert_array_equal(*(next(embed(loaded, texts[0])) for _ in range(2)))
    whole = perplexity(loaded, texts, length=400, stride=400)
    assert perplexity(loaded, texts, length=7) == pytest.approx(whole, rel=1e-5)
    assert perplexity(loaded, texts, length=7, stride=7)["loss"] != pytest.approx(whole["loss"])


def test_an_adaptive_softmax_sums_to_one_and_its_loss_skips_nothing():
    table, x = rng.normal(size=(2, 52, 8)).astype(np.float32)
    bias, targets = table[:, 0], rng.permutation(50).reshape(2, 25)

    def vocabulary(table):
        return Vocabulary(table[:50], bias[:50], (10, 20), Vocabulary(table[50:], bias[50:]))

    x = x[:50].reshape(2, 25, 8)
    scores = x @ table.T + bias
    head = log_softmax(np.dstack([scores[..., :10], scores[..., 50:]]), -1)
    tails = [
        log_softmax(scores[..., a:b], -1) + head[..., [n]]
        for a, b, n in ((10, 20, 10), (20, 50, 11))
    ]
    close(vocabulary(table).logits(x), np.dstack([head[..., :10], *tails]))

    def slow(table):
        return -jnp.take_along_axis(vocabulary(table).logits(x), targets[..., None], -1).mean()

    fast = jax.jit(
        jax.value_and_grad(lambda t: vocabulary_losses(vocabulary(t), x, targets).mean())
    )
    assert_trees_close(fast(table), jax.jit(jax.value_and_grad(slow))(table), 1e-5)


def test_xlnet_predicts_a_sixth_of_the_tokens_in_short_spans():
    keys, is_text = jax.random.split(jax.random.key(0), 400), np.arange(512) < 510
    drawn = jax.jit(jax.vmap(lambda key: permute(key, jnp.arange(512), is_text, 6, 256)))(keys)
    assert 82 < drawn.is_target.sum(1).mean() <= 85 and drawn.slots[drawn.is_target].max() < 510
    slots = np.asarray(drawn.slots + 1000 * np.arange(400)[:, None])[drawn.is_target]
    sizes = np.bincount(np.diff(np.flatnonzero(np.diff(slots) > 1)))[1:6]
    np.testing.assert_allclose(sizes / sizes.sum(), 60 / 137 / np.arange(1, 6), atol=0.03)
    assert (drawn.rank[:, :256].max(1) < drawn.rank[:, 256:].min(1)).all()


def test_an_xlnet_query_sees_only_what_comes_earlier_in_the_order():
    model, params, _ = small_model("xlnet")
    drawn = permute(jax.random.key(1), IDS[0], np.ones(40, bool), 4, 20)
    tokens = Tokens.plain(1, 40, segment=0, rank=drawn.rank, is_query=0)
    slots = drawn.slots[drawn.is_target]
    queries = gather(tokens, slots[None]).with_features(is_query=1)
    mask = content_stream() | query_stream()
    run = jax.jit(
        lambda ids: model.apply(params, ids[None], tokens, queries=queries, mask=mask).states[0]
    )
    for slot in range(40):
        moved = (run(jnp.array(IDS[0]).at[slot].set(4)) != run(IDS[0])).any(-1)
        np.testing.assert_array_equal(moved, drawn.rank[slot] < drawn.rank[slots])


def test_reversible_layers_with_dropout_and_hashing_give_the_gradients_of_autodiff():
    model, params, _ = small_model("reformer", layers=4, hash_chunk=8)

    @functools.partial(jax.jit, static_argnums=0)
    @functools.partial(jax.value_and_grad, argnums=1)
    def gradients(keep_layers, params):
        output = model.apply(params, IDS[:, :37], key=jax.random.key(0), keep_layers=keep_layers)
        return jnp.sin(output.states).mean()

    assert model.config.dropout and model.config.attention_dropout
    assert_trees_close(gradients(False, params), gradients(True, params), 2e-6)


def test_reversible_layers_keep_no_activations():
    def kept(layers):
        fields = reformer.layers([False], 4, 0)
        model, params, _ = small_model("reformer", layers=layers, **fields)
        pull = jax.eval_shape(lambda p: jax.vjp(lambda p: model.apply(p, IDS).states, p)[1], params)
        return sum(
            x.size
            for x in jax.tree.leaves(pull)
            if x.shape[-3:-1] == IDS.shape and x.dtype == "float32"
        )

    assert kept(1) == kept(4) > 0


@pytest.mark.parametrize("family", ["bigbird", "reformer"])
def test_random_draws_follow_the_key_and_are_fixed_without_one(family):
    model, params, _ = small_model(family, dropout=0.0, attention_dropout=0.0, **{"hash_chunk": 4})
    run = jax.jit(lambda key: model.apply(params, IDS[[0, 0]], key=key).states)
    first, again, other = (run(jax.random.key(seed)) for seed in (0, 0, 1))
    assert (first == again).all() and (first != other).any() and (first[0] != first[1]).any()
    close(*run(None))


@pytest.mark.parametrize("family", ["longformer", "bigbird", "reformer", "xlnet"])
def test_a_texts_vector_does_not_depend_on_its_company(family):
    loaded, texts = small_model(family, max_length=200), [text[:150] for text in stories(7)]
    together = list(embed(loaded, texts, pooling="cls"))
    for n in (0, 3):
        close(together[n], next(embed(loaded, texts[n], pooling="cls")))


def test_only_masks_that_ignore_a_documents_place_let_examples_share_rows():
    def packs(mask):
        return small_model("bert", masks=(mask,)).model.packs

    assert all(map(packs, ["causal() | sliding_window(3, (2,))", "unified()", "chunks(4)"]))
    assert not any(map(packs, ["block_window(4)", "leading(2)", "global_tokens()"]))


def test_etcs_extra_tokens_carry_text_past_the_window():
    fields = {"positions": "bucketed", "max_distance": 32, "masks": (bigbird.etc(2, 3),)}

    def reaches(**more):
        model, params, _ = small_model("bigbird", **fields | more)
        run = jax.jit(lambda ids: model.apply(params, ids[None]).states[0])
        assert run(IDS[0]).shape == (40, 16)
        return (run(IDS[0]) != run(np.r_[IDS[0, :-1], 4]))[0].any()

    assert reaches(extra_tokens=3) and not reaches(masks=("block_window(2)",))


def test_longformer_from_a_bert_starts_as_that_bert_and_tiles_its_positions(
    tmp_path, trained, corpus_file
):
    overrides = {"steps": 1, "length": 80, "optimizer.learning_rate": 0.0, "eval_examples": 0}
    overrides |= {"model.masks": (longformer.pattern(32),)}
    pretrain(
        "longformer", tmp_path / "run", corpus_file, start=trained("bert"), overrides=overrides
    )
    (old, before, _), (new, after, _) = load(trained("bert")), load(tmp_path / "run")
    tokens = Tokens.plain(2, 32, is_global=np.arange(32) < 2)
    close(new.apply(after, IDS[:, :32], tokens).states, old.apply(before, IDS[:, :32]).states)
    was, now = (p["params"]["transformer"]["embeddings"]["positions"] for p in (before, after))
    np.testing.assert_array_equal(now[new.config.position_offset :], np.tile(was, (3, 1))[:80])
    assert export(tmp_path / "run", tmp_path / "out")["class"] == "LongformerForMaskedLM"


def test_too_many_documents_for_the_global_room_stop_pre_training(tmp_path, corpus_file):
    masks = {"model.masks": ("sliding_window(2) | global_tokens(room=1)",)}
    with pytest.raises(UserError, match="its mask has room for 1"):
        pretrain("bert", tmp_path, corpus_file, overrides=SMALL | masks)


@pytest.mark.slow
def test_a_users_mask_takes_the_blocked_route_in_any_process_and_is_not_exported(
    tmp_path, corpus_file, capsys
):
    fields = SMALL | {
        "steps": 4,
        "checkpoint_every": 2,
        "batch_size": 2,
        "length": 384,
        "eval_examples": 0,
    }
    fields |= {"model.masks": ("tests.my_extensions.nearby(9)",)}
    pretrain("roberta", tmp_path / "run", corpus_file, overrides=fields)
    assert "blocked attention" in capsys.readouterr().err
    text = " ".join(stories(4))
    wanted = next(embed(load(tmp_path / "run"), text))
    (tmp_path / "run/checkpoints/4").rename(tmp_path / "lost")
    flags = [f"--config.{name}={value}" for name, value in fields.items()]
    finish(
        spawn(
            "pretrain",
            "--config",
            "roberta",
            "--data",
            corpus_file,
            "--workdir",
            tmp_path / "run",
            *flags,
        )
    )
    found = finish(spawn("predict", "--model", tmp_path / "run", "--task", "embed", text))
    np.testing.assert_allclose(json.loads(found)["embedding"], wanted, atol=1e-6)
    with pytest.raises(UserError, match=r"cannot express model\.masks"):
        export(tmp_path / "run", tmp_path / "out")
