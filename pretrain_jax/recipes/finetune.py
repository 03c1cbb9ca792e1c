"""The `finetune` command: from a labelled file to a scored model."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
from jax.sharding import Mesh
from ml_collections import ConfigDict

from pretrain_jax import files, runtime, sharding
from pretrain_jax.data.items import Item, Reading
from pretrain_jax.data.sources import Data
from pretrain_jax.errors import choose
from pretrain_jax.hub.checkpoint import open_checkpoint
from pretrain_jax.hub.transfer import starting_params
from pretrain_jax.hub.workdirs import best_step, describe
from pretrain_jax.models import Params
from pretrain_jax.models.cost import training_flops
from pretrain_jax.recipes.finetune_setup import make_task, rates, resolve_config, with_defaults
from pretrain_jax.recipes.pretrain_setup import with_route
from pretrain_jax.tasks.batches import Batches
from pretrain_jax.tasks.registry import TASKS, read_items
from pretrain_jax.tasks.running import Runner, objective
from pretrain_jax.tasks.task import Task
from pretrain_jax.training import runs
from pretrain_jax.training.logs import say
from pretrain_jax.training.loop import Stage, train
from pretrain_jax.training.settings import check_mesh, micro_batches
from pretrain_jax.training.step import Batch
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
    language: str = "",
) -> dict[str, Any]:
    """Trains in `workdir`, or resumes there. Returns the best checkpoint's step and dev scores."""
    runtime.start()
    kind, config = choose("task", task, TASKS), resolve_config(config, overrides or {})
    reading = Reading(text, text_pair, label, encoding, report=say)
    items = list(read_items(kind, train_data, reading))
    dev_items = list(read_items(kind, dev, reading)) if dev else []
    origin, folder = open_checkpoint(model, language), Workdir(workdir)
    config, mesh = with_defaults(config, origin.model, items), sharding.make_mesh(**config.mesh)
    check_mesh(config, mesh, origin.model.config.heads)
    job = make_task(kind, origin, items, config)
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
        job.model = with_route(job.model)
        stage, shapes = _stage(job, items, dev_items, mesh), job.model.shapes()
        runs.begin(folder, record, job.tokenizer)
        say(f"{len(items):,} examples, {config.steps:,} steps at {config.optimizer.learning_rate}.")

        def first_params() -> Params:
            return starting_params(job.model, mesh, config.seed, origin, job.tokenizer, say)

        train(config, folder, mesh, shapes, first_params, [stage], rates(config, job.model, shapes))

    step = best_step(folder)
    lines = [line for line in folder.logged() if line["step"] == step and "eval_loss" in line]
    return {k.removeprefix("eval_"): v for k, v in (lines or [{"step": step}])[0].items()}


def _stage(task: Task, items: Sequence[Item], dev: Sequence[Item], mesh: Mesh) -> Stage:
    config, runner = task.config, Runner(task, mesh)
    metric = config.metric or task.metrics[0]
    choose("config.metric", metric, dict.fromkeys([*task.metrics, "loss"]))
    examples = [(encoded := task.encode(item), task.targets(item, encoded)) for item in items]
    for item in dev:  # so that a bad label is named now, and not after an epoch
        task.targets(item, task.encode(item))
    task.cuts.warn()

    length = sum(len(p.ids) for encoded, _ in examples for p in encoded.pieces) / len(examples)
    parts = micro_batches(config, mesh, task.model, length, least=1024)
    groups = sharding.batch_shards(mesh) * parts
    batches = Batches(
        examples, config.batch_size, groups, config.steps, config.seed, task.model.packs
    )
    mine = sharding.local_rows(mesh, groups)

    def batch(step: int) -> Batch:
        return sharding.to_devices(mesh, jax.tree.map(lambda x: x[mine], batches[step]), groups)

    def evaluate(params: Params) -> dict[str, Any]:
        scores = runner.evaluate(params, dev)
        return scores | {"score": scores[metric] * (-1 if metric in ("loss", "mse") else 1)}

    tokens = length * config.batch_size
    flops = tokens * training_flops(task.model.config, batches.shapes[0].length, scored=0)
    score = evaluate if dev else None
    return Stage(config.steps, objective(task), batch, score, parts, tokens, flops)


def _fingerprint(items: Sequence[Item]) -> str:
    return files.fingerprint(
        [[getattr(i, f.name) for f in dataclasses.fields(i)[1:]] for i in items]
    )
