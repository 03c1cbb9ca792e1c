"""GPT-3 (Brown et al., 2020): GPT-2 on rows of 2,048, whose layers are dense and banded in turn.

    python -m pretrain_jax pretrain --config gpt3:125m --data corpus/ --workdir runs/gpt3

On 300 billion tokens, the largest reaches 86.4% on LAMBADA with a few examples.

Deviations: the paper gives neither the band nor which layer comes first, so 256 and the dense one
are ours. 1.3b has 16 heads and 13b a width of 5,120, where the paper's table contradicts its own
head size. The batch does not ramp up, and the cosine runs to the end. `tiny` is ours.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import GPT2
from pretrain_jax.recipes.recipe import pretraining_config, shrink

# Layers, width, heads, rows in a batch, and the peak rate.
SIZES = {
    "tiny": (2, 128, 4, 8, 3e-3),
    "125m": (12, 768, 12, 256, 6e-4),
    "350m": (24, 1024, 16, 256, 3e-4),
    "760m": (24, 1536, 16, 256, 2.5e-4),
    "1.3b": (24, 2048, 16, 512, 2e-4),
    "2.7b": (32, 2560, 32, 512, 1.6e-4),
    "6.7b": (32, 4096, 32, 1024, 1.2e-4),
    "13b": (40, 5120, 40, 1024, 1e-4),
    "175b": (96, 12_288, 96, 1536, 6e-5),
}
DEVICES = {"125m": "h100-8", "350m": "v4-64", "760m": "v4-128", "1.3b": "v4-256"}
DEVICES |= {"2.7b": "v4-256", "6.7b": "v4-512", "13b": "v4-1024", "175b": "v4-3072"}


def get_config(size: str = "tiny") -> ConfigDict:
    layers, width, heads, rows, rate = choose("size", size, SIZES)
    masks = "causal()", f"causal() & sliding_window({15 if size == 'tiny' else 255})"
    config = pretraining_config(
        "gpt", GPT2, layers=layers, width=width, heads=heads, masks=masks, max_length=2048
    )
    config.model.update(dropout=0.0, attention_dropout=0.0)
    config.tokenizer.kind = "byte_bpe"
    config.update(batch_size=rows, steps=round(300e9 / (rows * 2048)))
    config.optimizer.update(learning_rate=rate, warmup=375e6 / 300e9, decay="cosine")
    config.optimizer.update(final_rate=0.1, b2=0.95, weight_decay=0.1)
    if size == "tiny":
        shrink(config, steps=400, length=128, rate=rate)
    return config
