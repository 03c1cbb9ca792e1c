"""CoVe (McCann et al., 2017): an LSTM translation model, whose encoder is kept.

    python -m pretrain_jax pretrain --config cove:base --data en+de=train.en,train.de \\
        --config.vectors.file=glove.840B.300d.txt --workdir runs/cove

`base` has the released encoder's shape: two BiLSTM layers of 300 a direction over GloVe. Without
`vectors.file` the source's table is learned.

Deviations: the optimizer, batch, steps and vocabulary size are ours. Both languages share one list
of words, with a table each. The decoder starts from zeros. `tiny` is ours, for two CPU cores.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import COVE
from pretrain_jax.recipes.recipe import pretraining_config, shorten, with_words

SIZES: dict[str, dict] = {
    "tiny": dict(layers=1, width=128, embed_width=64, dropout=0.0),
    "base": {},
}
DEVICES = {"base": "h100-1"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = pretraining_config("cove", COVE, **choose("size", size, SIZES))
    config.update(steps=200_000, batch_size=64, length=128)
    config.vectors = ConfigDict({"file": "", "encoding": "utf-8"})
    with_words(config, rate=1e-3)
    config.tokenizer.vocab_size = 100_000
    if size == "tiny":
        shorten(config, steps=1500, length=48, rate=1e-2)
        config.update(batch_size=24, eval_examples=256)
        config.tokenizer.lowercase = True
        config.optimizer.decay = "linear"
    return config
