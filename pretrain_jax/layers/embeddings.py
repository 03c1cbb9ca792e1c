"""From ids to the first layer's input."""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from pretrain_jax.attention import Tokens
from pretrain_jax.errors import UserError
from pretrain_jax.layers import local_init
from pretrain_jax.layers.basic import Dense, Norm, normal, parameter
from pretrain_jax.layers.config import TransformerConfig
from pretrain_jax.noise import Noise


def look_up(table: Float[Array, "rows width"], ids: Int[Array, "*shape"], what: str) -> Array:
    """JAX would clamp an id that is out of range. Here it is an error, or NaN under jit."""
    if not isinstance(ids, jax.core.Tracer) and np.size(ids):
        low, high = np.min(ids), np.max(ids)
        if low < 0 or high >= len(table):
            bad = low if low < 0 else high
            raise UserError(f"The {what} {bad} is outside the model's table of {len(table)}.")
    return jnp.take(table, ids, axis=0, mode="fill")


class Embeddings(nn.Module):
    config: TransformerConfig

    def setup(self) -> None:
        config = self.config
        init, width = normal(config.init_std), config.table_width
        self.table = parameter(self, "tokens", init, vocab=config.vocab_size, width=width)
        rows = config.position_offset + config.max_length
        places = local_init.positions(config) if config.local_init else normal(config.position_std)
        self.positions = parameter(self, "positions", places, rows=rows, width=width)
        if config.segments:
            self.segments = parameter(self, "segments", init, rows=config.segments, width=width)
        self.norm = Norm(config.norm_epsilon)
        self.project = Dense(config.width, config.init_std, ("inputs", "width"))

    def __call__(
        self, ids: Int[Array, "batch n"], tokens: Tokens, noise: Noise
    ) -> Float[Array, "batch n width"]:
        config = self.config
        x = look_up(self.table, ids, "token id")
        x += look_up(self.positions[config.position_offset :], tokens.index, "position")
        if config.segments > 1 and "segment" in tokens.features:
            x += look_up(self.segments, tokens.features["segment"], "segment")
        elif config.segments:
            x += self.segments[0]
        if config.embed_norm:
            x = self.norm(x)
        x = noise.drop(x, config.dropout).astype(config.compute_dtype)
        return self.project(x) if config.embed_width else x
