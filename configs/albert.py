"""ALBERT (Lan et al., 2020): one layer used over and over, n-gram masks and sentence order.

    python -m pretrain_jax pretrain --config albert:base --data books/ wiki/ --workdir runs/albert

These are the settings of version 1, without its dropout, as in version 2. On MNLI, base reaches
81.6 (84.6 in version 2) and xxlarge 90.8.

Deviations: masks are dynamic. A pair that is too long is trimmed at its outer ends after the swap.
`tiny` is ours, for two CPU cores.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import ALBERT
from pretrain_jax.recipes.masked import masked_config
from pretrain_jax.recipes.recipe import shrink

SIZES = {
    "tiny": dict(embed_width=64),
    "base": dict(layers=12, width=768, heads=12),
    "large": dict(layers=24, width=1024, heads=16),
    "xlarge": dict(layers=24, width=2048, heads=16),
    "xxlarge": dict(layers=12, width=4096, heads=64),
}
DEVICES = {"base": "v3-128", "large": "v3-256", "xlarge": "v3-512", "xxlarge": "v3-1024"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = masked_config("bert", ALBERT, "sentence_order", **choose("size", size, SIZES))
    config.tokenizer.update(kind="unigram", lowercase=True)
    config.masking.update(whole_words=True, ngrams=(1.0, 1 / 2, 1 / 3))
    config.update(steps=125_000, batch_size=4096)
    config.optimizer.update(name="lamb", learning_rate=0.00176, warmup=0.025, epsilon=1e-6)
    config.optimizer.update(decay_from_start=True, bias_correction=False)
    if size == "tiny":
        shrink(config, steps=2000, length=64, rate=5e-3)
        config.model.position_std = 0.15
        config.masking.whole_words = False  # a word's own pieces are what a model learns first
    return config
