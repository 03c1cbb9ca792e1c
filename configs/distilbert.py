"""DistilBERT (Sanh et al., 2019): half of a teacher's layers, taught by its predictions.

    python -m pretrain_jax distill --config distilbert:base \\
        --teacher google-bert/bert-base-uncased --data books/ wikipedia/ --workdir runs/distilbert

The authors' student has 66M parameters, and scores 77.0 on GLUE's dev sets to its teacher's 79.5.

All of the student's shape but its depth is the teacher's. A teacher that is no BERT, or that is
fine-tuned, also gives it its family. Deviations: tokens are masked uniformly, where the authors
prefer rare ones; `steps` is about their three epochs. `tiny` and `on_task` are ours.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import DISTILBERT
from pretrain_jax.recipes.distillation.settings import distillation_config, shrink_student

SIZES: dict[str, dict[str, int]] = {"tiny": {}, "base": dict(layers=6)}
DEVICES = {"base": "h100-8"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = distillation_config(DISTILBERT, "doc_sentences", **choose("size", size, SIZES))
    config.update(steps=6000, batch_size=4096)
    config.optimizer.update(learning_rate=5e-4, warmup=0.05, b2=0.98, epsilon=1e-6, clip=5.0)
    config.distill.update(start="layers", kin="bert", temperature=2.0, soft_everywhere=True)
    config.distill.losses.update(soft=5.0, hard=2.0, cosine=1.0)
    # Without the cosine, a teacher need read each example only once.
    config.on_task.distill = {"kin": "", "losses": {"cosine": 0.0}}
    config.on_task.optimizer = {"learning_rate": 1e-4}
    if size == "tiny":
        shrink_student(config, rate=5e-4)
        config.distill.soft_everywhere = False
    return config
