"""GloVe (Pennington et al., 2014): weighted least squares on the logarithms of counts."""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy import sparse

from pretrain_jax.classic.sparse import Table, Update, fetch, move

_LINE = 16  # cells that are read together


class Cells(NamedTuple):
    rows: Int[Array, "*cells"]
    columns: Int[Array, "*cells"]
    logs: Float[Array, "*cells"]
    weights: Float[Array, "*cells"]


def with_sums(table: Float[np.ndarray, "words width+1"]) -> Float[np.ndarray, "words width+2"]:
    """A word's row holds its vector, its bias, and AdaGrad's sum for them both."""
    return np.hstack([table, np.ones_like(table[:, :1])])


def glove(input: Table, output: Table, cells: Cells, rate: Array) -> Update:
    """One update of AdaGrad on half the weighted squares."""
    x, y = fetch(input, cells.rows), fetch(output, cells.columns)
    column = np.arange(x.shape[1]) - x.shape[1] + 2  # below 0 in the vector, and 0 at the bias
    errors = jnp.where(column < 0, x * y, (column == 0) * (x + y)).sum(1) - cells.logs
    slopes = (cells.weights * errors)[:, None]

    def step(table: Table, ids: Array, own: Array, other: Array) -> Table:
        by = -slopes * jax.lax.rsqrt(own[:, -1:]) * jnp.where(column < 0, other, 1)
        # As in the authors' code, what is summed is the square of the gradient times the rate.
        return move(table, ids, jnp.where(column <= 0, by, rate * slopes**2), cells.weights, rate)

    tables = step(input, cells.rows, x, y), step(output, cells.columns, y, x)
    return Update(*tables, cells.weights @ errors**2 / 2, cells.weights.sum(), slopes * y[:, :-2])


@dataclasses.dataclass
class Sampler:
    """An epoch goes through the cells that are not zero; a step takes some from all over.

    Most cells weigh next to nothing. One below `least_weight` is visited with a chance in
    proportion to its weight, and then weighs that much, which leaves the expected loss as it is.
    """

    counts: sparse.csr_array
    seed: int
    batch_size: int  # cells that a step looks at
    update_size: int
    x_max: float
    alpha: float
    least_weight: float

    def __post_init__(self) -> None:
        self.steps_per_epoch = math.ceil(self.counts.nnz / max(self.batch_size, _LINE))
        # A word has a cell with at most every other, so a small vocabulary needs small updates.
        self.size = min(self.update_size, 4 * self.counts.shape[0])

    def __call__(self, step: int) -> tuple[Cells, np.int32]:
        """The cells of each update, and how many of the updates are not filler."""
        counts, steps = self.counts, self.steps_per_epoch
        rng = np.random.default_rng([self.seed, step])
        every = (np.arange(0, counts.nnz, steps * _LINE)[:, None] + np.arange(_LINE)).ravel()
        places = every + step % steps * _LINE
        places = places[: places.searchsorted(counts.nnz)]
        values = counts.data[places]
        weights = np.minimum(1, values / np.float32(self.x_max)) ** np.float32(self.alpha)
        kept = np.flatnonzero(rng.random(len(places), np.float32) * self.least_weight < weights)
        rows = counts.indptr.searchsorted(places[kept].astype(counts.indptr.dtype), "right") - 1
        found = (
            rows.astype(np.int32),
            counts.indices[places[kept]].astype(np.int32),
            np.log(values[kept]),
            np.maximum(weights[kept], self.least_weight),
        )
        order, updates = rng.permutation(len(kept)), math.ceil(len(every) / self.size)
        spare = updates * self.size - len(kept)
        cells = Cells(*(np.pad(x[order], (0, spare)).reshape(updates, -1) for x in found))  # type: ignore[arg-type]
        return cells, np.int32(math.ceil(len(kept) / self.size))
