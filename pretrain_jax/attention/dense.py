"""The reference route: every score, in plain XLA."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float


def weights(
    q: Float[Array, "batch q heads size"],
    k: Float[Array, "batch k heads size"],
    visible: Bool[Array, "#batch #heads q k"],
    bias: Float[Array, "batch heads q k"] | None,
    scale: float,
) -> Float[Array, "batch heads q k"]:
    """The softmax, in float32 whatever the inputs are."""
    scores = jnp.einsum("bqhd,bkhd->bhqk", q, k, preferred_element_type=jnp.float32) * scale
    if bias is not None:
        scores += bias
    return jax.nn.softmax(jnp.where(visible, scores, -1e30))


def mix(
    weights: Float[Array, "batch heads q k"], v: Float[Array, "batch k heads size"]
) -> Float[Array, "batch q heads size"]:
    return jnp.einsum("bhqk,bkhd->bqhd", weights.astype(v.dtype), v)
