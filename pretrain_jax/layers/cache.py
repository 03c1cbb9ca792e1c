"""Keys and values of earlier tokens, for decoding."""

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from pretrain_jax.attention import Tokens
from pretrain_jax.layers.config import TransformerConfig

# Heads come before slots so that a step reads the cache without transposing it.
Stored = Float[Array, "batch heads capacity size"]


@struct.dataclass
class LayerCache:
    keys: Stored
    values: Stored

    def write(
        self,
        slot: Int[Array, ""],
        keys: Float[Array, "batch n heads size"],
        values: Float[Array, "batch n heads size"],
    ) -> "LayerCache":
        def put(stored: Stored, new: Array) -> Stored:
            return jax.lax.dynamic_update_slice_in_dim(stored, new.swapaxes(1, 2), slot, axis=2)

        return LayerCache(put(self.keys, keys), put(self.values, values))


@struct.dataclass
class Cache:
    """Holds room for all of `tokens`. Only those up to a query's own slot must be filled in."""

    tokens: Tokens
    layers: tuple[LayerCache, ...]

    @classmethod
    def empty(cls, config: TransformerConfig, tokens: Tokens) -> "Cache":
        batch, capacity = tokens.slot.shape
        shape = (batch, config.heads, capacity, config.head_size)
        zeros = jnp.zeros(shape, config.compute_dtype)
        return cls(tokens, (LayerCache(zeros, zeros),) * config.layers)
