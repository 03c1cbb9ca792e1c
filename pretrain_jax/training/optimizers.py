"""The papers' optimizers and learning-rate schedules."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, PyTree

from pretrain_jax import sharding
from pretrain_jax.errors import choose, require

_DECAYS = {
    "linear": lambda progress, xp: 1 - progress,
    "cosine": lambda progress, xp: (1 + xp.cos(xp.pi * progress)) / 2,
    "constant": lambda progress, xp: 1,
}


@dataclasses.dataclass(frozen=True)
class OptimizerConfig:
    learning_rate: float = 1e-4
    warmup: float = 0.01  # a share of the steps, so that the schedule follows `steps`
    decay: str = "linear"
    decay_from_start: bool = False  # BERT's decay runs during the warm-up too
    final_rate: float = 0.0  # a share of `learning_rate`
    b1: float = 0.9
    b2: float = 0.999
    epsilon: float = 1e-8
    bias_correction: bool = True  # BERT's Adam had none
    weight_decay: float = 0.01
    clip: float = 1.0  # the gradient's largest norm; 0 for no limit

    def __post_init__(self) -> None:
        choose("optimizer.decay", self.decay, _DECAYS)
        require(0 <= self.warmup <= 1, "optimizer.warmup is a share of the steps, such as 0.01.")
        require(0 <= self.b1 < 1 and 0 <= self.b2 < 1, "optimizer.b1 and b2 must lie in [0, 1).")
        for name in ("learning_rate", "final_rate", "epsilon", "weight_decay", "clip"):
            require(getattr(self, name) >= 0, f"optimizer.{name} cannot be negative.")


def make_schedule(config: OptimizerConfig, steps: int) -> optax.Schedule:
    """The rate of each update, counting from 0."""
    warmup = round(config.warmup * steps)
    start = 0 if config.decay_from_start else warmup

    def rate(update: Array) -> Array:
        xp = np if isinstance(update, int) else jnp  # the log must not queue work on the device
        progress = xp.clip((update - start) / max(steps - start, 1), 0, 1)
        share = config.final_rate + (1 - config.final_rate) * _DECAYS[config.decay](progress, xp)
        return config.learning_rate * xp.where(update < warmup, update / max(warmup, 1), share)

    return rate  # type: ignore[return-value]


def decays(shapes: PyTree) -> PyTree[bool]:
    """Matrices decay; biases and scales do not. The axes tell which is which, not the names."""

    def is_matrix(leaf: PyTree) -> bool:
        return sum(name not in (None, "layers") for name in leaf.names) >= 2

    return jax.tree.map(is_matrix, shapes, is_leaf=sharding.is_named)


def make_optimizer(
    config: OptimizerConfig, steps: int, shapes: PyTree, rates: PyTree[float] | None = None
) -> optax.GradientTransformation:
    """AdamW for parameters whose logical axes are in `shapes`, each at its multiple of the rate."""
    b1, b2, epsilon = config.b1, config.b2, config.epsilon
    adam = optax.scale_by_adam if config.bias_correction else _uncorrected_adam
    return optax.chain(
        optax.clip_by_global_norm(config.clip) if config.clip else optax.identity(),
        adam(b1, b2, epsilon),
        optax.add_decayed_weights(config.weight_decay, decays(shapes)),
        optax.scale_by_learning_rate(make_schedule(config, steps)),
        *([optax.stateless(lambda u, _: jax.tree.map(jnp.multiply, u, rates))] if rates else []),
    )


def _uncorrected_adam(b1: float, b2: float, epsilon: float) -> optax.GradientTransformation:
    def update(gradients: PyTree, state: PyTree, params: PyTree = None) -> tuple[PyTree, PyTree]:
        mu = optax.tree.update_moment(gradients, state.mu, b1, 1)
        nu = optax.tree.update_moment(gradients, state.nu, b2, 2)
        updates = jax.tree.map(lambda m, v: m / (jnp.sqrt(v) + epsilon), mu, nu)
        return updates, optax.ScaleByAdamState(state.count + 1, mu, nu)

    return optax.GradientTransformation(optax.scale_by_adam().init, update)
