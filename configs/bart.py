"""BART (Lewis et al., 2020): an encoder-decoder that writes a noisy text out whole.

    python -m pretrain_jax pretrain --config bart:large --data corpus/ --workdir runs/bart

The sentences are shuffled and 30% of the tokens are lost in spans; `config.noise` has the paper's
other three noises. Fine-tuned on CNN/DM, the large model reaches ROUGE-L 40.90.

Deviations: spans count tokens and not words, rows run across documents, and dropout stays on for
the last tenth of the steps. The rate is recalled, and the rest of the optimizer is RoBERTa's.
`tiny` is ours, for two CPU cores.
"""

import dataclasses

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import BART
from pretrain_jax.objectives.denoising import Noises
from pretrain_jax.recipes.recipe import pretraining_config, shrink

SIZES = {
    "tiny": {},
    "base": dict(layers=6, encoder_layers=6, width=768, heads=12),
    "large": dict(layers=12, encoder_layers=12, width=1024, heads=16),
}
DEVICES = {"base": "v3-64", "large": "v4-128"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = pretraining_config("bart", BART, **choose("size", size, SIZES))
    config.tokenizer.update(kind="byte_bpe", roles=("mask",))
    config.noise = ConfigDict(dataclasses.asdict(Noises()))
    config.update(
        steps=500_000, batch_size=8000, length=512, eval_every=5000, checkpoint_every=5000
    )
    config.optimizer.update(learning_rate=4e-4, warmup=0.02, b2=0.98, epsilon=1e-6)
    if size == "tiny":
        shrink(config, steps=600, length=64, rate=2e-3)
        config.model.init_std = 0.05
    return config
