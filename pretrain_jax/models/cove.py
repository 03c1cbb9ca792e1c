"""CoVe (McCann et al., 2017): the BiLSTM encoder of a translation model gives words their context.

The decoder is an LSTM that attends to the encoder, and is fed its own last attentional state.
"""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, Key

from pretrain_jax.attention import Tokens, attend, same_document
from pretrain_jax.errors import require
from pretrain_jax.layers import Cache, Output, recurrent
from pretrain_jax.layers.backbone import BackboneConfig
from pretrain_jax.layers.basic import linear, normal, parameter
from pretrain_jax.layers.cache import Encoded
from pretrain_jax.layers.recurrent import LSTM, BiLSTM, lstm_products
from pretrain_jax.layers.words import WordTable
from pretrain_jax.models.family import Family
from pretrain_jax.noise import Noise


@dataclasses.dataclass(frozen=True)
class CoVeConfig(BackboneConfig):
    layers: int = 2  # of the encoder, and of the decoder
    width: int = 600  # of the decoder, and of the encoder's two directions together
    dropout: float = 0.2
    embed_width: int = 300
    fixed_table: bool = False  # the source's words keep the vectors that they start with

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("embed_width")
        require(self.width % 2 == 0, "model.width must be even: each direction has half.")

    @property
    def encoder_layers(self) -> int:  # type: ignore[override]
        return self.layers

    @property
    def fixed(self) -> tuple[str, ...]:
        return ("embeddings",) * self.fixed_table

    @property
    def products(self) -> float:
        width, inputs = self.width, [self.embed_width, *[self.width] * (self.layers - 1)]
        lstms = sum(2 * lstm_products(n, width // 2) + lstm_products(n, width) for n in inputs)
        return lstms + 7 * width**2


class Translator(nn.Module):
    config: CoVeConfig

    def setup(self) -> None:
        config = self.config
        self.embeddings = WordTable(config, config.fixed_table)
        self.encoder = [BiLSTM(config.width // 2, config.remat) for _ in range(config.layers)]
        self.decoder = Decoder(config)

    def __call__(
        self,
        ids: Int[Array, "batch n"],
        tokens: Tokens,
        *,
        key: Key[Array, "*batch"] | None = None,
        source: Encoded | None = None,
        cache: Cache | None = None,
        **_: object,
    ) -> Output:
        """The decoder's states, or without a `source` the encoder's, which are CoVe."""
        noise = Noise.of(key, len(ids))
        if source is not None:
            return self.decoder(ids, tokens, source, noise.at(-3), cache)
        states = [self.embeddings(ids)]
        for n, layer in enumerate(self.encoder):
            states.append(layer(noise.at(n).drop(states[-1], self.config.dropout), tokens))
        return Output(states[-1], tuple(states), (), None, None)

    def encode(
        self, ids: Int[Array, "batch k"], tokens: Tokens, key: Key[Array, "*batch"] | None = None
    ) -> Encoded:
        return Encoded(self(ids, tokens, key=key).states, tokens)


class Decoder(nn.Module):
    """h = LSTM([word; last state]), and state = tanh(W [attend(W' h + b', source); h] + b)."""

    config: CoVeConfig

    @nn.compact
    def __call__(
        self, ids: Array, tokens: Tokens, source: Encoded, noise: Noise, cache: Cache | None
    ) -> Output:
        config, width, dtype = self.config, self.config.width, self.config.compute_dtype
        words = noise.at(0).drop(WordTable(config, name="targets")(ids), config.dropout)
        sizes = [config.embed_width + width, *[width] * (config.layers - 1)]
        cells = [
            LSTM(width, name=f"layer_{n}").weights(size, dtype) for n, size in enumerate(sizes)
        ]

        def affine(name: str, inputs: int) -> Any:
            weight = parameter(self, name, normal(inputs**-0.5), {"rows": width, "width": inputs})
            bias = parameter(self, f"{name}_bias", jax.nn.initializers.zeros, {"rows": width})
            return lambda x: linear(x, weight.astype(dtype)) + bias.astype(dtype)

        ask, combine = affine("query", width), affine("combine", 2 * width)
        memory, beams = source.states[:, :, None], len(ids) // len(source.states)

        def advance(carried: Any, now: Any) -> tuple[Any, Array]:
            (word, token, kept), (states, last) = now, carried
            resets = token.index == 0
            x, states = jnp.hstack([word, jnp.where(resets[:, None], 0, last)]), list(states)
            for n, weights in enumerate(cells):
                states[n] = recurrent.step(weights, x, states[n].unless(resets))
                x = states[n].output * kept[:, n]
            # A source's beams are that many queries of one row.
            q, queries = jax.tree.map(lambda y: y.reshape(-1, beams, *y.shape[1:]), (ask(x), token))
            read = attend(
                q[:, :, None],
                memory,
                memory,
                queries,
                source.tokens,
                same_document(),
                scale=1.0,
                route="dense",
            )
            last = jnp.tanh(combine(jnp.hstack([read.reshape(x.shape), x])))
            return (tuple(states), last), last

        kept = noise.at(1).drop(jnp.ones((*ids.shape, config.layers, width), dtype), config.dropout)
        blank = tuple(cell.blank(len(ids)) for cell in cells), jnp.zeros((len(ids), width), dtype)
        first: Any = cache.layers if cache and cache.layers else blank
        inputs = jax.tree.map(lambda x: x.swapaxes(0, 1), (words, tokens, kept))
        body = jax.checkpoint(advance, prevent_cse=False) if config.remat else advance
        carried, states = jax.lax.scan(body, first, inputs)
        states = noise.at(2).drop(states.swapaxes(0, 1), config.dropout)
        return Output(states, (words, states), (), cache and Cache(cache.tokens, carried), source)


COVE = Family(
    "cove",
    CoVeConfig(),
    single="start A end",
    pair="start A end B end",
    target="start A end",
    backbone=Translator,
    is_decoder=True,
    summary=-1,
    lm_bias=True,
    tuning_rate=3e-4,
    encoder_alone=True,
)
