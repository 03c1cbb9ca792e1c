"""ELECTRA (Clark et al., 2020): find the tokens that a small masked LM replaced.

    python -m pretrain_jax pretrain --config electra:small --data corpus/ --workdir runs/electra

The discriminator is what fine-tunes and exports. On GLUE's test set the released models, which
trained for longer, reach 77.4 (small), 82.7 (base) and 85.2 (large).

Deviations: rows hold one segment, where the authors' code mostly has two. Positions are drawn
without replacement. `tiny` is ours, for two CPU cores.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import ELECTRA
from pretrain_jax.recipes.masked import masked_config
from pretrain_jax.recipes.recipe import shrink

SIZES = {
    "tiny": dict(embed_width=0, generator_ratio=0.5),
    "small": dict(layers=12, width=256, heads=4, embed_width=128, generator_ratio=1 / 4),
    "base": dict(layers=12, width=768, heads=12, embed_width=0, generator_ratio=1 / 3),
    "large": dict(layers=24, width=1024, heads=16, embed_width=0, generator_ratio=1 / 4),
}
RUNS = {
    "small": dict(steps=1_000_000, batch_size=128, length=128),
    "base": dict(steps=766_000, batch_size=256),
    "large": dict(steps=400_000, batch_size=2048),
}
DEVICES = {"small": "v3-8", "base": "v3-32", "large": "v3-256"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = masked_config("electra", ELECTRA, "doc_sentences", **choose("size", size, SIZES))
    config.update(RUNS.get(size, {}), detector_weight=50.0, imposes=("family", "position_offset"))
    config.tokenizer.lowercase = True
    config.masking.update(rate=0.25 if size == "large" else 0.15, mask_share=0.85, random_share=0.0)
    config.optimizer.update(learning_rate=5e-4 if size == "small" else 2e-4, epsilon=1e-6)
    config.optimizer.update(
        warmup=10_000 / config.steps, decay_from_start=True, bias_correction=False
    )
    if size == "tiny":
        shrink(config, steps=1200, length=32, rate=3e-3)
        config.optimizer.update(name="muon", decay="late", decay_from_start=False)
        config.tokenizer.vocab_size, config.detector_weight = 2048, 10.0
    return config
