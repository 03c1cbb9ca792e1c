"""RoBERTa (Liu et al., 2019): BERT with dynamic masks, full rows, no pair loss and large batches.

    python -m pretrain_jax pretrain --config roberta:base --data corpus/ --workdir runs/roberta

On 160 GB of text, the paper's models reach MNLI 87.6 (base) and 90.2 (large). `--config.inputs`
takes the four formats that it compares: segment_pairs, sentence_pairs, full_sentences and
doc_sentences.

Deviations: short examples share a row, unseen by each other, where the paper enlarges the batch.
A row's last sentence is cut at the row's end. `tiny` is ours, for two CPU cores.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import ROBERTA
from pretrain_jax.recipes.masked import masked_config
from pretrain_jax.recipes.recipe import shrink

SIZES = {
    "tiny": {},
    "base": dict(layers=12, width=768, heads=12),
    "large": dict(layers=24, width=1024, heads=16),
}
DEVICES = {"base": "v3-256", "large": "v3-1024"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = masked_config("bert", ROBERTA, "full_sentences", **choose("size", size, SIZES))
    config.tokenizer.kind = "byte_bpe"
    config.update(steps=500_000, batch_size=8192)
    rate, warmup = (4e-4, 30_000) if size == "large" else (6e-4, 24_000)
    config.optimizer.update(learning_rate=rate, warmup=warmup / config.steps)
    config.optimizer.update(b2=0.98, epsilon=1e-6, clip=0.0)
    if size == "tiny":
        shrink(config, steps=800, length=64, rate=1.5e-3)
    return config
