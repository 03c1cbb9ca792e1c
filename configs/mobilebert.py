"""MobileBERT (Sun et al., 2020): a deep, thin student that takes over a layer at a time.

    python -m pretrain_jax pretrain --config ib_bert:large --data books/ wikipedia/ --workdir ib
    python -m pretrain_jax distill --config mobilebert:base --teacher ib \\
        --data books/ wikipedia/ --workdir mobilebert

The authors' student has 25.3M parameters, and scores 77.7 on GLUE. Their other two schedules are
`--config.distill.schedule=joint` and `auxiliary`. Any BERT with as many heads can be the teacher.

Deviations: the layers below the one in training are frozen, as in the paper, where the authors'
code moves them at a tenth of the rate. All stages run under one schedule of rates. `tiny` and
`on_task` are ours.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import MOBILEBERT
from pretrain_jax.recipes.distillation.settings import distillation_config, shrink_student

SIZES = {"tiny": dict(layers=2, embed_width=64, bottleneck=48, mlps=2), "base": {}}
LAYERS = {"feature_map": 100, "mean": 5000, "variance": 5, "attention": 1}  # means over the layers
DEVICES = {"base": "v3-256"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = distillation_config(MOBILEBERT, "segment_pairs", **choose("size", size, SIZES))
    config.update(steps=740_000, batch_size=2048)
    config.optimizer.update(name="lamb", learning_rate=1.5e-3, warmup=10 / 740, epsilon=1e-6)
    config.distill.update(start="embeddings", schedule="progressive", transfer=240 / 740)
    weights = {name: weight / config.model.layers for name, weight in LAYERS.items()}
    config.distill.losses.update(weights, hard=0.5, soft=0.5)
    config.on_task.distill = {"schedule": "joint"}
    if size == "tiny":
        shrink_student(config, rate=2e-3)
        config.distill.inherits = ("width", "heads")
        config.on_task.optimizer = {"learning_rate": 1e-3}
    return config
