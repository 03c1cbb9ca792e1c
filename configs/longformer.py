"""Longformer (Beltagy et al., 2020): RoBERTa with a sliding window, continued on rows of 4,096.

    python -m pretrain_jax pretrain --config longformer:base --from FacebookAI/roberta-base \\
        --data corpus/ --workdir runs/longformer

`--from` repeats the model's positions up to the new length, and copies its projections for the
global tokens. The base model reaches 75.0 on WikiHop, where RoBERTa reaches 72.4.

Deviations: in half the rows the first token is global, so that the global projections also train
from scratch. For dilation, write `sliding_window(256, (2, 2))` in `model.masks`. `tiny` is ours.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import LONGFORMER, longformer
from pretrain_jax.recipes.masked import masked_config
from pretrain_jax.recipes.recipe import shrink

SIZES: dict[str, dict] = {
    "tiny": dict(masks=(longformer.pattern(16),)),
    "base": dict(layers=12, width=768, heads=12),
    "large": dict(layers=24, width=1024, heads=16),
}
DEVICES = {"base": "h100-8", "large": "v3-64"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = masked_config(
        "longformer", LONGFORMER, "full_sentences", **choose("size", size, SIZES)
    )
    config.imposes = ("family", "masks", "max_length", "global_projections")
    config.continues = True
    config.tokenizer.kind = "byte_bpe"
    config.update(steps=65_000, batch_size=64)
    config.optimizer.update(learning_rate=3e-5, warmup=500 / config.steps, decay="cubic")
    config.optimizer.update(b2=0.98, epsilon=1e-6)
    if size == "tiny":
        shrink(config, steps=600, length=128, rate=1.5e-3)
        config.optimizer.decay = "linear"
    return config
