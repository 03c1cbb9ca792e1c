"""GloVe (Pennington et al., 2014): word vectors fitted to the logarithms of co-occurrence counts.

    python -m pretrain_jax pretrain --config glove --data corpus/ --workdir runs/glove

`tiny` has the settings of the authors' demo on 17 million words, and `6b` those of their vectors
from six billion.

Deviations: cells that weigh less than `least_weight` are sampled, at that weight, which leaves the
expected loss as it is (0 visits every cell); gradients are summed over `update_size` cells, and
damped where one word has very many of them; AdaGrad keeps one sum for a word, that of its bias.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.recipes.word_vectors import vector_config

SIZES = {
    "tiny": dict(width=50, window=15, x_max=10.0, epochs=15),
    "6b": dict(width=300, window=10, x_max=100.0, epochs=100, corpus={"max_words": 400_000}),
}


def get_config(size: str = "tiny") -> ConfigDict:
    config = vector_config("glove", rate=0.05, decay="constant")
    config.update(choose("size", size, SIZES))
    config.alpha = 0.75  # a cell weighs min(1, count / x_max) ** alpha
    config.least_weight = 0.5
    config.add_output = True
    config.batch_size = 1 << 20  # cells that a step looks at
    return config
