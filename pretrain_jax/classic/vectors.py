"""What static word vectors answer: neighbours, analogies, and maps between two languages."""

import collections
import dataclasses
import difflib
import functools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from pretrain_jax.data.vectors import Matrix
from pretrain_jax.errors import UserError, require

_SCORES = 1 << 24  # that are held at a time
Ranking = list[tuple[str, float]]  # words and their cosines, the nearest first


def unit(vectors: Float[np.ndarray, "*rows width"]) -> Float[np.ndarray, "*rows width"]:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)


@dataclasses.dataclass(frozen=True, eq=False)
class Vectors:
    """It unpacks as `words, matrix`. The most frequent words come first."""

    words: list[str]
    matrix: Matrix

    def __iter__(self) -> Iterator[Any]:
        return iter((self.words, self.matrix))

    def __contains__(self, word: str) -> bool:
        return word.upper() in self._spellings

    def __getitem__(self, word: str) -> Float[np.ndarray, " width"]:
        return self.matrix[self.row(word)]

    @functools.cached_property
    def units(self) -> Matrix:
        return unit(self.matrix)

    @functools.cached_property
    def _spellings(self) -> dict[str, list[int]]:
        """The rows of the words that differ only in letter case."""
        rows = collections.defaultdict(list)
        for row, word in enumerate(self.words):
            rows[word.upper()].append(row)
        return dict(rows)

    def rows(self, word: str) -> list[int]:
        """Those of the word in any letter case. An unknown word is an error that names it."""
        if word not in self:
            close = difflib.get_close_matches(word, self.words[:50_000], n=1, cutoff=0.8)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise UserError(f"{word!r} is not among the model's {len(self.words):,} words.{hint}")
        return self._spellings[word.upper()]

    def row(self, word: str) -> int:
        """That of the word as written, or else of its most frequent spelling."""
        rows = self.rows(word)
        return next((row for row in rows if self.words[row] == word), rows[0])

    def nearest(
        self, queries: Float[np.ndarray, "n width"], top: int, banned: Sequence[Iterable[str]] = ()
    ) -> Iterator[Ranking]:
        """By cosine. Each query's `banned` words are left out, in any letter case."""
        require(top >= 1, "--top must be at least 1.")
        require(
            queries.shape[1] == self.matrix.shape[1],
            f"Vectors of {queries.shape[1]} numbers cannot be compared with those of "
            f"{self.matrix.shape[1]}. Map one set onto the other with `export --align-to`.",
        )
        size, top = max(1, _SCORES // len(self.words)), min(top, len(self.words))
        for start in range(0, len(queries), size):
            for number, scores in enumerate(unit(queries[start : start + size]) @ self.units.T):
                for word in banned[start + number] if banned else ():
                    scores[self.rows(word)] = -np.inf
                best = np.argpartition(scores, -top)[-top:] if top > 1 else [scores.argmax()]
                ranked = sorted((-float(scores[n]), n) for n in best if scores[n] > -np.inf)
                yield [(self.words[n], -score) for score, n in ranked]

    def neighbors(
        self, words: Sequence[str], top: int = 10, among: "Vectors | None" = None
    ) -> Iterator[Ranking]:
        """For each word, the nearest others; or its nearest `among` another language's."""
        queries = self.matrix[[self.row(word) for word in words]]
        if among is not None:
            return among.nearest(queries, top)
        return self.nearest(queries, top, [[word] for word in words])

    def analogies(self, questions: Sequence[Sequence[str]], top: int = 10) -> Iterator[Ranking]:
        """For each (a, b, c): a is to b as c is to what? None of the three is ever the answer."""
        rows = np.array([list(map(self.row, question)) for question in questions], int)
        return self.answers(rows.reshape(-1, 3), top)

    def answers(self, rows: Int[np.ndarray, "n 3"], top: int) -> Iterator[Ranking]:
        a, b, c = self.units[rows.T]
        return self.nearest(b - a + c, top, [[self.words[row] for row in three] for three in rows])


def linear_map(
    source: Vectors, target: Vectors, pairs: Iterable[Sequence[str]], orthogonal: bool = True
) -> tuple[Float[np.ndarray, "source_width target_width"], int]:
    """The W for which `source[a] @ W` best fits `target[b]`, and how many pairs were known.

    An orthogonal map keeps the source's own cosines. Otherwise it is plain least squares.
    """
    known = [(source.row(a), target.row(b)) for a, b in pairs if a in source and b in target]
    width = min(source.matrix.shape[1], target.matrix.shape[1])
    require(
        len(known) >= width,
        f"The two models know {len(known)} pair(s) of the dictionary, and a map needs {width} or "
        "more. Each line should hold a word of --model, then its translation.",
    )
    x, y = (
        vectors.units[rows]
        for vectors, rows in zip((source, target), np.transpose(known), strict=True)
    )
    if not orthogonal:
        return np.linalg.lstsq(x, y)[0], len(known)
    u, _, v = np.linalg.svd(x.T @ y, full_matrices=False)
    return u @ v, len(known)
