"""The reference route: every score, in plain XLA."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from pretrain_jax.attention.biases import Bias
from pretrain_jax.attention.masks import Mask
from pretrain_jax.attention.tokens import Tokens, pair_up
from pretrain_jax.noise import Noise


class Options(NamedTuple):
    """What is static in a call of `attend`."""

    mask: Mask
    scale: float
    dropout: float = 0.0
    use_cudnn: bool = False


def numbered(tokens: Tokens) -> Tokens:
    """Dropout follows each pair's places, so that it is the same however a route cuts the rows."""
    if "place" in tokens.features:
        return tokens
    return tokens.with_features(place=jnp.arange(tokens.slot.shape[1], dtype=jnp.uint32))


def weights(
    q: Float[Array, "*batch q size"],
    k: Float[Array, "*batch k size"],
    visible: Bool[Array, "*#batch q k"],
    bias: Float[Array, "*#batch q k"] | None,
    scale: float,
) -> Float[Array, "*batch q k"]:
    """The softmax, in float32 whatever the inputs are."""
    scores = jnp.einsum("...qd,...kd->...qk", q, k, preferred_element_type=jnp.float32) * scale
    if bias is not None:
        scores += bias
    return jax.nn.softmax(jnp.where(visible, scores, -1e30))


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
    visible = options.mask.at(query, key)
    places = query.head, query.features["place"], key.features["place"]
    kept = noise.drop(weights(q, k, visible, bias, options.scale), options.dropout, places)
    return jnp.where(visible.any(-1, keepdims=True), kept.astype(v.dtype) @ v, 0)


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
