"""The reference route: every score, in plain XLA."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from pretrain_jax.attention.biases import Bias
from pretrain_jax.attention.masks import Mask
from pretrain_jax.attention.tokens import Tokens, pair_up
from pretrain_jax.noise import Noise

HIDDEN = -1e30


class Options(NamedTuple):
    """What is static in a call of `attend`."""

    mask: Mask
    scale: float
    dropout: float = 0.0
    use_cudnn: bool = False


class Maps(NamedTuple):
    """Both are 0 where the mask hides a key."""

    weights: Float[Array, "batch heads q k"]
    scores: Float[Array, "batch heads q k"]  # before the softmax


def numbered(tokens: Tokens) -> Tokens:
    """Dropout follows each pair's places, so that it is the same however a route cuts the rows."""
    if "place" in tokens.features:
        return tokens
    return tokens.with_features(place=jnp.arange(tokens.slot.shape[1], dtype=jnp.uint32))


def _scores(
    q: Float[Array, "*batch q size"],
    k: Float[Array, "*batch k size"],
    visible: Bool[Array, "*#batch q k"],
    bias: Float[Array, "*#batch q k"] | None,
    scale: float,
) -> Float[Array, "*batch q k"]:
    """In float32, whatever the inputs are."""
    scores = jnp.einsum("...qd,...kd->...qk", q, k, preferred_element_type=jnp.float32) * scale
    return jnp.where(visible, scores if bias is None else scores + bias, HIDDEN)


def maps(q: Array, k: Array, visible: Array, bias: Array | None, scale: float) -> Maps:
    scores = _scores(q, k, visible, bias, scale)
    return Maps(visible * jax.nn.softmax(scores), jnp.where(visible, scores, 0))


def core(
    q: Float[Array, "*batch q size"],
    k: Float[Array, "*batch k size"],
    v: Float[Array, "*batch k size"],
    query: Tokens,
    key: Tokens,
    bias: Float[Array, "*#batch q k"] | None,
    noise: Noise,
    options: Options,
) -> Float[Array, "*batch q size"]:
    """With heads before tokens, which are numbered and paired up."""
    scores = _scores(q, k, options.mask.at(query, key), bias, options.scale)
    peak = jax.lax.stop_gradient(scores.max(-1, keepdims=True))
    # The softmax divides last, where there are fewer numbers to divide.
    shares, places = (
        jnp.exp(scores - peak),
        (query.head, query.features["place"], key.features["place"]),
    )
    kept = noise.drop(shares, options.dropout, places).astype(v.dtype)
    total = jnp.matmul(kept, v, preferred_element_type=jnp.float32)
    return (total * ((peak > HIDDEN / 2) / shares.sum(-1, keepdims=True))).astype(v.dtype)


def attend(
    q: Float[Array, "batch q heads size"],
    k: Float[Array, "batch k heads size"],
    v: Float[Array, "batch k heads size"],
    query: Tokens,
    key: Tokens,
    bias: Bias,
    noise: Noise,
    options: Options,
) -> Float[Array, "batch q heads size"]:
    heads = q.shape[2]
    pair, scores = pair_up(numbered(query), numbered(key), heads), bias.grid(query, key, heads)
    q, k, v = (x.swapaxes(1, 2) for x in (q, k, v))
    return core(q, k, v, *pair, scores, noise, options).swapaxes(1, 2)
