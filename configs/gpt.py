"""GPT (Radford et al., 2018): a post-norm decoder that predicts the next token.

    python -m pretrain_jax pretrain --config gpt:base --data books/ --workdir runs/gpt

Fine-tuned, the paper's model reaches 86.5 on ROCStories.

Deviations: the paper trains for 100 epochs of BooksCorpus, which at about a billion tokens is our
3 million steps. The BPE is byte-level. Documents that share a row do not see each other. `tiny`
is ours, for two CPU cores.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import GPT
from pretrain_jax.recipes.recipe import pretraining_config, shrink

SIZES = {
    "tiny": {},
    "base": dict(layers=12, width=768, heads=12),
}
DEVICES = {"base": "h100-8"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = pretraining_config("gpt", GPT, **choose("size", size, SIZES))
    config.tokenizer.update(kind="byte_bpe", lowercase=True)
    config.steps = 3_000_000
    config.batch_size = 64
    config.eval_every = config.checkpoint_every = 5000
    config.optimizer.update(learning_rate=2.5e-4, warmup=2000 / config.steps, decay="cosine")

    if size == "tiny":
        shrink(config, steps=1000, length=128, rate=2e-3)
        config.batch_size, config.optimizer.warmup, config.head_start = 16, 0.1, False
    return config
