"""Skip-gram (Mikolov et al., 2013): word vectors that predict a word's neighbours.

    python -m pretrain_jax pretrain --config skipgram --data corpus/ --workdir runs/skipgram

`tiny` has word2vec's defaults, `text8` the settings of its demo, and `large` those of its script
for billions of words. `--config.negatives=0` takes the full softmax, for small vocabularies.

Deviations: a run of words shares its negatives; gradients are summed over `update_size` words,
and damped where one word has very many of them; each epoch shuffles the text in chunks.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.recipes.word_vectors import WORD2VEC_SIZES as SIZES
from pretrain_jax.recipes.word_vectors import word2vec_config


def get_config(size: str = "tiny") -> ConfigDict:
    config = word2vec_config("skipgram", rate=0.025, run=32, shared=16)
    config.update(choose("size", size, SIZES))
    return config
