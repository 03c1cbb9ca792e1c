"""MacBERT (Cui et al., 2020): correct similar words in Chinese text, and tell sentence order.

    python -m pretrain_jax pretrain --config macbert:base --from google-bert/bert-base-chinese \\
        --data zh/ --config.thesaurus.file=cilin.txt --config.thesaurus.encoding=gb18030 \\
        --workdir runs/macbert

Similar words come from a thesaurus, or with `--config.vectors.file` from word vectors' neighbours,
as in the paper. On CMRC 2018 dev its models reach F1 87.9 (base) and 88.9 (large).

Deviations: no code was published. A similar word has as many tokens as the word that it hides, and
where there is none, random tokens stand in. `tiny` is ours, for two CPU cores.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import BERT
from pretrain_jax.recipes.masked import masked_config
from pretrain_jax.recipes.recipe import shrink

SIZES = {
    "tiny": {},
    "base": dict(layers=12, width=768, heads=12),
    "large": dict(layers=24, width=1024, heads=16),
}
DEVICES = {"base": "v3-8", "large": "v3-32"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = masked_config("macbert", BERT, "sentence_order", **choose("size", size, SIZES))
    config.tokenizer.update(vocab_size=21_128, lowercase=True)
    config.masking.update(whole_words=True, ngrams=(0.4, 0.3, 0.2, 0.1))
    config.continues, config.needs_one_of = True, ("thesaurus", "vectors")
    for name in config.needs_one_of:
        config[name] = ConfigDict({"file": "", "encoding": "utf-8"})
    config.update(steps=2_000_000 if size == "large" else 1_000_000, batch_size=512)
    config.optimizer.update(name="lamb", learning_rate=1e-4, epsilon=1e-6)
    if size == "tiny":
        shrink(config, steps=3000, length=64, rate=1e-2)
        config.head_start = False
    return config
