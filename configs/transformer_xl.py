"""Transformer-XL (Dai et al., 2019): a decoder that remembers the segment before.

    python -m pretrain_jax pretrain --config transformer_xl:wt103 --data wiki.train.tokens \\
        --workdir runs/xl

With the longer memory in brackets (`evaluate --memory`), the authors reach 1.06 bits a character
on enwik8 (2,100), 0.99 with the large model (3,800), and on WikiText-103 a perplexity
of 24.03 (640).

Deviations: memory stops at a document's start, and each layer has its own two score biases, as in
the authors' large models. Their large WikiText-103 model, whose rare words have narrower
embeddings, is not here. `tiny` is ours, for two CPU cores.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import TRANSFORMER_XL
from pretrain_jax.recipes.recipe import pretraining_config, shrink

SIZES: dict[str, dict] = {
    "tiny": dict(cutoffs=(1024,)),
    "enwik8": dict(layers=12, width=512, heads=8, max_distance=820),
    "enwik8_large": dict(layers=24, width=1024, heads=8, mlp_ratio=3.0, max_distance=1000),
    "wt103": dict(layers=16, width=410, heads=10, mlp_ratio=2100 / 410, max_distance=400),
}
RUNS = {
    "tiny": dict(length=32),
    "enwik8": dict(length=512, batch_size=22, steps=400_000),
    "enwik8_large": dict(length=768, batch_size=64, steps=400_000),
    "wt103": dict(length=150, batch_size=60, steps=200_000),
}
DEVICES = {"enwik8": "h100-2", "enwik8_large": "v3-32", "wt103": "h100-4"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = pretraining_config("transformer_xl", TRANSFORMER_XL, **choose("size", size, SIZES))
    config.update(RUNS[size], eval_every=4000, checkpoint_every=4000)
    config.model.update(memory=config.length, max_length=2 * config.length)
    config.tokenizer.update(kind="byte_bpe", vocab_size=261)  # bytes alone
    config.optimizer.update(
        learning_rate=2.5e-4, warmup=0.0, decay="cosine", clip=0.25, weight_decay=0.0
    )
    if size == "enwik8_large":
        config.model.update(dropout=0.15, attention_dropout=0.15)
        config.optimizer.warmup = 0.01
    if size == "wt103":
        config.tokenizer.update(kind="words", vocab_size=267_735)
        config.model.cutoffs = (20_000, 40_000, 200_000)
    if size == "tiny":
        shrink(config, steps=800, length=32, rate=3e-3)
        config.model.update(max_length=128, max_distance=48, init_std=0.05)
    return config
