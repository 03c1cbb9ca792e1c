"""Loss terms, and cross-entropy over a vocabulary."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from flax import struct
from jaxtyping import Array, Float, Int

from pretrain_jax.sharding import batch_shards

LOGITS_PER_DEVICE = 2**28


@struct.dataclass
class Term:
    """A mean, kept as a sum and a weight so that parts of a batch add up exactly.

    The loss is the sum of `scale * total / weight`. A term of scale 0 is only reported.
    """

    total: Float[Array, ""]
    weight: Float[Array, ""]
    scale: float = struct.field(pytree_node=False, default=1.0)

    @classmethod
    def of(cls, values: Array, weights: Array, scale: float = 1.0) -> "Term":
        weights = weights.astype(jnp.float32)
        return cls(jnp.where(weights > 0, values * weights, 0).sum(), weights.sum(), scale)


def cross_entropy(
    logits: Float[Array, "*batch classes"], targets: Int[Array, "*batch"]
) -> Float[Array, "*batch"]:
    """In float32, whatever the logits are."""
    logits = logits.astype(jnp.float32)
    # A comparison fuses with the softmax and shards; a gather's gradient would be a scatter.
    is_target = jnp.arange(logits.shape[-1]) == targets[..., None]
    return jax.nn.logsumexp(logits, -1) - jnp.where(is_target, logits, 0).sum(-1)


def vocabulary_losses(
    score: Callable[[Float[Array, "batch n width"]], Float[Array, "batch n vocab"]],
    states: Float[Array, "batch n width"],
    targets: Int[Array, "batch n"],
    vocab_size: int,
) -> Float[Array, "batch n"]:
    """Each target's cross-entropy, a stretch of positions at a time if the logits are too many."""
    batch, length = targets.shape
    rows = math.ceil(batch / batch_shards(jax.sharding.get_abstract_mesh()))
    chunks = min(length, math.ceil(rows * length * vocab_size / LOGITS_PER_DEVICE))
    if chunks <= 1:
        return cross_entropy(score(states), targets)

    def split(x: Array) -> Array:
        x = jnp.pad(x, [(0, 0), (0, -length % chunks)] + [(0, 0)] * (x.ndim - 2))
        return x.reshape(batch, chunks, -1, *x.shape[2:]).swapaxes(0, 1)

    one = jax.checkpoint(lambda chunk: cross_entropy(score(chunk[0]), chunk[1]))
    losses = jax.lax.map(one, (split(states), split(targets)))
    return losses.swapaxes(0, 1).reshape(batch, -1)[:, :length]
