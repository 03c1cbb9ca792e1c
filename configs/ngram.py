"""An n-gram language model with add-delta smoothing.

    python -m pretrain_jax pretrain --config ngram --data corpus/ --workdir runs/ngram

Each line is a sentence. Words rarer than `corpus.min_count` count as one unknown word.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.recipes.word_runs import word_config

SIZES = {"unigram": 1, "bigram": 2, "trigram": 3}


def get_config(size: str = "bigram") -> ConfigDict:
    config = word_config("ngram", min_count=2, order=choose("size", size, SIZES | {"tiny": 2}))
    config.delta = 0.0  # 1 is Laplace's; 0 takes the best for the held-out lines
    config.held_out = 0.05  # the last lines; once delta is chosen, they are counted too
    return config
