"""Reformer's attention: tokens are sorted by a hash of their query, and see their neighbours.

It is no mask on `attend`, because it moves the tokens.
"""

import math
from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from pretrain_jax.attention.dense import Options
from pretrain_jax.attention.tokens import Tokens
from pretrain_jax.noise import Noise

SELF = -1e5  # a token's score for itself, which counts only if it sees no other


def as_keys(q: Float[Array, "*batch size"]) -> Float[Array, "*batch size"]:
    """The queries at one length, so that near directions give high scores."""
    x = q.astype(jnp.float32)
    return (x * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-6)).astype(q.dtype)


def rotations(seed: UInt32[Array, ""], *shape: int) -> Float[Array, "heads size rounds columns"]:
    return jax.random.normal(jax.random.key(seed), shape)


def buckets(
    q: Float[Array, "batch n heads size"],
    seeds: UInt32[Array, " batch"],
    rounds: int,
    factors: Sequence[int],
) -> Int[Array, "batch heads rounds n"]:
    """The nearest of some random directions and their opposites, for each of the `factors`."""
    turns = jax.vmap(lambda seed: rotations(seed, *q.shape[2:], rounds, sum(factors) // 2))(seeds)
    turned = jnp.einsum("bnhd,bhdrc->bhrnc", jax.lax.stop_gradient(q).astype(jnp.float32), turns)
    found = jnp.zeros(turned.shape[:-1], jnp.int32)
    for n, part in enumerate(jnp.split(turned, np.cumsum(factors)[:-1] // 2, -1)):
        found += math.prod(factors[:n]) * jnp.concatenate([part, -part], -1).argmax(-1)
    return found.astype(jnp.uint16)


@jax.custom_vjp
def _permute(x: Float[Array, "batch heads n size"], order: Array, back: Array) -> Array:
    """Its gradient is a gather too, where autodiff would scatter."""
    return jnp.take_along_axis(x, order[..., None], 2, mode="promise_in_bounds")


_permute.defvjp(
    lambda x, order, back: (_permute(x, order, back), (order, back)),
    lambda saved, cotangent: (_permute(cotangent, *saved[::-1]), None, None),
)


def attend(
    q: Float[Array, "batch n heads size"],
    v: Float[Array, "batch n heads size"],
    tokens: Tokens,
    bucket: Int[Array, "batch heads rounds n"],
    chunk: int,
    noise: Noise,
    options: Options,
) -> Float[Array, "batch n heads size"]:
    """Each chunk of the sorted rounds sees itself and the one before, around a circle."""
    batch, heads, rounds, length = bucket.shape
    extra = -length % chunk
    q, v, tokens = jax.tree.map(
        lambda x: jnp.pad(x, [(0, extra * (axis == 1)) for axis in range(x.ndim)]), (q, v, tokens)
    )
    padded, bucket = length + extra, jnp.pad(bucket, [(0, 0)] * 3 + [(0, extra)])
    # Documents keep their own stretches, so that one's text cannot move another's chunk borders.
    start = jnp.where(tokens.valid, tokens.slot - tokens.index, padded)[:, None, None]
    bucket = bucket * tokens.valid[:, None, None]
    places = jnp.lexsort((bucket, jnp.broadcast_to(start, bucket.shape)))

    def through_rounds(order: Array) -> Array:
        return (order + padded * jnp.arange(rounds)[:, None]).reshape(batch, heads, -1)

    order, back = through_rounds(places), through_rounds(jnp.argsort(places))

    def chunked(x: Array) -> Array:
        return x.reshape(batch, heads, -1, chunk, *x.shape[3:])

    def with_previous(x: Array) -> Array:
        return x if x.shape[2] == 1 else jnp.concatenate([jnp.roll(x, 1, 2), x], 3)

    q, v = (chunked(_permute(jnp.tile(x.swapaxes(1, 2), (rounds, 1)), order, back)) for x in (q, v))
    query = jax.tree.map(
        lambda x: chunked(jnp.take_along_axis(x[:, None], order % padded, 2)), tokens
    )
    head = jnp.arange(heads)[None, :, None, None, None]
    key = jax.tree.map(with_previous, query).take(np.s_[..., None, :]).replace(head=head)
    query = query.take(np.s_[..., None]).replace(head=head)
    k, v = with_previous(as_keys(q)), with_previous(v)
    scores = jnp.einsum("...qd,...kd->...qk", q, k, preferred_element_type=jnp.float32)
    scores = jnp.where(query.slot == key.slot, SELF, scores * options.scale)
    scores = jnp.where(options.mask.at(query, key), scores, -1e30)
    # A round counts by the mass that it found, which makes all rounds one softmax.
    peak = jax.lax.stop_gradient(scores.max(-1, keepdims=True))
    weights = jnp.exp(scores - peak)
    sums = noise.drop(weights, options.dropout).astype(v.dtype) @ v
    found = jnp.concatenate([sums, weights.sum(-1, keepdims=True), peak], -1)
    found = _permute(found.reshape(batch, heads, -1, found.shape[-1]), back, order)
    found = found.reshape(batch, heads, rounds, padded, -1)
    peak = jax.lax.stop_gradient(found[..., -1:])
    total = (found[..., :-1] * jnp.exp(peak - peak.max(2, keepdims=True))).sum(2)
    out = (total[..., :-1] / total[..., -1:]).swapaxes(1, 2) * tokens.valid[..., None, None]
    return out[:, :length].astype(v.dtype)
