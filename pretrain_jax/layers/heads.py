"""From states to scores over the vocabulary."""

from collections.abc import Callable

import flax.linen as nn
import jax.numpy as jnp
from jax.nn import initializers
from jaxtyping import Array, Float

from pretrain_jax.layers.basic import Dense, Norm, linear, normal, parameter
from pretrain_jax.layers.config import ACTIVATIONS, TransformerConfig

Scorer = Callable[[Float[Array, "*batch width"]], Float[Array, "*batch vocab"]]


class LMHead(nn.Module):
    """Scores tokens against a table. BERT's `transform` adds a dense layer, norm and bias."""

    config: TransformerConfig
    transform: bool

    @nn.compact
    def __call__(
        self,
        x: Float[Array, "*batch width"],
        table: Float[Array, "vocab width"],
        align: int = 1,
        exact: bool = True,
    ) -> tuple[Float[Array, "*batch width"], Scorer]:
        """Returns the features and what scores them, so that a loss can score a part at a time.

        The scores are padded with impossible tokens to a multiple of `align`. Unless `exact`, the
        product is rounded to the dtype of x, which trains faster but ties logits near GPT-2's -100.
        """
        config = self.config
        if not config.tie_output:
            vocab, width = table.shape
            table = parameter(self, "table", normal(config.init_std), vocab=vocab, width=width)
        bias = jnp.zeros(len(table))
        if self.transform:
            x = Dense(config.table_width, config.init_std, name="dense")(x)
            x = Norm(config.norm_epsilon, name="norm")(ACTIVATIONS[config.activation](x))
            bias = parameter(self, "bias", initializers.zeros, vocab=len(table))
        dtype = jnp.float32 if exact else x.dtype
        extra = -len(table) % align
        table = jnp.pad(table.astype(x.dtype), [(0, extra), (0, 0)])
        bias = jnp.pad(bias, (0, extra), constant_values=-1e30)
        return (
            x,
            lambda x: linear(x, table, dtype) + bias,
        )
