"""The `finetune` command: from a labelled file to a scored model."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jaxtyping import PyTree
from ml_collections import ConfigDict

from pretrain_jax import config as configs
from pretrain_jax import files, runtime, sharding
from pretrain_jax.data.items import Item, Reading
from pretrain_jax.data.sources import Data
from pretrain_jax.errors import choose, require
from pretrain_jax.hub.checkpoint import open_checkpoint
from pretrain_jax.hub.stored import Checkpoint
from pretrain_jax.hub.transfer import starting_params
from pretrain_jax.hub.workdirs import best_step, describe
from pretrain_jax.models import Model
from pretrain_jax.models.cost import training_flops
from pretrain_jax.recipes.setup import with_route
from pretrain_jax.tasks.batches import Batches
from pretrain_jax.tasks.registry import TASKS, read_items
from pretrain_jax.tasks.running import Runner, objective
from pretrain_jax.tasks.task import Task
from pretrain_jax.text import template
from pretrain_jax.training import runs
from pretrain_jax.training.logs import say
from pretrain_jax.training.loop import Stage, train
from pretrain_jax.training.settings import check_mesh, check_training, micro_batches
from pretrain_jax.workdir import Workdir


def finetune(
    task: str,
    model: files.PathLike,
    train_data: Data,
    workdir: files.PathLike,
    dev: Data | None = None,
    *,
    config: str | ConfigDict = "default",
    overrides: Mapping[str, Any] | None = None,
    text: str = "",
    text_pair: str = "",
    label: str = "",
    encoding: str = "utf-8",
) -> dict[str, Any]:
    """Trains in `workdir`, or resumes there. Returns the best checkpoint's step and dev scores."""
    runtime.start()
    kind, config = choose("task", task, TASKS), resolve_config(config, overrides or {})
    reading = Reading(text, text_pair, label, encoding, report=say)
    items = list(read_items(kind, train_data, reading))
    dev_items = list(read_items(kind, dev, reading)) if dev else []
    origin, mesh, folder = (
        open_checkpoint(model),
        sharding.make_mesh(**config.mesh),
        Workdir(workdir),
    )
    config = with_defaults(config, origin.model, items)
    check_mesh(config, mesh, origin.model.config.heads)
    job = make_task(kind, origin, items, config)
    metric = config.metric or job.metrics[0]
    choose("config.metric", metric, dict.fromkeys([*job.metrics, "loss"]))
    record = {
        "task": task,
        "config": config.to_dict(),
        "model": describe(job.model),
        "fingerprints": {
            "training data": _fingerprint(items),
            "dev data": _fingerprint(dev_items),
            "starting model": origin.fingerprint(),
        },
    }

    with runs.claim(folder):
        folder.check(record)
        examples = [(e := job.encode(item), job.targets(item, e)) for item in items]
        for item in dev_items:  # so that a bad label is named now, and not after an epoch
            job.targets(item, job.encode(item))
        job.cuts.warn()
        tokens = (
            sum(len(p.ids) for e, _ in examples for p in e.pieces) / len(items) * config.batch_size
        )
        shards = sharding.batch_shards(mesh)
        parts = micro_batches(config, mesh, job.model, tokens / config.batch_size, least=1024)
        batches = Batches(examples, config.batch_size, shards * parts, config.steps, config.seed)
        runs.begin(folder, record, job.tokenizer)

        job.model = with_route(job.model)
        runner, mine = Runner(job, mesh), sharding.local_rows(mesh, batches.groups)

        def batch(step: int) -> PyTree:
            local = jax.tree.map(lambda x: x[mine], batches[step])
            return sharding.to_devices(mesh, local, batches.groups)

        def evaluate(params: PyTree) -> dict[str, Any]:
            scores = runner.evaluate(params, dev_items)
            return scores | {"score": scores[metric] * (-1 if metric in ("loss", "mse") else 1)}

        def first_params() -> PyTree:
            return starting_params(job.model, mesh, config.seed, origin, job.tokenizer, say)

        say(f"{len(items):,} examples, {config.steps:,} steps at {config.optimizer.learning_rate}.")
        flops = tokens * training_flops(job.model.config, batches.shapes[0].length, 0)
        stage = Stage(
            config.steps, objective(job), batch, evaluate if dev else None, parts, tokens, flops
        )
        shapes = job.model.shapes()
        train(config, folder, mesh, shapes, first_params, [stage], rates(config, job.model, shapes))

    step = best_step(folder)
    lines = [line for line in folder.logged() if line["step"] == step and "eval_loss" in line]
    return {k.removeprefix("eval_"): v for k, v in (lines or [{"step": step}])[0].items()}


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
            return 1.0 if part == "pooler" and not config.frozen else config.head_rate
        depth = int(module[6:]) + 1 if module.startswith("layer_") else layers + 1
        depth = 0 if module == "embeddings" else depth
        return 0.0 if config.frozen else config.layer_decay ** (layers + 2 - depth)

    return jax.tree.map_with_path(rate, shapes, is_leaf=sharding.is_named)


def _fingerprint(items: Sequence[Item]) -> str:
    return files.fingerprint(
        [[getattr(i, f.name) for f in dataclasses.fields(i)[1:]] for i in items]
    )
