"""The feed-forward language model (Bengio et al., 2003), whose table gives word vectors.

    python -m pretrain_jax pretrain --config ffnn:book --data corpus/ --workdir runs/ffnn

`book` has the shape, batch and rate of the textbook's code, which reports no result. It trains for
ten passes over Reuters, and `steps` is about that. Deviations: words before a document's start are
zeros, and the vocabulary is capped. `tiny` is ours, for two CPU cores.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import FFNN
from pretrain_jax.recipes.recipe import pretraining_config, shorten, with_words

SIZES = {"tiny": dict(context=3), "book": dict(context=2)}
DEVICES = {"book": "h100-1"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = pretraining_config("gpt", FFNN, max_length=128, **choose("size", size, SIZES))
    config.update(steps=17_000, batch_size=8)
    with_words(config, rate=1e-3)
    if size == "tiny":
        shorten(config, steps=2000, length=128, rate=5e-3)
        config.optimizer.decay = "linear"
    return config
