"""Windows and pooling within documents, and words from their spelling."""

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pretrain_jax.attention import Tokens
from pretrain_jax.errors import require
from pretrain_jax.layers.basic import ACTIVATIONS, Dense, normal, parameter
from pretrain_jax.text import characters


def pooled_at_start(x: Float[Array, "batch n width"], tokens: Tokens, kind: str) -> Array:
    """Each document's first token takes the "max" or the "mean" of all its tokens."""
    reduce = jax.ops.segment_max if kind == "max" else jax.ops.segment_sum

    def pool(row: Array, starts: Array) -> Array:
        return reduce(row, starts, len(row), indices_are_sorted=True)

    starts = jnp.arange(x.shape[1]) - tokens.index
    pooled = jax.vmap(pool)(x.astype(jnp.float32), starts)
    if kind == "mean":
        pooled /= jnp.maximum(jax.vmap(pool)(jnp.ones(starts.shape), starts), 1)[..., None]
    return jnp.where(tokens.index[..., None] == 0, pooled.astype(x.dtype), x)


class Highway(nn.Module):
    """A gate chooses between a transform and the input, and starts nearly shut."""

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        width = x.shape[-1]
        shut = parameter(self, "gate_bias", jax.nn.initializers.constant(-2), {"outputs": width})
        gate = Dense(width, 0.0, use_bias=False, name="gate")(x) + shut.astype(x.dtype)
        return x + jax.nn.sigmoid(gate) * (jax.nn.relu(Dense(width, 0.0, name="transform")(x)) - x)


class CharacterCNN(nn.Module):
    """A vector for each word: the strongest response of each filter to its bytes."""

    filters: tuple[tuple[int, int], ...]  # each one's span, and its number of channels
    embed_width: int = 16
    word_length: int = 50  # with a mark at each end; a longer word is cut
    activation: str = "relu"

    @nn.compact
    def __call__(self, tokens: Tokens, dtype: jnp.dtype) -> Float[Array, "batch n channels"]:
        require(
            "spelling" in tokens.features or self.is_initializing(),
            "This model reads how words are spelt. Pass its inputs through `Speller.inputs`.",
        )
        blank = jnp.zeros((*tokens.slot.shape, characters.LONGEST), int)
        ids = _marked(tokens.features.get("spelling", blank), self.word_length)
        shape = {"rows": characters.KINDS, "features": self.embed_width}
        x = parameter(self, "characters", normal(0.6), shape).astype(dtype)[ids]
        responses = []
        for number, (span, channels) in enumerate(self.filters):
            places = self.word_length - span + 1
            windows = jnp.concatenate([x[:, :, n : n + places] for n in range(span)], -1)
            weights = Dense(channels, 0.0, use_bias=False, name=f"filter_{number}")
            bias = parameter(
                self, f"bias_{number}", jax.nn.initializers.zeros, {"outputs": channels}
            )
            responses.append(weights(windows).max(2) + bias.astype(dtype))
        return ACTIVATIONS[self.activation](jnp.concatenate(responses, -1))


def _marked(spelling: Int[Array, "*batch longest"], length: int) -> Int[Array, "*batch length"]:
    kept = spelling[..., : length - 2].astype(jnp.int32)
    size = (kept != characters.PAD).sum(-1, keepdims=True)
    ids = jnp.pad(kept, [(0, 0)] * (kept.ndim - 1) + [(1, 1)], constant_values=characters.PAD)
    place = jnp.arange(length)
    ids = jnp.where(place == size + 1, characters.WORD_END, ids)
    return jnp.where(place == 0, characters.WORD_START, ids)
