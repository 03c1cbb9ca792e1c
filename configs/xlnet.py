"""XLNet (Yang et al., 2019): Transformer-XL, predicting tokens in a random order.

    python -m pretrain_jax pretrain --config xlnet:base --data corpus/ --workdir runs/xlnet

Half of each row becomes the next row's memory. The large model reaches MNLI 89.8, and an exact
match of 86.12 on SQuAD 2.0.

Deviations: spans count tokens and not words, and no row is read backwards. The rate and warm-up
are recalled, and not checked against a source. `tiny` is ours, for two CPU cores.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import XLNET
from pretrain_jax.recipes.recipe import pretraining_config, shrink

SIZES = {
    "tiny": dict(memory=32),
    "base": dict(layers=12, width=768, heads=12),
    "large": dict(layers=24, width=1024, heads=16),
}
DEVICES = {"base": "v3-256", "large": "v3-512"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = pretraining_config("xlnet", XLNET, **choose("size", size, SIZES))
    config.tokenizer.update(kind="unigram", roles=())
    config.one_in = 6  # of this many tokens, one is predicted
    config.update(steps=500_000, batch_size=8192, eval_every=5000, checkpoint_every=5000)
    config.optimizer.update(learning_rate=4e-4, warmup=0.08, epsilon=1e-6)
    if size == "tiny":
        shrink(config, steps=600, length=64, rate=2e-3)
        config.model.init_std = 0.05
    return config
