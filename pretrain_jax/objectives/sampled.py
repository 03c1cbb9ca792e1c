"""The sampled softmax (Jean et al., 2015), for a vocabulary whose ids go by falling frequency."""

import math

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, Key

from pretrain_jax.layers.heads import Vocabulary


def draw_negatives(key: Key[Array, ""], count: int, vocab_size: int) -> Int[Array, " count"]:
    """By Zipf's law: id n has the chance log((n + 2) / (n + 1)) / log(vocab_size + 1)."""
    ranks = jnp.exp(jax.random.uniform(key, (count,)) * math.log(vocab_size + 1))
    return jnp.minimum(ranks.astype(jnp.int32) - 1, vocab_size - 1)


def sampled_losses(
    vocabulary: Vocabulary,
    features: Float[Array, "*batch width"],
    targets: Int[Array, "*batch"],
    negatives: Int[Array, " count"],
) -> Float[Array, "*batch"]:
    """Cross-entropy under an unbiased estimate of the softmax's denominator.

    The target counts once, and each other word that was drawn by the inverse of its chance.
    """
    table, bias = vocabulary[:2]
    expected = len(negatives) * jnp.log1p(1 / (negatives + 1)) / math.log(len(table) + 1)
    drawn = Vocabulary(table[negatives], bias[negatives] - jnp.log(expected))
    others = jnp.where(negatives == targets[..., None], -1e30, drawn.logits(features, exact=False))
    own = (features * table[targets]).sum(-1) + bias[targets]
    return jnp.logaddexp(own, jax.nn.logsumexp(others, -1)) - own
