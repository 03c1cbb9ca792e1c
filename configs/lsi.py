"""Latent semantic indexing: vectors of words and texts by the SVD of a word-document matrix.

    python -m pretrain_jax pretrain --config lsi --data corpus/ --workdir runs/lsi

A document is a record, a Wikipedia article, or a line of plain text.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.recipes.word_runs import word_config

SIZES = {"tiny": 100, "large": 300}


def get_config(size: str = "tiny") -> ConfigDict:
    config = word_config("lsi", min_count=2, width=choose("size", size, SIZES))
    config.weighting = "tfidf"  # or "counts"
    config.power = 0.0  # of U S V, the vectors are U times S to this power
    return config
