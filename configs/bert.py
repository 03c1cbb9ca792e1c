"""BERT (Devlin et al., 2019): masked LM and next-sentence prediction.

    python -m pretrain_jax pretrain --config bert:base --data books/ wikipedia/ --workdir runs/bert

On BooksCorpus and English Wikipedia, the authors' large uncased model reaches SQuAD 1.1 F1 91.0
and MNLI 86.05; with `--config.masking.whole_words=true`, 92.8 and 87.07.

Deviations: a short pair shares its row with the next instead of being padded, unseen by it, and
the 15% is counted over the row. A stretch of one sentence is cut between words, where the authors'
code always pairs it with random text. `tiny` and `demo` are ours, for two CPU cores.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import BERT
from pretrain_jax.recipes.masked import masked_config
from pretrain_jax.recipes.recipe import shrink

SIZES = {
    "demo": {},
    "tiny": {},
    "base": dict(layers=12, width=768, heads=12),
    "large": dict(layers=24, width=1024, heads=16),
}
DEVICES = {"base": "v3-32", "large": "v3-128"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = masked_config("bert", BERT, "segment_pairs", **choose("size", size, SIZES))
    config.tokenizer.lowercase = True
    config.update(steps=1_000_000, batch_size=256, copies=10, short_steps=0.9)
    config.optimizer.update(
        learning_rate=1e-4, warmup=0.01, decay_from_start=True, epsilon=1e-6, bias_correction=False
    )
    if size == "tiny":
        shrink(config, steps=4000, length=64, rate=1.5e-3)
        config.update(copies=0, short_steps=0.0, head_start=False)
    if size == "demo":  # more targets and fewer tokens, to learn the most in two minutes
        shrink(config, steps=2500, length=32, rate=1.5e-3)
        config.update(copies=0, short_steps=0.0, eval_examples=512)
        config.tokenizer.vocab_size = 2048
        config.masking.rate = 0.3
        config.corpus.held_out = 0.03
    return config
