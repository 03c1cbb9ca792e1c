"""GPT-2 (Radford et al., 2019): a pre-norm decoder on byte-level BPE.

    python -m pretrain_jax pretrain --config gpt2:small --data openwebtext/ --workdir runs/gpt2

Zero-shot, the paper's models reach a WikiText-103 perplexity of 37.50 (small) and 17.48 (xl).

Deviations: the paper gives the batch but no optimizer, rate or number of steps, so those are
GPT-3's for the nearest size: 300 billion tokens. Documents that share a row do not see each other.
`tiny` is ours, for two CPU cores.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import GPT2
from pretrain_jax.recipes.recipe import pretraining_config, shrink

SIZES = {
    "tiny": {},
    "small": dict(layers=12, width=768, heads=12),
    "medium": dict(layers=24, width=1024, heads=16),
    "large": dict(layers=36, width=1280, heads=20),
    "xl": dict(layers=48, width=1600, heads=25),
}
RATES = {"tiny": 3e-3, "small": 6e-4, "medium": 3e-4, "large": 2.5e-4, "xl": 2e-4}
DEVICES = {"small": "h100-8", "medium": "h100-8", "large": "v3-128", "xl": "v3-256"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = pretraining_config("gpt", GPT2, **choose("size", size, SIZES))
    config.tokenizer.kind = "byte_bpe"
    config.steps = 572_000
    config.batch_size = 512
    config.optimizer.update(learning_rate=RATES[size], warmup=0.00125, decay="cosine")
    config.optimizer.update(final_rate=0.1, b2=0.95, weight_decay=0.1)

    if size == "tiny":
        shrink(config, steps=1000, length=128, rate=3e-3)
        config.batch_size, config.optimizer.warmup, config.head_start = 16, 0.1, False
    return config
