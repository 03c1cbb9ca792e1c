"""The ways to tell a Transformer where tokens are.

learned, sinusoidal, axial   added to the embeddings, by the index in the document
rotary                       turns queries and keys by that index
bucketed                     a score for each head and range of distances (T5)
relative                     a score from each query and distance (Transformer-XL)
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pretrain_jax.attention import Bias, lookup
from pretrain_jax.attention.biases import ByOffset, log_buckets

BUCKETS = 32


def _angles(places: Int[Array, "*shape"], size: int, base: float) -> Float[Array, "*shape half"]:
    return places[..., None] * np.float32(base ** -(np.arange(0, size, 2) / size))


def sinusoids(places: Int[Array, "*shape"], width: int) -> Float[Array, "*shape width"]:
    angles = _angles(places, width, 10_000.0)
    return jnp.concatenate([jnp.sin(angles), jnp.cos(angles)], -1)


def rotate(
    x: Float[Array, "batch n heads size"], index: Int[Array, "batch n"], base: float
) -> Float[Array, "batch n heads size"]:
    """Column c and column c + size/2 turn as a pair."""
    angles = _angles(index, x.shape[-1], base)[:, :, None]
    cos, sin = jnp.cos(angles), jnp.sin(angles)
    a, b = jnp.split(x, 2, -1)
    return jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1).astype(x.dtype)


def bucketed(table: Float[Array, "buckets heads"], keys: int, limit: int, both_ways: bool) -> Bias:
    buckets = log_buckets(np.arange(1 - keys, keys), len(table), limit, both_ways)
    return lookup(table[buckets].T, ByOffset(keys - 1))
