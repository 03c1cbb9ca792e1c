"""A bag of words: each text as a sparse vector of counts, or of TF-IDF weights.

    python -m pretrain_jax pretrain --config bag:tfidf --data corpus/ --workdir runs/bag

A document is a record, a Wikipedia article, or a line of plain text.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.recipes.word_runs import word_config

SIZES = dict.fromkeys(["counts", "tfidf"])


def get_config(size: str = "counts") -> ConfigDict:
    choose("size", size, SIZES)
    return word_config("bag", min_count=1, weighting=size)
