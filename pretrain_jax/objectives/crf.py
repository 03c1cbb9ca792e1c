"""The loss of a linear-chain CRF."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int


def crf_loss(
    transitions: Float[Array, "tags+1 tags+1"],
    emissions: Float[Array, "n tags"],
    tags: Int[Array, " n"],
    present: Bool[Array, " n"],
) -> Float[Array, ""]:
    """Minus the log-probability of one sentence's tags. Its padding comes last."""
    edge = emissions.shape[1]
    before = jnp.concatenate([jnp.array([edge]), tags])
    steps = transitions[before[:-1], tags] + emissions[jnp.arange(len(tags)), tags]
    gold = jnp.where(present, steps, 0).sum() + transitions[before[present.sum()], edge]

    def advance(paths: Array, word: tuple[Array, Array]) -> tuple[Array, None]:
        emission, is_present = word
        longer = jax.nn.logsumexp(paths[:, None] + transitions[:edge, :edge], axis=0) + emission
        return jnp.where(is_present, longer, paths), None

    first = transitions[edge, :edge] + emissions[0]
    paths, _ = jax.lax.scan(advance, first, (emissions[1:], present[1:]))
    return jax.nn.logsumexp(paths + transitions[:edge, edge]) - gold
