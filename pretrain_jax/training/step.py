"""The one train step."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Key, PyTree

from pretrain_jax.models import Params
from pretrain_jax.objectives.losses import Term
from pretrain_jax.sharding import constrain

Batch = dict[str, PyTree[Array]]  # every array has a row per example; a row of zeros weighs nothing
Terms = dict[str, Term]


@dataclasses.dataclass(frozen=True)
class Objective:
    """What a recipe or a task gives the step. `loss` gets dropout keys, or None to evaluate."""

    loss: Callable[[Params, Batch, Key[Array, " batch"] | None], Terms]
    corrupt: Callable[[Batch], Batch] = lambda batch: batch

    def evaluate(self, params: Params, batch: Batch) -> Terms:
        return self.loss(params, self.corrupt(batch), None)


class State(NamedTuple):
    params: Params
    optimizer: optax.OptState


def gradients(
    objective: Objective, params: Params, batch: Batch, keys: Key[Array, " batch"], parts: int = 1
) -> tuple[Params, Terms]:
    """The gradient of the whole batch's loss, computed in `parts` micro-batches."""

    def of_part(part: PyTree, whole: Terms | None) -> tuple[Params, Terms]:
        def loss(params: Params) -> tuple[Array, Terms]:
            terms = objective.loss(params, *part)
            means = (
                term.scale * term.total / jnp.maximum((whole or terms)[name].weight, 1e-9)
                for name, term in terms.items()
                if term.scale
            )
            return sum(means, jnp.zeros(())), terms

        return jax.grad(loss, has_aux=True)(params)

    inputs = objective.corrupt(batch), keys
    if parts == 1:
        return of_part(inputs, None)

    # Every part takes rows from every device, so nothing moves.
    inputs = jax.tree.map(
        lambda x: constrain(x.reshape(-1, parts, *x.shape[1:]).swapaxes(0, 1), None, "batch"),
        inputs,
    )
    # Each term needs its own weight in the whole batch before the first gradient. Only the weights
    # of this pass are used, so the compiler drops the model from it.
    whole = _add_up(jax.lax.map(lambda part: objective.loss(params, *part), inputs))

    def accumulate(total: Params, part: PyTree) -> tuple[Params, Terms]:
        gradient, terms = of_part(part, whole)
        return optax.tree.add(total, gradient), terms

    total, terms = jax.lax.scan(accumulate, optax.tree.zeros_like(params), inputs)
    return total, _add_up(terms)


def _add_up(terms: Terms) -> Terms:
    return jax.tree.map(jnp.sum, terms)


def train_step(
    state: State,
    batch: Batch,
    seed: Array,
    step: Array,
    *,
    objective: Objective,
    optimizer: optax.GradientTransformation,
    accumulate: int,
) -> tuple[State, tuple[Terms, Array]]:
    """One update. Returns the new state, the loss's terms and the gradient's norm."""
    rows = len(jax.tree.leaves(batch)[0])
    keys = jax.random.split(jax.random.fold_in(jax.random.key(seed), step), rows)
    gradient, terms = gradients(objective, state.params, batch, keys, accumulate)
    updates, optimizer_state = optimizer.update(gradient, state.optimizer, state.params)
    state = State(optax.apply_updates(state.params, updates), optimizer_state)
    return state, (terms, optax.tree.norm(gradient))


def add_terms(parts: Sequence[Terms]) -> Terms:
    """On the host, and so in double precision."""
    return jax.tree.map(lambda *values: math.fsum(values), *jax.device_get(parts))


def summarise(terms: Terms) -> dict[str, float]:
    """The mean of each term that has any weight, and `loss`, their scaled sum."""
    means = {name: float(t.total) / float(t.weight) for name, t in terms.items() if t.weight}
    return {
        "loss": sum(terms[n].scale * mean for n, mean in means.items() if terms[n].scale),
        **means,
    }
