"""Latent semantic analysis: word vectors by the SVD of a weighted co-occurrence matrix.

python -m pretrain_jax pretrain --config lsa --data corpus/ --workdir runs/lsa
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.recipes.word_runs import word_config

SIZES = {"tiny": 100, "large": 300}


def get_config(size: str = "tiny") -> ConfigDict:
    config = word_config("lsa", width=choose("size", size, SIZES), window=2)
    config.weighting = "ppmi"  # or "pmi" or "counts"
    config.power = 0.0  # of U S V, the vectors are U times S to this power
    return config
