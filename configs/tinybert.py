"""TinyBERT (Jiao et al., 2020): a narrow student that imitates its teacher's states and attention.

    python -m pretrain_jax distill --config tinybert:4 --teacher google-bert/bert-base-uncased \\
        --data wikipedia/ --workdir runs/general
    python -m pretrain_jax distill --config tinybert:4 --from runs/general --teacher runs/sst2 \\
        --task classify --data train.tsv --dev dev.tsv --workdir runs/task \\
        --config.augment.model=google-bert/bert-base-uncased --config.augment.file=glove.txt \\
        --config.augment.max_tokens=0

The authors' student of four layers has 14.5M parameters, and keeps 96.8% of its teacher's GLUE
score.

Deviations: the general stage reads masked text, and trains an LM head that changes nothing below
it; its `steps` are about three epochs of Wikipedia. The task stage learns a new projection, and its
two parts are one run under one schedule of rates. `tiny` is ours.
"""

from ml_collections import ConfigDict

from pretrain_jax.errors import choose
from pretrain_jax.models import BERT
from pretrain_jax.recipes.distillation.settings import distillation_config, shrink_student

SIZES: dict[str, dict[str, float]] = {
    "tiny": dict(width=96),
    "4": dict(layers=4, width=312, mlp_ratio=1200 / 312),
    "6": dict(layers=6, width=768),
}
DEVICES = {"4": "h100-8", "6": "h100-8"}


def get_config(size: str = "tiny") -> ConfigDict:
    config = distillation_config(BERT, "doc_sentences", **choose("size", size, SIZES))
    config.update(steps=300_000, batch_size=256, length=128)
    config.optimizer.update(learning_rate=5e-5, warmup=0.1)
    config.distill.losses.update(embedding=1.0, states=1.0, scores=1.0)
    config.on_task.update(epochs=13.0, optimizer={"learning_rate": 5e-5})
    config.on_task.distill = {"schedule": "joint", "transfer": 10 / 13, "losses": {"soft": 1.0}}
    if size == "tiny":
        shrink_student(config, rate=2e-3)
        config.distill.update(start="embeddings", inherits=("heads",))
        config.on_task.update(epochs=3.0, optimizer={"learning_rate": 1e-3})
        config.on_task.distill.transfer = 1 / 3
    return config
