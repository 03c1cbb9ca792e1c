"""Gets a recipe's rows to the devices, for training and for held-out evaluation."""

import math
from collections.abc import Callable

import numpy as np
from jax.sharding import Mesh

from pretrain_jax import runtime, sharding
from pretrain_jax.data.rows import Rows, prefetch
from pretrain_jax.errors import require
from pretrain_jax.models import Params
from pretrain_jax.recipes.recipe import Recipe
from pretrain_jax.training.step import Batch, add_terms, summarise


def batches(rows: Rows, mesh: Mesh, size: int, limit: float = math.inf) -> Callable[[int], Batch]:
    """Batch n holds the examples from n * size. Each host makes only its own devices' rows."""
    mine = np.array(sharding.local_rows(mesh, size))

    def make(number: int) -> Batch:
        examples = number * size + mine
        local = rows.batch(examples.tolist())
        for array in local.values():
            array[examples >= limit] = 0  # filler, so that all hosts take the same steps
        return sharding.to_devices(mesh, local, size)

    return make


def evaluator(
    recipe: Recipe, rows: Rows, mesh: Mesh, size: int, examples: int
) -> Callable[[Params], dict[str, float]]:
    """Scores the same `examples` rows, corrupted the same way, every time."""
    make, evaluate = (
        batches(rows, mesh, size, examples),
        runtime.jit(recipe.objective.evaluate, mesh),
    )

    def score(params: Params) -> dict[str, float]:
        parts = [evaluate(params, batch) for batch in prefetch(make, 0, -(-examples // size))]
        metrics = summarise(add_terms(parts))
        require(recipe.main_term in metrics, "The text is too short to score.")
        return metrics | {"perplexity": math.exp(min(metrics[recipe.main_term], 700))}

    return score
