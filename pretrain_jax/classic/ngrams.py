"""N-gram language models with add-delta smoothing."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float, Int
from scipy import sparse

from pretrain_jax.data.word_stream import UNKNOWN

Ids = Int[np.ndarray, " n"]  # whole lines, as in a `WordStream`


@dataclasses.dataclass(frozen=True)
class NGrams:
    """P(word | history) = (count(history, word) + delta) / (count(history) + delta * outcomes).

    The outcomes are the vocabulary's words, an unknown word, and the end of the line.
    `levels[k]` counts (k + 1)-grams, as [k-grams, outcomes]: its nth cell is row n of the next.
    """

    levels: Sequence[sparse.csr_array]
    delta: float = 1.0

    @classmethod
    def count(cls, ids: Ids, words: int, order: int) -> "NGrams":
        levels, outcomes = [], words + 2
        rows, size = np.zeros(len(ids), np.int64), 1
        for column in _columns(ids, words, order):
            cells, rows, counts = np.unique(
                rows * outcomes + column, return_inverse=True, return_counts=True
            )
            levels.append(sparse.csr_array((counts, divmod(cells, outcomes)), (size, outcomes)))
            size = len(cells)
        return cls(levels)

    @property
    def outcomes(self) -> int:
        return self.levels[0].shape[1]

    @functools.cached_property
    def _cells(self) -> list[np.ndarray]:
        places = (level.tocoo().coords for level in self.levels)
        return [rows.astype(np.int64) * self.outcomes + columns for rows, columns in places]

    @functools.cached_property
    def _totals(self) -> np.ndarray:
        return np.append(self.levels[-1].sum(1), 0)

    def _find(self, ids: Ids) -> tuple[Ids, Ids]:
        """The row of each id's history and the cell of its n-gram, or -1 for what was not seen."""
        rows = found = np.zeros(len(ids), np.int64)
        columns = _columns(ids, self.outcomes - 2, len(self.levels))
        for cells, column in zip(self._cells, columns, strict=True):
            rows, wanted = found, found * self.outcomes + column
            found = cells.searchsorted(wanted).clip(max=len(cells) - 1)
            found[cells[found] != wanted] = -1
        return rows, found

    def _counts(self, ids: Ids) -> tuple[np.ndarray, np.ndarray]:
        rows, cells = self._find(ids)
        return np.where(cells < 0, 0, self.levels[-1].data[cells]), self._totals[rows]

    def _smoothed(self, counts: np.ndarray, totals: np.ndarray, delta: float) -> np.ndarray:
        return (counts + delta) / (totals + delta * self.outcomes)

    def log_probabilities(self, ids: Ids) -> Float[np.ndarray, " n"]:
        """Of each word and each line's end, in nats."""
        return np.log(self._smoothed(*self._counts(ids), self.delta))

    def following(self, ids: Ids) -> Float[np.ndarray, " outcomes"]:
        """The probabilities of what may stand in place of the last id."""
        row = self._find(ids)[0][-1]
        counts = self.levels[-1][[row]].toarray()[0] if row >= 0 else np.zeros(self.outcomes)
        return self._smoothed(counts, counts.sum(), self.delta)

    def tuned(self, held_out: Ids) -> "NGrams":
        """With the delta that gives this text its lowest perplexity."""
        from scipy.optimize import minimize_scalar

        counts, totals = self._counts(held_out)
        best = minimize_scalar(
            lambda log: -np.log(self._smoothed(counts, totals, math.exp(log))).mean(),
            bounds=(-20, 5),
        )
        return dataclasses.replace(self, delta=math.exp(best.x))


def _columns(ids: Ids, words: int, order: int) -> Iterator[Ids]:
    """Each id's n-gram, the oldest word first. In a history, ends stand for the line's start."""
    unknown, end = words, words + 1
    ids = np.where(ids >= 0, ids, np.where(ids == UNKNOWN, unknown, end))
    places = np.arange(len(ids))
    starts = np.maximum.accumulate(np.where(np.roll(ids, 1) == end, places, 0))
    for back in reversed(range(order)):
        yield np.where(places - back >= starts, np.roll(ids, back), end)
