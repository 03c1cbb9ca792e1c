"""BERT (Devlin et al., 2019): masked LM and next-sentence prediction.

    python -m pretrain_jax pretrain --config bert:base --data books/ wikipedia/ --workdir runs/bert

On BooksCorpus and English Wikipedia, the authors' large uncased model reaches SQuAD 1.1 F1 91.0
and MNLI 86.05; with `--config.masking.whole_words=true`, 92.8 and 87.07.

Deviations: a short pair shares its row with the next instead of being padded, unseen by it, and
the 15% is counted over the row. A stretch of one sentence is cut between words, where the authors'
code always pairs it with random text. `tiny` and `demo` are ours, for two CPU cores.
"""

import dataclasses

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import BERT
from pretrain_jax.objectives.masking import Masking
from pretrain_jax.recipes.recipe import pretraining_config

SIZES = {
    "demo": dict(layers=2, width=128, heads=4),
    "tiny": dict(layers=2, width=128, heads=4),
    "base": dict(layers=12, width=768, heads=12),
    "large": dict(layers=24, width=1024, heads=16),
}


def get_config(size: str = "tiny") -> ConfigDict:
    config = pretraining_config("bert", BERT, **choose("size", size, SIZES))
    config.tokenizer.lowercase = True
    config.masking = ConfigDict(dataclasses.asdict(Masking()))
    config.copies = 10  # static masks repeat after this many epochs; 0 makes them dynamic
    config.next_sentence = True
    config.short_pairs = 0.1  # the share of pairs that get a random length
    config.short_steps = 0.9  # the share of steps at `short_length`
    config.short_length = 128
    config.steps = 1_000_000
    config.batch_size = 256
    config.eval_every = config.checkpoint_every = 5000
    config.optimizer.update(
        learning_rate=1e-4, warmup=0.01, decay_from_start=True, epsilon=1e-6, bias_correction=False
    )

    if size in ("tiny", "demo"):
        config.update(steps=4000, batch_size=16, length=64, copies=0, short_steps=0.0)
        config.update(log_every=100, eval_every=1000, checkpoint_every=1000, eval_examples=512)
        config.tokenizer.vocab_size = 4096
        config.model.update(max_length=64, dropout=0.0, attention_dropout=0.0)
        # Without these, a post-norm BERT spends all its steps on the unigram plateau.
        config.model.update(local_init=True, init_std=0.05, position_std=0.1)
        config.optimizer.update(learning_rate=1.5e-3, warmup=0.05, b2=0.98, bias_correction=True)
    if size == "demo":  # more targets and fewer tokens, to learn the most in two minutes
        config.update(steps=2500, batch_size=32, length=32, eval_every=500)
        config.tokenizer.vocab_size, config.model.max_length = 2048, 32
        config.masking.rate = 0.3
        config.corpus.held_out = 0.03
    return config
