"""The small backbones that are trained for one task: an MLP, a CNN, a BiLSTM and a Transformer.

All read word vectors, and may join them with a word's spelling, with CoVe and with ELMo. A text's
first token comes out as the pool of all its tokens, which is what a classifier reads.
"""

import dataclasses
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from pretrain_jax.attention import Tokens
from pretrain_jax.errors import choose, require
from pretrain_jax.layers import Dense, Output, TransformerConfig
from pretrain_jax.layers.backbone import BackboneConfig
from pretrain_jax.layers.basic import neighbours
from pretrain_jax.layers.convolutional import CharacterCNN, pooled_at_start
from pretrain_jax.layers.positions import sinusoids
from pretrain_jax.layers.recurrent import BiLSTM
from pretrain_jax.layers.stack import Stack
from pretrain_jax.layers.words import LayerMix, WordTable
from pretrain_jax.models.cove import CoVeConfig, Translator
from pretrain_jax.models.elmo import ELMo, ELMoConfig
from pretrain_jax.models.family import Family
from pretrain_jax.noise import Noise
from pretrain_jax.text.vocabulary import SPECIAL

PLACES = ("input", "middle", "output")  # the middle is after the first layer
States = Float[Array, "batch n width"]


@dataclasses.dataclass(frozen=True)
class SmallConfig(BackboneConfig):
    width: int = 256
    dropout: float = 0.5
    embed_width: int = 128
    fixed_table: bool = False
    unseen: int = 0  # the last words, which training lacked: a fixed table spares their updates
    characters: int = 0  # the channels of a CNN over each word's spelling
    # Frozen models. CoVe's words are the first of ours, under the same ids.
    cove: CoVeConfig | None = None
    elmo: ELMoConfig | None = None
    elmo_at: tuple[str, ...] = ("input",)  # each place has a mix of its own
    elmo_top: bool = False  # its last layer alone, as in TagLM

    def __post_init__(self) -> None:
        super().__post_init__()
        for name, kind in (("cove", CoVeConfig), ("elmo", ELMoConfig)):
            if isinstance(fields := getattr(self, name), dict):  # from a workdir's JSON
                object.__setattr__(self, name, kind(**fields))
        object.__setattr__(self, "elmo_at", tuple(self.elmo_at))
        self.require_positive("embed_width")
        require(self.characters >= 0, "model.characters cannot be negative.")
        require(self.elmo_at, f"ELMo needs a place: {', '.join(PLACES)}.")
        for place in self.elmo_at:
            choose("place for ELMo", place, dict.fromkeys(PLACES))
        require(
            self.layers > 1 or "middle" not in self.elmo_at, "One layer has no middle for ELMo."
        )

    @property
    def spells(self) -> bool:
        return bool(self.elmo or self.characters)

    @property
    def fixed(self) -> tuple[str, ...]:
        return ("cove", "elmo", "unseen", *["embeddings"] * self.fixed_table)

    @property
    def products(self) -> float:
        """Roughly. A frozen model has no backward pass, which is two thirds of the work."""
        frozen = sum(part.products for part in (self.cove, self.elmo) if part)
        return 4 * self.width * (self.embed_width + self.layers * self.width) + frozen / 3


class Small(nn.Module):
    """What the four share. Each says what one of its layers is."""

    config: Any

    def layer(self, number: int, x: States, tokens: Tokens, noise: Noise) -> States:
        raise NotImplementedError

    def pooled(self, x: States, tokens: Tokens) -> States:
        return pooled_at_start(x, tokens, "max")

    def vectors(self, ids: Int[Array, "batch n"]) -> States:
        config, seen = self.config, self.config.vocab_size - self.config.unseen
        table = WordTable(config.replace(vocab_size=seen), config.fixed_table, name="embeddings")
        if not config.unseen:
            return table(ids)
        rest = WordTable(config.replace(vocab_size=config.unseen), True, name="unseen")
        both = table(jnp.minimum(ids, seen - 1)), rest(jnp.maximum(ids - seen, 0))
        return jnp.where(ids[..., None] < seen, *both)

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
        words = [self.vectors(ids)]
        if config.characters:
            spelling = CharacterCNN(((3, config.characters),), word_length=22, name="spelling")
            words.append(spelling(tokens, config.compute_dtype))
        if config.cove:
            cove = Translator(config.cove.replace(dtype=config.dtype), name="cove")
            known = jnp.where(ids < config.cove.vocab_size, ids, SPECIAL.index("<unk>"))
            words.append(jax.lax.stop_gradient(cove(known, tokens).states))
        if config.elmo:
            elmo = ELMo(config.elmo.replace(dtype=config.dtype), name="elmo")
            context = jax.lax.stop_gradient(elmo(ids, tokens).layers)

        def with_elmo(x: States, place: str) -> States:
            if not (config.elmo and place in config.elmo_at):
                return x
            mixed = context[-1] if config.elmo_top else LayerMix(name=f"{place}_mix")(context)
            return jnp.concatenate([x, mixed], -1)

        states, plain = (
            [with_elmo(jnp.concatenate(words, -1), "input")],
            tokens.replace(features={}),
        )
        for n in range(config.layers):
            x = with_elmo(states[-1], "middle") if n == 1 else states[-1]
            states.append(
                self.layer(n, noise.at(n).drop(x, config.dropout), plain, noise.at(-3 - n))
            )
        states[-1] = self.pooled(with_elmo(states[-1], "output"), tokens)
        return Output(states[-1], tuple(states), (), None, None)


class BagMLP(Small):
    """A classifier reads an MLP of the mean of the words. A tagger reads one of each word alone."""

    def layer(self, number: int, x: States, tokens: Tokens, noise: Noise) -> States:
        x = x if number else pooled_at_start(x, tokens, "mean")
        return jax.nn.relu(Dense(self.config.width, 0.0, name=f"layer_{number}")(x))

    def pooled(self, x: States, tokens: Tokens) -> States:
        own, joined = jnp.split(x, [self.config.width], -1)
        return jnp.concatenate([own, pooled_at_start(joined, tokens, "mean")], -1)


@dataclasses.dataclass(frozen=True)
class CNNConfig(SmallConfig):
    width: int = 100  # filters
    span: int = 3  # the words that each reads

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_positive("span")


class CNN(Small):
    def layer(self, number: int, x: States, tokens: Tokens, noise: Noise) -> States:
        first = -((self.config.span - 1) // 2)
        windows = neighbours(x, tokens.document, range(first, first + self.config.span))
        return jax.nn.relu(Dense(self.config.width, 0.0, name=f"layer_{number}")(windows))


@dataclasses.dataclass(frozen=True)
class BiRNNConfig(SmallConfig):
    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.width % 2 == 0, "model.width must be even: each direction has half.")


class BiRNN(Small):
    def layer(self, number: int, x: States, tokens: Tokens, noise: Noise) -> States:
        return BiLSTM(self.config.width // 2, self.config.remat, name=f"layer_{number}")(x, tokens)


@dataclasses.dataclass(frozen=True)
class SelfAttentionConfig(SmallConfig):
    layers: int = 2
    width: int = 128
    dropout: float = 0.1
    heads: int = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        self.block()
        require(self.width % 2 == 0, "Sinusoidal positions need an even model.width.")

    def block(self) -> TransformerConfig:
        """A Transformer of one layer, so that ELMo can join between two."""
        shared = {
            name: getattr(self, name) for name in ("width", "heads", "dropout", "dtype", "remat")
        }
        return TransformerConfig(**shared, layers=1, activation="relu", attention_dropout=0.0)


class SelfAttention(Small):
    def layer(self, number: int, x: States, tokens: Tokens, noise: Noise) -> States:
        config = self.config
        if number == 0 or x.shape[-1] != config.width:  # large enough to be heard over sinusoids
            x = Dense(config.width, 0.5, name=f"project_{number}")(x)
        x = x if number else x + sinusoids(tokens.index, config.width).astype(x.dtype)
        return Stack(config.block(), name=f"layer_{number}").run(x, tokens, noise).states


def _family(name: str, config: SmallConfig, backbone: type[Small], rate: float = 3e-3) -> Family:
    return Family(name, config, "start A end", "start A end B end", backbone, tuning_rate=rate)


SMALL = (
    _family("mlp", SmallConfig(), BagMLP),
    _family("cnn", CNNConfig(), CNN),
    _family("bilstm", BiRNNConfig(), BiRNN),
    _family("transformer", SelfAttentionConfig(), SelfAttention, 1e-3),
)
