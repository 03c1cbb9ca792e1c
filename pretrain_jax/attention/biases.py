"""Biases on attention scores: sums of lookups `table[bucket(query, key)]`."""

from collections.abc import Callable

import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from pretrain_jax.attention.tokens import Tokens, pair_up

Bucket = Callable[[Tokens, Tokens], Int[Array, "#batch #heads #q #k"]]
Table = Float[Array, "heads buckets"] | Float[Array, "batch heads q buckets"]


@struct.dataclass
class Bias:
    """Tables are leaves of this tree, not captured by a closure, so every route can train them."""

    tables: tuple[Table, ...]
    buckets: tuple[Bucket, ...] = struct.field(pytree_node=False)

    def __add__(self, other: "Bias") -> "Bias":
        return Bias(self.tables + other.tables, self.buckets + other.buckets)

    def grid(self, query: Tokens, key: Tokens, heads: int) -> Float[Array, "batch heads q k"]:
        query, key = pair_up(query, key, heads)
        total = jnp.zeros(jnp.broadcast_shapes(query.slot.shape, key.slot.shape))
        for table, bucket in zip(self.tables, self.buckets, strict=True):
            table = table[None, :, None, :] if table.ndim == 2 else table
            total += jnp.take_along_axis(table, bucket(query, key), axis=-1)
        return total


def lookup(table: Table, bucket: Bucket) -> Bias:
    """A learned score per head (T5), or one computed from each query (Transformer-XL)."""
    return Bias((table,), (bucket,))


def relative_distance(limit: int) -> Bucket:
    """Buckets 0 to 2 * `limit`, by how far the key lies after the query."""
    return lambda query, key: jnp.clip(key.index - query.index, -limit, limit) + limit
