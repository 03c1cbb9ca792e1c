"""The LSTM language model, whose table gives word vectors.

    python -m pretrain_jax pretrain --config lstm:book --data corpus/ --workdir runs/lstm

`book` has the shape and rate of the textbook's code, which reports no result. It trains for ten
passes over Reuters, 1,024 sentences at a time, and `steps` and the batch are about that.
Deviations: the state runs on through a row and starts anew at each document, not at each sentence;
and the vocabulary is capped. `tiny` is ours, for two CPU cores.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import LSTM_LM
from pretrain_jax.recipes.recipe import pretraining_config, shorten, with_words

SIZES: dict[str, dict] = {"tiny": {}, "book": {}}
DEVICES = {"book": "h100-1"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = pretraining_config("gpt", LSTM_LM, max_length=128, **choose("size", size, SIZES))
    config.update(steps=540, batch_size=256)
    with_words(config, rate=1e-3)
    if size == "tiny":
        shorten(config, steps=2000, length=64, rate=1e-2)
        config.optimizer.decay = "linear"
    return config
