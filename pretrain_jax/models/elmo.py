"""ELMo (Peters et al., 2018): two LSTM language models over words that are read by their spelling.

One reads forwards and one backwards. They share the words' vectors and the output layer, and never
meet in between, so neither sees its target. Each of `Output.layers` holds both, side by side.
"""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Int, Key

from pretrain_jax.attention import Tokens
from pretrain_jax.errors import choose, require
from pretrain_jax.layers import Dense, Output
from pretrain_jax.layers.backbone import BackboneConfig
from pretrain_jax.layers.basic import ACTIVATIONS
from pretrain_jax.layers.convolutional import CharacterCNN, Highway
from pretrain_jax.layers.recurrent import LSTM, lstm_products
from pretrain_jax.models.family import Family
from pretrain_jax.noise import Noise
from pretrain_jax.text.characters import LONGEST


@dataclasses.dataclass(frozen=True)
class ELMoConfig(BackboneConfig):
    vocab_size: int = 793_471  # the words that it predicts; it reads any
    layers: int = 2
    width: int = 512  # of each direction
    dropout: float = 0.1
    cells: int = 4096
    cell_clip: float = 3.0  # 0 is no limit
    output_clip: float = 3.0
    residual: bool = True  # around each LSTM after the first
    word_length: int = 50  # in bytes, with a mark at each end
    character_width: int = 16
    spans: tuple[int, ...] = (1, 2, 3, 4, 5, 6, 7)  # of the filters
    channels: tuple[int, ...] = (32, 32, 64, 128, 256, 512, 1024)  # for each span
    activation: str = "relu"
    highways: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("spans", "channels"):
            object.__setattr__(self, name, tuple(getattr(self, name)))
        self.require_positive("character_width")
        choose("model.activation", self.activation, ACTIVATIONS)
        require(
            len(self.spans) == len(self.channels)
            and min(self.spans + self.channels, default=0) > 0,
            "model.spans and model.channels need a positive number each for every filter.",
        )
        require(
            max(3, *self.spans) <= self.word_length <= LONGEST + 2,
            f"model.word_length must lie between {max(3, *self.spans)} and {LONGEST + 2}.",
        )
        require(self.cells >= self.width, "model.cells cannot be fewer than model.width.")
        for name in ("cell_clip", "output_clip", "highways"):
            require(getattr(self, name) >= 0, f"model.{name} cannot be negative.")

    @property
    def spells(self) -> bool:
        return True

    @property
    def products(self) -> float:
        filters = sum(
            s * c * (self.word_length - s + 1)
            for s, c in zip(self.spans, self.channels, strict=True)
        )
        size, lstm = sum(self.channels), lstm_products(self.width, self.cells, self.width)
        words = filters * self.character_width + size * (2 * self.highways * size + self.width)
        return words + 2 * self.layers * lstm


class ELMo(nn.Module):
    config: ELMoConfig

    @nn.compact
    def __call__(
        self,
        ids: Int[Array, "batch n"],
        tokens: Tokens,
        *,
        key: Key[Array, "*batch"] | None = None,
        **_: object,
    ) -> Output:
        config, noise = self.config, Noise.of(key, len(ids))
        filters = tuple(zip(config.spans, config.channels, strict=True))
        shape = filters, config.character_width, config.word_length, config.activation
        words = CharacterCNN(*shape, name="spelling")(tokens, config.compute_dtype)
        for n in range(config.highways):
            words = Highway(name=f"highway_{n}")(words)
        if words.shape[-1] != config.width:
            words = Dense(config.width, 0.0, name="project")(words)

        def stack(name: str, noise: Noise) -> list[Array]:
            states, clips = [words], (config.cell_clip, config.output_clip)
            for n in range(config.layers):
                x = noise.at(n).drop(states[-1], config.dropout)
                sizes = config.cells, name == "backward", config.width
                y, _ = LSTM(*sizes, *clips, config.remat, name=f"{name}_{n}")(x, tokens)
                states.append(x + y if n and config.residual else y)
            return [*states[:-1], noise.at(-1).drop(states[-1], config.dropout)]

        both = zip(stack("forward", noise.at(0)), stack("backward", noise.at(1)), strict=True)
        layers = tuple(jnp.concatenate(pair, -1) for pair in both)
        return Output(layers[-1], layers, (), None, None)


ELMO = Family(
    "elmo",
    ELMoConfig(),
    single="start A end",
    pair="start A end B end",
    backbone=ELMo,
    summary=-1,
    lm_bias=True,
    tuning_rate=3e-4,
    directions=2,
)
