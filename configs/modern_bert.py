"""Our own recipe, for the best encoder in a given time: ModernBERT's layers, trained with Muon.

    python -m pretrain_jax pretrain --config modern_bert:small --data corpus/ --workdir runs/modern

It masks more than BERT, has no dropout and no pair loss, and starts from counted embeddings and
heads that face their neighbours. Held-out text is masked as BERT's is, so under one tokenizer the
two losses compare. `base` and `large` have ModernBERT's shapes.

Only `tiny` was tuned and measured. The rates and steps of the larger sizes are starting points.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import MODERN_BERT
from pretrain_jax.recipes.masked import masked_config
from pretrain_jax.recipes.recipe import shrink

SIZES: dict[str, dict] = {
    "tiny": dict(masks=("full()",), rotary_bases=(100.0,), mlp_ratio=2.0, init_std=0.05),
    "small": dict(layers=6, width=512, heads=8, mlp_ratio=2.625, max_length=512),
    "base": dict(layers=22, width=768, heads=12, mlp_ratio=1.5),
    "large": dict(layers=28, width=1024, heads=16, mlp_ratio=2624 / 1024),
}
DEVICES = {"small": "h100-1", "base": "h100-8", "large": "v4-64"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = masked_config("bert", MODERN_BERT, "doc_sentences", **choose("size", size, SIZES))
    config.tokenizer.kind = "byte_bpe"
    config.head_start = config.model.local_init = True
    config.masking.rate, config.eval_rate = 0.3, 0.15
    config.update(steps=100_000, batch_size=1024, length=min(1024, config.model.max_length))
    config.optimizer.update(name="muon", learning_rate=1e-3, warmup=0.02, decay="late")
    config.optimizer.update(b2=0.98, weight_decay=0.1)
    if size == "small":
        config.update(steps=20_000, batch_size=256, length=128)
    if size == "tiny":
        shrink(config, steps=800, length=64, rate=5e-3)
        config.tokenizer.update(kind="wordpiece", lowercase=True)
    return config
