"""XLM-R (Conneau et al., 2020): RoBERTa on a hundred languages, with one sentencepiece vocabulary.

    python -m pretrain_jax pretrain --config xlm_r:base --data en=cc/en zh=cc/zh --workdir runs/xlmr

Languages are drawn by their size to the power 0.3, for the vocabulary too. Fine-tuned on English
alone, the paper's large model averages 80.9 on XNLI.

Deviations: the paper gives no optimizer settings, so those are RoBERTa's. `tiny` is ours.
"""

from ml_collections import ConfigDict

from pretrain_jax.config import get_config as published
from pretrain_jax.errors import choose

SIZES = dict.fromkeys(["tiny", "base", "large"])
DEVICES = {"base": "v3-256", "large": "v3-512"}


def get_config(size: str = "tiny") -> ConfigDict:
    choose("size", size, SIZES)
    config = published(f"roberta:{size}", {"model.family": "xlm-r", "tokenizer.kind": "unigram"})
    config.mixture.exponent = 0.3
    if size != "tiny":
        config.optimizer.warmup *= config.steps / 1_500_000
        config.steps, config.tokenizer.vocab_size = 1_500_000, 250_002
    return config
