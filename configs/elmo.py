"""ELMo (Peters et al., 2018): a forward and a backward LSTM language model over characters.

    python -m pretrain_jax pretrain --config elmo:original --data one_billion/ --workdir runs/elmo

`original` takes ten passes over the One Billion Word Benchmark, and has 93.6M parameters beside its
output layer; `small` has 13.6M and `medium` 28.0M. Adding `original` raised a SQuAD model's F1 from
81.1 to 85.8. Use `--config.tokenizer.kind=words` for text that is already tokenized.

Deviations: the state starts anew at each sentence, where the authors carry it from batch to batch
and cut the gradient after 20 words. Rows are 64 long, at the same number of words a step. In
pre-training, a word outside the vocabulary is read as `<unk>`. Negatives are drawn with
replacement. AdaGrad's sums start at 0.1. `tiny` is ours, for two CPU cores.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import ELMO
from pretrain_jax.recipes.recipe import pretraining_config, shorten, with_words

_FEW_FILTERS = dict(word_length=16, spans=(1, 2, 3, 4), channels=(16, 32, 48, 64), highways=1)
SIZES: dict[str, dict] = {
    "tiny": dict(cells=192, width=64, dropout=0.0, **_FEW_FILTERS),
    "small": dict(cells=1024, width=128, highways=1),
    "medium": dict(cells=2048, width=256, highways=1),
    "original": {},
}
DEVICES = dict.fromkeys(["small", "medium", "original"], "v3-8")


def get_config(size: str = "tiny") -> ConfigDict:
    config = pretraining_config("elmo", ELMO, **choose("size", size, SIZES))
    config.update(steps=1_000_000, batch_size=120, length=64)
    config.negatives = 8192  # of the sampled softmax; 0 scores every word
    with_words(config, rate=0.2)
    config.optimizer.update(name="adagrad", clip=10.0)
    if size == "tiny":
        shorten(config, steps=2000, length=32, rate=8e-3)
        config.update(negatives=256, eval_examples=256)
        config.tokenizer.vocab_size, config.optimizer.name = 20_000, "adamw"
        config.optimizer.clip = 1.0
        config.optimizer.decay = "linear"
    return config
