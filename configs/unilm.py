"""UniLM (Dong et al., 2019): BERT under four masks, so that it can also write.

    python -m pretrain_jax pretrain --config unilm:large --from google-bert/bert-large-cased \\
        --data corpus/ --workdir runs/unilm

Fine-tuned on CNN/DM, the released model reaches ROUGE-L 40.34. It exports as a BERT with six
segments, which transformers runs with the bidirectional mask.

Deviations: each row draws its own objective, where the paper draws one for a batch. The batch is
320 and not 330, to divide among devices. `tiny` is ours, for two CPU cores.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import BERT
from pretrain_jax.recipes.masked import masked_config
from pretrain_jax.recipes.recipe import shrink

SIZES = {"tiny": {}, "large": dict(layers=24, width=1024, heads=16)}
DEVICES = {"large": "v3-64"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = masked_config(
        "unilm", BERT, "segment_pairs", segments=6, **choose("size", size, SIZES)
    )
    config.imposes = ("segments",)
    config.continues = True
    config.tokenizer.vocab_size = 28_996
    config.objectives = ConfigDict(dict(bidirectional=2.0, seq2seq=2.0, forward=1.0, backward=1.0))
    config.masking.ngrams = (0.8, 0.1, 0.1)
    config.update(steps=770_000, batch_size=320)
    config.optimizer.update(learning_rate=3e-5, warmup=40_000 / config.steps)
    if size == "tiny":
        shrink(config, steps=800, length=64, rate=1.5e-3)
    return config
