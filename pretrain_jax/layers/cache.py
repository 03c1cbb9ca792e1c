"""What a Transformer keeps of other tokens: a cache for decoding, a source, a memory."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from pretrain_jax.attention import Tokens
from pretrain_jax.attention.tokens import join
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

    def reordered(self, rows: Int[Array, " batch"], start: int, end: Int[Array, ""]) -> "Cache":
        """Each row takes the slots from `start` up to `end` of another row, in place.

        Beams share their prompt and have filled in few slots, so this is far less than all.
        A recurrent model's state has no slots, and moves whole.
        """
        if not all(isinstance(layer, LayerCache) for layer in self.layers):
            return jax.tree.map(lambda x: x[rows], self)

        def move(slot: Array, layers: tuple[LayerCache, ...]) -> tuple[LayerCache, ...]:
            def one(stored: Stored) -> Stored:
                moved = jax.lax.dynamic_slice_in_dim(stored, slot, 1, axis=2)[rows]
                # Or else XLA fuses the read with the write, and must then copy the whole cache.
                moved = jax.lax.optimization_barrier(moved)
                return jax.lax.dynamic_update_slice_in_dim(stored, moved, slot, axis=2)

            return jax.tree.map(one, layers)

        return Cache(self.tokens, jax.lax.fori_loop(start, end, move, self.layers))


class Encoded(struct.PyTreeNode):
    """An encoder's states, and once a decoder has read them, each layer's keys and values."""

    states: Float[Array, "batch k width"]
    tokens: Tokens
    layers: tuple[LayerCache, ...] = ()


@struct.dataclass
class Memory:
    """Each layer's inputs for the tokens just before a row (Transformer-XL).

    Its slots count up to -1. Only the text that the row's document 1 continues is valid.
    """

    tokens: Tokens
    layers: tuple[Float[Array, "batch memory width"], ...]

    @classmethod
    def empty(cls, config: TransformerConfig, batch: int, *features: str) -> "Memory":
        tokens = Tokens.of(jnp.zeros((batch, config.memory), int), **dict.fromkeys(features, 0))
        # In float32, so that a run can resume at another precision.
        layers = tuple(
            jnp.zeros((batch, config.memory, config.width)) for _ in range(config.layers)
        )
        return cls(tokens.replace(slot=tokens.slot - config.memory), layers)

    def after(self, tokens: Tokens, inputs: Sequence[Float[Array, "batch n width"]]) -> "Memory":
        """With these tokens added."""
        size, count = self.tokens.slot.shape[1], tokens.slot.shape[1]
        latest, layers = jax.tree.map(
            lambda x: x[:, count:], join((self.tokens, self.layers), (tokens, tuple(inputs)))
        )
        valid = latest.valid & (latest.document == tokens.document[:, -1:])
        slot = jnp.broadcast_to(jnp.arange(-size, 0), valid.shape)
        features = jax.tree.map(jnp.zeros_like, latest.features)
        kept = Tokens(slot, valid.astype(jnp.int32), slot, valid, latest.last, features)
        return Memory(kept, jax.lax.stop_gradient(layers))
