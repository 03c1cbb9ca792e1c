"""Multilingual BERT (Devlin, 2018): BERT-base on many languages' Wikipedias, with no sign of which.

    python -m pretrain_jax pretrain --config mbert:base --data en=enwiki/ zh=zhwiki/ --workdir run

Languages are drawn by their size to the power 0.7, for the vocabulary too. Fine-tuned on English
XNLI, the uncased model reaches 81.4 in English, 74.3 in Spanish and 63.8 in Chinese.

Deviations: its steps and batch were not published, so those are BERT's. `tiny` is ours.
"""

from ml_collections import ConfigDict

from pretrain_jax.config import get_config as published
from pretrain_jax.errors import choose

SIZES: dict[str, dict] = {
    "tiny": {"steps": 800, "eval_every": 200, "head_start": True},
    "base": {"tokenizer.vocab_size": 119_547},
}
DEVICES = {"base": "v3-32"}


def get_config(size: str = "tiny") -> ConfigDict:
    fields = {"mixture.exponent": 0.7, "tokenizer.lowercase": False}
    return published(f"bert:{size}", choose("size", size, SIZES) | fields)
