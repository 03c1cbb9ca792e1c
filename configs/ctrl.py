"""CTRL (Keskar et al., 2019): a decoder whose texts open with a code for their kind.

    python -m pretrain_jax pretrain --config ctrl:base --data corpus/ --workdir runs/ctrl
    python -m pretrain_jax generate --model runs/ctrl --code reviews --repetition-penalty 1.2 "This"

A text's codes are its folders under corpus/, as in corpus/books/horror/.
`--config.mixture.by=FIELD` takes them from a field, and `--data CODE=PATH` names them. The paper's
results are qualitative.

Deviations: the BPE is byte-level. The penalty lowers negative logits too, where the paper's raises
them. `tiny` is ours, for two CPU cores.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import CTRL
from pretrain_jax.recipes.recipe import pretraining_config, shrink

SIZES: dict[str, dict] = {
    "tiny": dict(mlp_ratio=4.0),
    "base": dict(layers=48, width=1280, heads=16),
}
DEVICES = {"base": "v3-256"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = pretraining_config("ctrl", CTRL, **choose("size", size, SIZES))
    config.tokenizer.kind, config.mixture.by = "byte_bpe", "folder"
    config.update(steps=800_000, batch_size=1024, eval_every=5000, checkpoint_every=5000)
    config.optimizer.update(name="adagrad", learning_rate=0.05, warmup=25_000 / config.steps)
    config.optimizer.update(decay="constant", clip=0.25, weight_decay=0.0)
    if size == "tiny":
        shrink(config, steps=500, length=64, rate=3e-3)
        config.model.init_std = 0.05
        config.optimizer.update(name="adamw", decay="linear", clip=1.0)
    return config
