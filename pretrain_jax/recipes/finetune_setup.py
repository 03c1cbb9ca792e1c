"""From what `finetune` was given to its config, its task and each parameter's rate."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jaxtyping import PyTree
from ml_collections import ConfigDict

from pretrain_jax import config as configs
from pretrain_jax import sharding
from pretrain_jax.data.items import Item
from pretrain_jax.errors import require
from pretrain_jax.hub.stored import Checkpoint
from pretrain_jax.models import Model
from pretrain_jax.tasks.task import Task
from pretrain_jax.text import template
from pretrain_jax.training.settings import check_training


def resolve_config(config: str | ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    if isinstance(config, str):
        is_size = ":" not in config and config != "finetune" and not config.endswith(".py")
        config = configs.get_config(f"finetune:{config}" if is_size else config)
    require("epochs" in config, "This is not a fine-tuning config. See `configs finetune`.")
    config = configs.override(config, overrides)
    for name in ("epochs", "batch_size", "layer_decay"):
        require(config[name] > 0, f"config.{name} must be positive.")
    return config


def with_defaults(config: ConfigDict, model: Model, items: Sequence[Item]) -> ConfigDict:
    """Works out the fields that follow the model and the data."""
    per_epoch = math.ceil(len(items) / config.batch_size)
    steps = config.steps or max(math.ceil(config.epochs * per_epoch), config.least_steps)
    # Narrow models want higher rates: 1e-4 at a width of 384, 3e-5 at 768 and 2e-5 at 1,024.
    rate = float(f"{min(5e-4, 3e-5 * (768 / model.config.width) ** 1.7):.0e}")
    every = max(per_epoch, math.ceil(steps / 10))
    needs = [
        name for name in ("pair", "predicate") if all(getattr(i, name) is not None for i in items)
    ]
    filled = {
        "needs": "".join(needs),
        "steps": steps,
        "eval_every": config.eval_every or config.checkpoint_every or every,
        "checkpoint_every": config.checkpoint_every or config.eval_every or min(every, 5000),
        "optimizer.learning_rate": config.optimizer.learning_rate or rate,
    }
    config = configs.override(config, filled)
    check_training(config)
    return config


def make_task(
    kind: type[Task], origin: Checkpoint, items: Sequence[Item], config: ConfigDict
) -> Task:
    backbone, family = origin.model, origin.model.family
    heads, labels = kind.heads(items, config)
    known = {name.casefold() for name in backbone.labels}
    if heads[0] in backbone.heads and known == {name.casefold() for name in labels}:
        labels = list(backbone.labels)  # its head is kept, in its own order
    require(
        not config.lm_weight or (family.is_decoder and "lm" in backbone.heads),
        "config.lm_weight needs a decoder with its language-model head.",
    )
    roles = template.roles(family.tuned_pair or family.pair)
    tokenizer = origin.tokenizer.extended(roles=roles)
    fields = {k: v for k, v in config.model.items() if v != -1}
    vocab_size = max(tokenizer.vocab_size, backbone.config.vocab_size)
    model = backbone.clone(config=backbone.config.replace(vocab_size=vocab_size, **fields))
    model = model.with_heads(*heads, *["lm"] * bool(config.lm_weight), labels=tuple(labels))
    return kind(model, tokenizer, config)


def rates(config: ConfigDict, model: Model, shapes: PyTree) -> PyTree[float]:
    """Each parameter's multiple of the learning rate. The layers' decay is ELECTRA's."""
    layers = model.config.layers

    def rate(path: Any, _: Any) -> float:
        part, module = path[1].key, path[2].key
        if part not in ("transformer", "lm"):
            return (
                1.0 if part in ("pooler", "transform") and not config.frozen else config.head_rate
            )
        depth = int(module[6:]) + 1 if module.startswith("layer_") else layers + 1
        depth = (
            0
            if module in ("embeddings", "encoder", "source_encoder")
            else layers
            if model.config.share_layers
            else depth
        )
        return 0.0 if config.frozen else config.layer_decay ** (layers + 2 - depth)

    return jax.tree.map_with_path(rate, shapes, is_leaf=sharding.is_named)
