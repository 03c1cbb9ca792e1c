"""Scores for labels, numbers and rankings."""

import warnings
from collections.abc import Sequence

import numpy as np

_POSITIVE = ("1", "true", "yes", "positive", "pos")


def classification(
    gold: Sequence[int], found: Sequence[int], names: Sequence[str]
) -> dict[str, float]:
    """F1 is the macro mean, or of two classes the positive one's, if its name says so."""
    from sklearn import metrics

    positive = [n for n, name in enumerate(names) if name.lower() in _POSITIVE and len(names) == 2]
    with warnings.catch_warnings(action="ignore"):  # about classes that never occur
        precision, recall, f1, _ = metrics.precision_recall_fscore_support(
            gold, found, labels=positive or None, average="macro", zero_division=0
        )
        matthews = metrics.matthews_corrcoef(gold, found)
    scores = {"accuracy": metrics.accuracy_score(gold, found), "precision": precision}
    scores |= {"recall": recall, "f1": f1, "matthews": matthews}
    return {name: float(value) for name, value in scores.items()}


def regression(gold: Sequence[float], found: Sequence[float]) -> dict[str, float]:
    """A correlation with a constant is 0."""
    from scipy import stats

    varies = np.ptp(gold) > 0 and np.ptp(found) > 0
    return {
        "pearson": float(stats.pearsonr(gold, found).statistic) if varies else 0.0,
        "spearman": float(stats.spearmanr(gold, found).statistic) if varies else 0.0,
        "mse": float(np.mean(np.square(np.subtract(gold, found)))),
    }


def reciprocal_rank(relevance: Sequence[float], scores: Sequence[float]) -> float:
    """Of the first most relevant candidate. Ties count against it, so file order cannot help."""
    is_relevant, values = np.equal(relevance, max(relevance)), np.asarray(scores)
    if max(relevance) <= 0:
        return 0.0
    return 1 / (1 + int((values[~is_relevant] >= values[is_relevant].max()).sum()))
