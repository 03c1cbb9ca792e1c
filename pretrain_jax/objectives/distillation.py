"""How far a student's outputs lie from its teacher's. All is in float32, and blind to padding."""

import math
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pretrain_jax.attention import Tokens
from pretrain_jax.layers.basic import in_chunks
from pretrain_jax.layers.heads import Vocabulary
from pretrain_jax.objectives.losses import LOGITS_PER_DEVICE, Term
from pretrain_jax.sharding import batch_shards, platform

States = Float[Array, "batch n width"]
Maps = Float[Array, "batch heads n n"]


def soft_loss(
    student: Float[Array, "*batch classes"],
    teacher: Float[Array, "*batch classes"],
    temperature: float,
) -> Float[Array, "*batch"]:
    """KL(teacher || student) of softened logits. T^2 keeps its gradient's size as T grows."""
    log_q, log_p = (
        jax.nn.log_softmax(logits.astype(jnp.float32) / temperature)
        for logits in (student, teacher)
    )
    return temperature**2 * (jnp.exp(log_p) * (log_p - log_q)).sum(-1)


def vocabulary_soft_losses(
    student: tuple[States, Vocabulary], teacher: tuple[States, Vocabulary], temperature: float
) -> Float[Array, "batch n"]:
    """`soft_loss` of two output layers, a stretch of positions at a time."""
    (x, ours), (y, theirs) = student, teacher
    size = min(len(ours.table), len(theirs.table))  # a table may have rows that no token has
    rows = math.ceil(len(x) / batch_shards(jax.sharding.get_abstract_mesh()))
    align = 1 if platform() == "cpu" else 128

    def losses(x: States, y: States) -> Array:
        logits = ours.logits(x, align, exact=False), theirs.logits(y, align, exact=False)
        return soft_loss(logits[0][..., :size], logits[1][..., :size], temperature)

    chunks = math.ceil(2 * rows * x.shape[1] * size / LOGITS_PER_DEVICE)
    return in_chunks(losses, min(x.shape[1], chunks), x, y)


def squared_error(student: States, teacher: States, tokens: Tokens) -> Term:
    return Term.of(jnp.square(student - teacher).mean(-1), tokens.valid)


def cosine(student: States, teacher: States, tokens: Tokens) -> Term:
    sizes = jnp.square(student).sum(-1) * jnp.square(teacher).sum(-1)
    return Term.of(1 - (student * teacher).sum(-1) * jax.lax.rsqrt(sizes + 1e-12), tokens.valid)


def feature_map(student: States, teacher: States, tokens: Tokens) -> Term:
    """MobileBERT compares normalised states, and their means and variances apart."""
    return squared_error(jax.nn.standardize(student), jax.nn.standardize(teacher), tokens)


def mean_gap(student: States, teacher: States, tokens: Tokens) -> Term:
    return Term.of(jnp.square(student.mean(-1) - teacher.mean(-1)), tokens.valid)


def variance_gap(student: States, teacher: States, tokens: Tokens) -> Term:
    return Term.of(jnp.abs(student.var(-1) - teacher.var(-1)), tokens.valid)


def score_error(student: Maps, teacher: Maps, tokens: Tokens) -> Term:
    """Over the pairs within a text, so that it is the same however texts are packed."""
    is_pair = tokens.document[:, :, None] == tokens.document[:, None, :]
    return Term.of(jnp.square(student - teacher).mean(1), is_pair & tokens.valid[..., None])


def attention_divergence(student: Maps, teacher: Maps, tokens: Tokens) -> Term:
    """KL(teacher || student) for each head and query."""
    log_q, log_p = (jnp.log(jnp.maximum(weights, 1e-20)) for weights in (student, teacher))
    return Term.of((teacher * (log_p - log_q)).sum(-1).mean(1), tokens.valid)


class LayerLoss(NamedTuple):
    measure: Callable[[Array, Array, Tokens], Term]
    reads: str  # a field of the Transformer's `Output`
    at: str = "each"  # of the student's layers; or the "last", or the "embeddings"


LAYER_LOSSES = {
    "cosine": LayerLoss(cosine, "layers", "last"),
    "embedding": LayerLoss(squared_error, "layers", "embeddings"),
    "states": LayerLoss(squared_error, "layers"),
    "scores": LayerLoss(score_error, "scores"),
    "feature_map": LayerLoss(feature_map, "layers"),
    "mean": LayerLoss(mean_gap, "layers"),
    "variance": LayerLoss(variance_gap, "layers"),
    "attention": LayerLoss(attention_divergence, "attention"),
}
