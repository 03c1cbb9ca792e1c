"""The blocked route against the dense one, and covers against their masks."""

import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.cudnn import fused_attention_stablehlo as fused

from pretrain_jax import attention as A
from pretrain_jax.attention import cover, cudnn
from pretrain_jax.attention.attend import choose_route
from pretrain_jax.attention.biases import ByOffset
from pretrain_jax.errors import UserError
from pretrain_jax.models import bigbird
from pretrain_jax.noise import Noise
from tests.support import assert_trees_close

HEADS = 2


def random_mask(rng, depth=2):
    if depth and rng.random() < 0.8:
        a, b = random_mask(rng, depth - 1), random_mask(rng, depth - 1)
        return rng.choice([a & b, a | b, a | b, a & ~b])
    n = rng.randint(1, 30)
    own = [
        lambda q, k: (q.index - k.index) % n == q.head,
        lambda q, k: (
            (abs(q.slot - 2 * k.slot) < n) & (q.feature("segment") == k.feature("segment"))
        ),
        lambda q, k: jnp.where(q.head == 0, k.index < n, q.index - k.index == n),
        lambda q, k: (k.document == q.document - 1) | (k.document > q.document + 1),
        lambda q, k: (q.slot * 2**26 + k.slot * 2**25) < -n,  # it overflows
        lambda q, k: jnp.sin(1.0 * q.slot - k.index) > 0.99,
    ]
    ours = [A.causal(), A.same_document(), A.within_prefix(), A.leading(n), A.chunks(n)]
    ours += [A.sliding_window(n, rng.choice([1, 2, (3,)])) & A.same_document(), A.block_window(n)]
    ours += [A.global_tokens(1, 16), A.edge_blocks(n), A.random_blocks(rng.choice([8, 8, 12]), 2)]
    return rng.choice([*ours, *map(A.Mask, own)])


def random_tokens(seed, length):
    rng = np.random.default_rng(seed)
    document = 1 + np.cumsum(rng.random((2, length)) < 3 / length, 1)
    document[1, : seed % 5] = document[1, length - seed % 23 :] = 0
    features = {"segment": rng.integers(2, size=(2, length)), "seed": rng.integers(99, size=(2, 1))}
    return A.Tokens.of(document, **features, is_global=rng.random((2, length)) < 2 / length)


@pytest.fixture
def small_blocks(monkeypatch):
    usual = cover.block_size
    monkeypatch.setattr(
        cover, "block_size", lambda *inputs: 8 if usual(*inputs) >= 64 else usual(*inputs)
    )


def both_routes(mask, tokens, dropout=0.0):
    length = tokens.slot.shape[1]
    rng = np.random.default_rng(0)
    shapes = [(2, length, HEADS, 8)] * 4 + [(HEADS, 2 * length - 1), (2, HEADS, length, 5)]
    cotangent, *inputs = (rng.normal(size=shape).astype(np.float32) for shape in shapes)

    def run(route, tokens, inputs):
        def attend(q, k, v, shared, own):
            bias = A.lookup(shared, ByOffset(length - 1)) + A.lookup(own, A.relative_distance(2))
            noise = Noise.of(jax.random.key(0), 2)
            return A.attend(
                q, k, v, tokens, tokens, mask, bias, route=route, dropout=dropout, noise=noise
            )

        out, pull = jax.vjp(attend, *inputs)
        return out, pull(cotangent)

    return (jax.jit(run, static_argnums=0)(route, tokens, inputs) for route in ("blocked", "dense"))


@pytest.mark.parametrize("seed", range(12))
def test_random_compositions_give_the_dense_values_and_gradients(seed, small_blocks):
    rng = random.Random(seed)
    mask, tokens = random_mask(rng), random_tokens(seed, rng.randint(1, 90))
    assert_trees_close(*both_routes(mask, tokens, dropout=0.2 * (seed % 2)), 2e-5)


def test_a_cover_holds_every_visible_pair():
    tokens, skipped = random_tokens(7, 96), 0
    for seed in range(300):
        mask = random_mask(random.Random(seed))
        blocks = cover.cover(mask, tokens, HEADS, 8)
        seen = A.Mask(mask.rest or mask.visible).grid(tokens, tokens, HEADS)
        assert not (np.any(seen, (0, 1)).reshape(12, 8, 12, 8).any((1, 3)) & ~blocks).any(), seed
        skipped += not blocks.all()
    assert skipped > 100


@pytest.mark.parametrize(
    ("text", "blocks"),
    [
        ("sliding_window(256)", 9),
        ("sliding_window(128, 2) | global_tokens()", 9),
        ("causal() & sliding_window(255)", 5),
        (bigbird.itc(64, 3), 3),
        ("causal() & chunks(64)", 3),
        ("tests.my_extensions.nearby(64)", 3),
    ],
)
def test_sparse_masks_skip_all_that_they_can_and_take_the_blocked_route(text, blocks):
    mask, tokens = A.parse_mask(text) & A.same_document(), A.Tokens.plain(1, 4096, segment=0)
    assert cover.cover(mask, tokens, 12, 64).sum(1).max() == blocks
    assert choose_route(mask, tokens, tokens, 12) == "blocked"


@pytest.mark.parametrize(
    "text", ["sliding_window(9) | global_tokens()", "causal()", bigbird.itc(64, 3)]
)
def test_no_array_has_the_length_squared(text):
    def loss(x, document):
        tokens = A.Tokens.of(document)
        return A.attend(x, x, x, tokens, tokens, A.parse_mask(text) & A.same_document()).sum()

    def temporary_bytes(length):
        inputs = jnp.zeros((1, length, 1, 8)), jnp.zeros((1, length), int)
        return jax.jit(jax.grad(loss)).lower(*inputs).compile().memory_analysis().temp_size_in_bytes

    short, long = temporary_bytes(8192), temporary_bytes(16_384)
    assert long < 2.2 * short and long < 16_384**2  # less than one Boolean mask


def test_too_many_global_tokens_is_an_error_or_under_jit_not_a_number():
    x, mask = jnp.ones((2, 9, 1, 4)), A.global_tokens(first=0, room=2)
    tokens = A.Tokens.plain(2, 9, is_global=np.arange(9) < np.array([[2], [3]]))

    def run(tokens):
        return A.attend(x, x, x, tokens, tokens, mask, route="blocked")

    with pytest.raises(UserError, match="3 global tokens, but its mask has room for 2"):
        run(tokens)
    assert np.isnan(jax.jit(run)(tokens)).all((1, 2, 3)).tolist() == [False, True]


def test_bigbird_draws_distinct_blocks_outside_its_window_and_edges():
    def drawn(seed):
        tokens = A.Tokens.plain(1, 64, seed=seed)
        return np.asarray(A.random_blocks(4, 3).grid(tokens, tokens, 2))[0, :, 4:-4:4, ::4]

    tokens = A.Tokens.plain(1, 64)
    fixed = np.asarray(A.parse_mask(bigbird.itc(4, 0)).grid(tokens, tokens))[0, :, 4:-4:4, ::4]
    draws = np.stack([drawn(seed) for seed in range(60)])
    assert (draws.sum(-1) == 3).all() and (draws.any(0) == ~fixed).all()
    assert (draws[0] == drawn(0)).all() and (draws[0, 0] != draws[0, 1]).any()


def test_on_a_gpu_the_blocks_go_to_cudnn(monkeypatch, small_blocks):
    """Runs JAX's wrapper, with plain XLA in place of the kernel."""
    lengths = []

    def kernel(q, k, v, bias, *options):
        lengths.append((q.shape[1], k.shape[1]))
        return jax.nn.dot_product_attention(q, k, v, bias)

    q, k, v = jnp.bfloat16(np.random.default_rng(0).normal(size=(3, 2, 64, HEADS, 8)))
    tokens = random_tokens(3, 64)
    inputs = (
        q,
        k,
        v,
        tokens,
        tokens,
        (A.sliding_window(4) | A.global_tokens(1, 15)) & A.same_document(),
    )
    reference = A.attend(*inputs, route="dense")
    monkeypatch.setattr(cudnn, "available", lambda: True)
    monkeypatch.setattr(fused, "check_cudnn_version", lambda: 91000)
    monkeypatch.setattr(fused, "_dot_product_attention", kernel)
    got = A.attend(*inputs, route="blocked")
    np.testing.assert_allclose(np.float32(got), np.float32(reference), atol=0.03)
    assert set(lengths) == {(8, 40)}
