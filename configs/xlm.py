"""XLM (Lample and Conneau, 2019): masked LM with language embeddings, and on translation pairs.

    python -m pretrain_jax pretrain --config xlm:base --workdir runs/xlm \\
        --data en=wiki.en de=wiki.de en+de=news.en,news.de

The parts' names are the model's languages. On Chinese XNLI the paper's model reaches 71.9, and
76.5 with translation pairs.

Deviations: one batch mixes languages and pairs, each drawn by its size, and documents that share a
row do not see each other. Masks are uniform, where the paper favours rare tokens.
It trained until scores stopped rising, so the steps are ours, for 64 GPUs of 32 rows. Its BPE
is sentencepiece's here. `tiny` is ours, for two CPU cores.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import XLM
from pretrain_jax.recipes.masked import masked_config
from pretrain_jax.recipes.recipe import shrink

SIZES = {"tiny": {}, "base": dict(layers=12, width=1024, heads=8)}
DEVICES = {"base": "v3-64"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = masked_config("xlm", XLM, "doc_sentences", **choose("size", size, SIZES))
    config.tokenizer.update(kind="bpe", lowercase=True)
    config.mixture.exponent = 0.5
    config.update(steps=300_000, batch_size=2048, length=256)
    config.optimizer.update(learning_rate=1e-4, weight_decay=0.0, clip=5.0)
    if size == "tiny":
        shrink(config, steps=800, length=64, rate=1.5e-3)
    return config
