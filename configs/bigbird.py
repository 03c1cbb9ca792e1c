"""BigBird (Zaheer et al., 2020): a masked LM on rows of 4,096, with sparse attention in blocks.

    python -m pretrain_jax pretrain --config bigbird:base --from FacebookAI/roberta-base \\
        --data corpus/ --workdir runs/bigbird

`base` and `large` are ITC: the text's edge blocks are global, and each block sees three random
ones. `etc` adds 256 global tokens and relative positions, and has no random blocks. The paper's
masked-LM losses, in bits a character: ITC 1.678, ETC 1.611, RoBERTa 1.846.

Deviations: random blocks are drawn anew for each row and step. ETC's extra tokens have no
contrastive loss, and its relative positions are T5's. The steps are ours, and so is `tiny`.

Out of training, transformers takes block 0 for every random block, and attends fully up to 704
tokens, where this does up to 448. Past 448 tokens the two therefore differ slightly.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import BIGBIRD, bigbird
from pretrain_jax.recipes.masked import masked_config
from pretrain_jax.recipes.recipe import shrink

_ETC = dict(masks=(bigbird.etc(84, 256),), extra_tokens=256, positions="bucketed", max_distance=128)
SIZES: dict[str, dict] = {
    "tiny": dict(masks=(bigbird.itc(8, 2),)),
    "base": dict(layers=12, width=768, heads=12),
    "large": dict(layers=24, width=1024, heads=16),
    "etc": dict(layers=12, width=768, heads=12, **_ETC),
}
DEVICES = {"base": "v3-128", "large": "v3-512", "etc": "v3-128"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = masked_config("bert", BIGBIRD, "full_sentences", **choose("size", size, SIZES))
    config.imposes = ("family", "max_length", "position_offset", *_ETC)
    config.continues = True
    config.tokenizer.kind = "bpe"
    config.update(steps=100_000, batch_size=2048 if size == "large" else 256)
    config.optimizer.update(learning_rate=1e-4, warmup=0.1, epsilon=1e-6)
    if size == "tiny":
        shrink(config, steps=600, length=128, rate=1.5e-3)
    return config
