"""The recurrent language model: LSTM layers that read from left to right."""

import dataclasses
from typing import Any

import flax.linen as nn
from jaxtyping import Array, Int, Key

from pretrain_jax.attention import Tokens
from pretrain_jax.layers import Cache, Output
from pretrain_jax.layers.backbone import BackboneConfig
from pretrain_jax.layers.recurrent import LSTM, lstm_products
from pretrain_jax.layers.words import WordTable
from pretrain_jax.models.ffnn import FFNN
from pretrain_jax.noise import Noise


@dataclasses.dataclass(frozen=True)
class RecurrentConfig(BackboneConfig):
    embed_width: int = 64

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("embed_width")

    @property
    def products(self) -> float:
        inputs = [self.embed_width, *[self.width] * (self.layers - 1)]
        return sum(lstm_products(size, self.width) for size in inputs)


class Recurrent(nn.Module):
    config: RecurrentConfig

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
        states = [noise.at(0).drop(WordTable(config, name="embeddings")(ids), config.dropout)]
        kept: list[Any] = list((cache and cache.layers) or [None] * config.layers)
        for n in range(config.layers):
            layer = LSTM(config.width, remat=config.remat, name=f"layer_{n}")
            x, kept[n] = layer(states[-1], tokens, kept[n])
            states.append(noise.at(n + 1).drop(x, config.dropout))
        return Output(
            states[-1], tuple(states), (), cache and Cache(cache.tokens, tuple(kept)), None
        )


LSTM_LM = dataclasses.replace(FFNN, name="lstm", config=RecurrentConfig(), backbone=Recurrent)
