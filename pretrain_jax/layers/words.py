"""A plain table of words, and the mix of a language model's layers."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn import initializers
from jaxtyping import Array, Float, Int

from pretrain_jax.layers.backbone import BackboneConfig
from pretrain_jax.layers.basic import normal, parameter
from pretrain_jax.layers.embeddings import look_up


class WordTable(nn.Module):
    config: BackboneConfig
    is_fixed: bool = False

    def setup(self) -> None:
        shape = {"vocab": self.config.vocab_size, "width": self.config.table_width}
        self.table = parameter(self, "tokens", normal(0.1), shape)

    def __call__(self, ids: Int[Array, "batch n"]) -> Float[Array, "batch n table_width"]:
        table = jax.lax.stop_gradient(self.table) if self.is_fixed else self.table
        return look_up(table, ids, "token id").astype(self.config.compute_dtype)


class LayerMix(nn.Module):
    """ELMo's vector: scale * sum over layers of softmax(weights) * layer."""

    @nn.compact
    def __call__(self, layers: Sequence[Float[Array, "*batch width"]]) -> Array:
        weights = parameter(self, "weights", initializers.zeros, {"layers": len(layers)})
        shares = parameter(self, "scale", initializers.ones, {"features": 1}) * jax.nn.softmax(
            weights
        )
        return jnp.tensordot(shares.astype(layers[0].dtype), jnp.stack(layers), 1)
