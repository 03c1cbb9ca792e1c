"""The feed-forward language model (Bengio et al., 2003): an MLP over the last few words."""

import dataclasses
from typing import Any

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Int, Key

from pretrain_jax.attention import Tokens
from pretrain_jax.attention.tokens import join
from pretrain_jax.errors import choose
from pretrain_jax.layers import Cache, Dense, Output
from pretrain_jax.layers.backbone import BackboneConfig
from pretrain_jax.layers.basic import ACTIVATIONS, neighbours
from pretrain_jax.layers.words import WordTable
from pretrain_jax.models.family import Family
from pretrain_jax.noise import Noise


@dataclasses.dataclass(frozen=True)
class FeedForwardConfig(BackboneConfig):
    embed_width: int = 64
    context: int = 2  # the words that it reads; those before a document's start are zeros
    activation: str = "relu"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("embed_width", "context")
        choose("model.activation", self.activation, ACTIVATIONS)

    @property
    def products(self) -> float:
        return self.width * (self.context * self.embed_width + (self.layers - 1) * self.width)


class FeedForward(nn.Module):
    config: FeedForwardConfig

    @nn.compact
    def __call__(
        self,
        ids: Int[Array, "batch n"],
        tokens: Tokens,
        *,
        key: Key[Array, "*batch"] | None = None,
        cache: Cache | None = None,
        **_: object,
    ) -> Output:
        config, noise = self.config, Noise.of(key, len(ids))
        states = [WordTable(config, name="embeddings")(ids)]
        seen: Any = noise.at(0).drop(states[0], config.dropout), tokens.document
        seen = join(cache.layers, seen) if cache and cache.layers else seen
        x = neighbours(seen[0], seen[1], range(1 - config.context, 1))[:, -ids.shape[1] :]
        for n in range(config.layers):
            x = ACTIVATIONS[config.activation](Dense(config.width, 0.0, name=f"layer_{n}")(x))
            states.append(x := noise.at(n + 1).drop(x, config.dropout))

        def latest(x: Array) -> Array:
            padding = [(0, 0), (config.context, 0)] + [(0, 0)] * (x.ndim - 2)
            return jnp.pad(x, padding)[:, -config.context :]

        kept: Any = tuple(map(latest, seen))
        return Output(x, tuple(states), (), cache and Cache(cache.tokens, kept), None)


FFNN = Family(
    "ffnn",
    FeedForwardConfig(),
    single="A",
    pair="A end B",
    backbone=FeedForward,
    is_decoder=True,
    summary=-1,
    tuning_rate=1e-3,
)
