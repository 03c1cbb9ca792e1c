"""Reformer (Kitaev et al., 2020): LSH attention and reversible layers, on 65,536 bytes at a time.

    python -m pretrain_jax pretrain --config reformer:enwik8 --data enwik8 --workdir runs/reformer

The paper's model of 12 layers reaches 1.05 bits a character on enwik8.

Deviations: documents that share a row do not see each other, and a document has at most 131,072
characters. `generate` attends to every earlier token, and does not hash. `tiny` is ours.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import REFORMER, reformer
from pretrain_jax.recipes.recipe import pretraining_config, shrink

_TINY = dict(head_width=32, mlp_ratio=4.0, axial=(16, 32), hash_buckets=(8,), hash_chunk=16)
SIZES: dict[str, dict] = {
    "tiny": _TINY | reformer.layers([False, True], 16, rounds=2),
    "enwik8": {},
}
DEVICES = {"enwik8": "v3-8"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = pretraining_config("gpt", REFORMER, **choose("size", size, SIZES))
    config.tokenizer.kind = "byte_bpe"
    config.update(steps=100_000, batch_size=8, eval_examples=64)
    config.optimizer.update(learning_rate=0.03125 / 2000**0.5, warmup=0.02, decay="inverse_sqrt")
    config.optimizer.update(b2=0.98, epsilon=1e-9, weight_decay=0.0)
    if size == "tiny":
        shrink(config, steps=400, length=128, rate=3e-3)
        config.optimizer.decay = "linear"
    return config
