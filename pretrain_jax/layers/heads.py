"""From states to scores over the vocabulary, and ELECTRA's two heads."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn import initializers
from jaxtyping import Array, Float

from pretrain_jax.attention import Tokens
from pretrain_jax.layers.basic import ACTIVATIONS, Dense, Norm, linear, normal, parameter
from pretrain_jax.layers.config import TransformerConfig
from pretrain_jax.layers.embeddings import projection
from pretrain_jax.layers.stack import Stack
from pretrain_jax.noise import Noise


class Vocabulary(NamedTuple):
    """An output layer. With `cutoffs` it is an adaptive softmax, whose `clusters` score tails."""

    table: Float[Array, "vocab width"]
    bias: Float[Array, " vocab"]
    cutoffs: tuple[int, ...] = ()
    clusters: "Vocabulary | None" = None

    def parts(self) -> list["Vocabulary"]:
        """The frequent tokens followed by an entry for each cluster, and then each cluster."""
        if self.clusters is None:
            return [self]
        head, *tails = map(Vocabulary, *(jnp.split(x, self.cutoffs) for x in self[:2]))
        table, bias = jnp.r_[head.table, self.clusters.table], jnp.r_[head.bias, self.clusters.bias]
        return [Vocabulary(table, bias), *tails]

    def logits(
        self, x: Float[Array, "*batch width"], align: int = 1, exact: bool = True
    ) -> Float[Array, "*batch vocab"]:
        """Padded with impossible tokens to a multiple of `align`. Unless `exact`, the product is
        rounded to the dtype of x, which trains faster but ties logits near GPT-2's -100."""
        if self.clusters is not None:
            head, *tails = (jax.nn.log_softmax(part.logits(x)) for part in self.parts())
            first = self.cutoffs[0]
            tails = [tail + head[..., first + n, None] for n, tail in enumerate(tails)]
            return jnp.concatenate([head[..., :first], *tails], -1)
        extra = -len(self.table) % align
        table = jnp.pad(self.table.astype(x.dtype), [(0, extra), (0, 0)])
        bias = jnp.pad(self.bias, (0, extra), constant_values=-1e30)
        return linear(x, table, jnp.float32 if exact else x.dtype) + bias


def transformed(x: Float[Array, "*batch width"], config: TransformerConfig) -> Array:
    """BERT's dense layer, activation and norm, as parts of the module that calls this."""
    x = Dense(config.sum_width, config.init_std, use_bias=config.biases != "none", name="dense")(x)
    kind = "layer" if config.norm == "affine" else config.norm  # logits need a true one
    return Norm(config.norm_epsilon, kind, name="norm")(ACTIVATIONS[config.activation](x))


class Transform(nn.Module):
    config: TransformerConfig

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        return transformed(x, self.config)


class LMHead(nn.Module):
    config: TransformerConfig
    transform: bool
    has_bias: bool

    @nn.compact
    def __call__(
        self, x: Float[Array, "*batch width"], table: Float[Array, "vocab width"]
    ) -> tuple[Float[Array, "*batch width"], Vocabulary]:
        """Returns the features and what scores them, so that a loss can score a part at a time."""
        config, vocab = self.config, {"vocab": len(table)}
        x = transformed(x, config) if self.transform else x
        width = {"width": x.shape[-1]}
        init = normal(config.init_std or x.shape[-1] ** -0.5)
        table = table if config.tie_output else parameter(self, "table", init, vocab | width)
        if missing := x.shape[-1] - table.shape[1]:  # a narrow table is only tied in part
            table = jnp.hstack([table, parameter(self, "rest", init, vocab | {"width": missing})])
        bias = jnp.zeros(len(table))
        bias = parameter(self, "bias", initializers.zeros, vocab) if self.has_bias else bias
        cutoffs = tuple(first for first in config.cutoffs if first < len(table))
        if not config.cutoffs:
            return x, Vocabulary(table, bias)
        rows = {"rows": len(config.cutoffs)}
        clusters = Vocabulary(
            parameter(self, "clusters", init, rows | width)[: len(cutoffs)],
            parameter(self, "cluster_bias", initializers.zeros, rows)[: len(cutoffs)],
        )
        return x, Vocabulary(table, bias, cutoffs, clusters if cutoffs else None)


class Detector(nn.Module):
    """The logit that a token was replaced."""

    config: TransformerConfig

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch"]:
        config = self.config
        x = ACTIVATIONS[config.activation](Dense(config.width, config.init_std, name="dense")(x))
        return Dense(1, config.init_std, name="out")(x)[..., 0].astype(jnp.float32)


class Generator(Stack):
    """A narrow masked LM on another Transformer's embeddings."""

    @staticmethod
    def narrowed(config: TransformerConfig) -> TransformerConfig:
        ratio = config.generator_ratio or 0.25
        heads = max(1, round(config.heads * ratio))
        return config.replace(
            width=heads * config.head_size, heads=heads, embed_width=config.table_width
        )

    def setup(self) -> None:
        super().setup()
        self.project, self.lm = projection(self.config), LMHead(self.config, True, True)

    def __call__(
        self, embedded: Float[Array, "batch n table_width"], tokens: Tokens, noise: Noise
    ) -> Float[Array, "batch n width"]:
        is_narrowed = embedded.shape[-1] != self.config.width
        return self.run(self.project(embedded) if is_narrowed else embedded, tokens, noise).states
