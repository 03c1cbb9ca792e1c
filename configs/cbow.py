"""CBOW (Mikolov et al., 2013): word vectors whose mean predicts the word between them.

    python -m pretrain_jax pretrain --config cbow --data corpus/ --workdir runs/cbow

`tiny` has word2vec's defaults, and `text8` the settings of its demo. With `large`, its script for
billions of words answers nearly 78% of the analogies. The deviations are those of `skipgram`.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.recipes.word_vectors import WORD2VEC_SIZES as SIZES
from pretrain_jax.recipes.word_vectors import word2vec_config


def get_config(size: str = "tiny") -> ConfigDict:
    config = word2vec_config("cbow", rate=0.05, run=32, shared=8)
    config.update(choose("size", size, SIZES))
    return config
