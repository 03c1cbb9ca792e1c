"""IB-BERT (Sun et al., 2020): MobileBERT's teacher, a BERT-large with inverted bottlenecks.

    python -m pretrain_jax pretrain --config ib_bert:large --data books/ wikipedia/ --workdir ib

Between its layers it is as wide as its student, so that their states can be compared. It cannot be
exported: transformers has no such layer.

Deviations: the authors published its shape and no command, so it trains with the settings of their
student's last stage. `tiny` is ours.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import POOLED_MOBILEBERT
from pretrain_jax.models.mobilebert import TEACHER
from pretrain_jax.recipes.masked import masked_config
from pretrain_jax.recipes.recipe import shrink

SIZES = {"tiny": TEACHER | dict(embed_width=64, bottleneck=160), "large": TEACHER}
DEVICES = {"large": "v3-256"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = masked_config(
        "bert", POOLED_MOBILEBERT, "segment_pairs", **choose("size", size, SIZES)
    )
    config.tokenizer.lowercase = True
    config.update(steps=500_000, batch_size=2048)
    config.optimizer.update(name="lamb", learning_rate=1.5e-3, warmup=0.02, epsilon=1e-6)
    if size == "tiny":
        shrink(config, steps=2000, length=64, rate=1.5e-3)
        config.optimizer.name = "adamw"
        config.model.local_init = False  # its embeddings already hold each token's neighbours
    return config
