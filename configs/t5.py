"""T5 (Raffel et al., 2020): an encoder-decoder that writes the spans which a text has lost.

    python -m pretrain_jax pretrain --config t5:base --data tfds:c4 --workdir runs/t5

These are the released models' million steps, without the supervised tasks that were mixed into
them. Fine-tuned, the largest reaches 90.3 on GLUE. The sizes that start with `v1_1` have a gated
MLP, an untied output and no dropout.

Deviations: a row can begin and end with text or with a span, where the authors' code always ends
with a span. The batch and the rate are recalled, and not checked. `tiny` is ours.
"""

import dataclasses

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import T5
from pretrain_jax.objectives.denoising import Spans
from pretrain_jax.recipes.recipe import pretraining_config, shrink

_V1_1 = dict(
    gated=True, activation="gelu_tanh", tie_output=False, dropout=0.0, attention_dropout=0.0
)
# Layers in each stack, width, heads, the size of a head and the MLP's width.
SIZES = {
    "tiny": (2, 128, 4, 32, 512),
    "small": (6, 512, 8, 64, 2048),
    "base": (12, 768, 12, 64, 3072),
    "large": (24, 1024, 16, 64, 4096),
    "3b": (24, 1024, 32, 128, 16_384),
    "11b": (24, 1024, 128, 128, 65_536),
    "v1_1_small": (8, 512, 6, 64, 1024),
    "v1_1_base": (12, 768, 12, 64, 2048),
    "v1_1_large": (24, 1024, 16, 64, 2816),
    "v1_1_xl": (24, 2048, 32, 64, 5120),
    "v1_1_xxl": (24, 4096, 64, 64, 10_240),
}
DEVICES = {"small": "v3-64", "base": "v3-128", "large": "v3-256", "3b": "v3-512", "11b": "v3-1024"}
DEVICES |= {
    "v1_1_small": "v3-64",
    "v1_1_base": "v3-128",
    "v1_1_large": "v3-256",
    "v1_1_xl": "v3-512",
    "v1_1_xxl": "v3-1024",
}


def get_config(size: str = "tiny") -> ConfigDict:
    layers, width, heads, head_width, mlp = choose("size", size, SIZES)
    config = pretraining_config("t5", T5, **(_V1_1 if size.startswith("v1_1") else {}))
    config.model.update(layers=layers, encoder_layers=layers, width=width, heads=heads)
    config.model.update(head_width=head_width, mlp_ratio=mlp / width)
    config.tokenizer.update(kind="unigram", vocab_size=32_028)  # and 100 sentinels
    config.spans = ConfigDict(dataclasses.asdict(Spans()))
    config.update(steps=1_000_000, batch_size=2048, eval_every=5000, checkpoint_every=5000)
    config.optimizer.update(name="adafactor", learning_rate=0.01, warmup=0.01, level_warmup=True)
    config.optimizer.update(decay="inverse_sqrt", weight_decay=0.0, clip=0.0)
    if size == "tiny":
        shrink(config, steps=1000, length=32, rate=3e-2)
        config.model.position_std = 1.0
        config.optimizer.update(decay="linear", level_warmup=False)
    return config
