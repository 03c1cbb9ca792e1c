"""The usual tests of word vectors, each with its coverage.

As in gensim and word2vec, letter case is ignored: a word is its most frequent spelling.
"""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pretrain_jax.classic.vectors import Vectors
from pretrain_jax.errors import require
from pretrain_jax.metrics.labels import regression


def _coverage(scored: int, given: int, vectors: Vectors, least: int = 1) -> dict[str, Any]:
    require(
        scored >= least,
        f"The model knows all words of only {scored} of the {given} example(s), so there is no "
        "score. Are both in the same language and encoding?",
    )
    sizes = {"examples": scored, "skipped": given - scored, "coverage": scored / given}
    return sizes | {"vocabulary": len(vectors.words)}


def similarity(vectors: Vectors, pairs: Sequence[tuple[str, str, float]]) -> dict[str, Any]:
    """How the cosines correlate with people's ratings."""
    known = [pair for pair in pairs if pair[0] in vectors and pair[1] in vectors]
    coverage = _coverage(len(known), len(pairs), vectors, least=2)
    a, b = vectors.units[np.transpose([[vectors.rows(w)[0] for w in pair[:2]] for pair in known])]
    scores = regression([rating for *_, rating in known], (a * b).sum(1).tolist())
    return coverage | {name: scores[name] for name in ("spearman", "pearson")}


def analogy(vectors: Vectors, sections: Mapping[str, Sequence[Sequence[str]]]) -> dict[str, Any]:
    """The share of questions (a, b, c, d) for which d is nearest to b - a + c."""
    every = [(name, words) for name, questions in sections.items() for words in questions]
    known = [(name, words) for name, words in every if all(word in vectors for word in words)]
    coverage = _coverage(len(known), len(every), vectors)
    rows = np.array([[vectors.rows(word)[0] for word in words[:3]] for _, words in known])
    right = collections.defaultdict(list)
    for (name, words), found in zip(known, vectors.answers(rows, top=1), strict=True):
        right[name].append(bool(found) and found[0][0].upper() == words[3].upper())
    by_section = {
        name: {"examples": len(marks), "accuracy": sum(marks) / len(marks)}
        for name, marks in right.items()
        if name
    }
    accuracy = sum(map(sum, right.values())) / len(known)
    return coverage | {"accuracy": accuracy} | ({"sections": by_section} if by_section else {})


def translation(source: Vectors, target: Vectors, pairs: Sequence[Sequence[str]]) -> dict[str, Any]:
    """The share of words that have one of their translations nearest, or among the nearest five."""
    wanted = collections.defaultdict(set)
    for word, other in pairs:
        if word in source and other in target:
            wanted[word].add(other.upper())
    coverage = _coverage(len(wanted), len({word for word, _ in pairs}), target)
    rankings = zip(wanted.values(), source.neighbors(list(wanted), 5, target), strict=True)
    hits = np.array([[word.upper() in right for word, _ in found] for right, found in rankings])
    return coverage | {"accuracy": float(hits[:, 0].mean()), "top_5": float(hits.any(1).mean())}
