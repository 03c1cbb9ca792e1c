"""The tasks by name, and a stored model's own."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from jax.sharding import Mesh
from ml_collections import ConfigDict

from pretrain_jax import config as configs
from pretrain_jax.data.items import Item, Reading
from pretrain_jax.data.parts import named_path
from pretrain_jax.data.sources import Data, as_names
from pretrain_jax.errors import choose, require
from pretrain_jax.hub.stored import Checkpoint
from pretrain_jax.tasks.choose import Choose, Rank
from pretrain_jax.tasks.classify import Classify, Regress
from pretrain_jax.tasks.parse import Parse
from pretrain_jax.tasks.qa import QA
from pretrain_jax.tasks.running import Runner
from pretrain_jax.tasks.seq2seq import Seq2Seq
from pretrain_jax.tasks.tag import Tag
from pretrain_jax.tasks.task import Job
from pretrain_jax.tasks.writing import Writer

TASKS: dict[str, type[Job]] = {
    "classify": Classify,
    "regress": Regress,
    "choose": Choose,
    "rank": Rank,
    "tag": Tag,
    "qa": QA,
    "parse": Parse,
    "seq2seq": Seq2Seq,
}


def tasks_of(checkpoint: Checkpoint) -> list[str]:
    """What the model's head can do, with the task that it was trained for first."""
    model = checkpoint.model
    by_head = {
        "classifier": ["classify"] if len(model.labels) > 1 else ["regress", "choose", "rank"],
        "lm": ["seq2seq"]
        * bool(model.habits.prompt or (model.config.encoder_layers and not checkpoint.record)),
        "tagger": ["tag"],
        "span": ["qa"],
        "biaffine": ["parse"],
        "transitions": ["parse"],
    }
    names = [name for head in model.heads for name in by_head.get(head, [])]
    return sorted(names, key=lambda name: name != checkpoint.record.get("task"))


def open_task(
    checkpoint: Checkpoint, name: str | None, overrides: Mapping[str, Any], dtype: str
) -> Job:
    model, possible = checkpoint.model, tasks_of(checkpoint)
    possible += ["seq2seq"] * bool(model.config.encoder_layers and "lm" in model.heads)
    if name:
        choose("task", name, TASKS)
    require(
        possible and name in (None, *possible),
        f"{checkpoint.folder} has no head for {name or 'a task'}. Train one with `finetune`.",
    )
    if "task" in checkpoint.record:
        config = ConfigDict(configs.get_config("finetune").to_dict() | checkpoint.record["config"])
    else:  # its labels may be LABEL_0 or NEGATIVE, where the data says 0
        has_numbers = any(map(str.isdecimal, checkpoint.model.labels))
        config = configs.get_config("finetune", {"labels_by_number": not has_numbers})
    config = configs.override(config, overrides)
    model = checkpoint.model.clone(config=checkpoint.model.config.replace(dtype=dtype))
    return TASKS[name or possible[0]](model, checkpoint.tokenizer, config)


def runner_of(job: Any, mesh: Mesh) -> Runner | Writer:
    return Writer(job, mesh) if isinstance(job, Seq2Seq) else Runner(job, mesh)


def read_items(kind: type[Job], data: Data, reading: Reading) -> Iterator[Item]:
    """For a task that mixes, TASK=FILE names one task of a mixture."""
    groups: dict[str, list[str]] = {}
    for given in as_names(data):
        task, name = named_path(given) if kind.mixes else ("", given)
        groups.setdefault(task, []).append(name)
    require("" not in groups or len(groups) == 1, "Write every file as TASK=FILE, or none.")
    for task, names in groups.items():
        is_empty = True
        for item in kind.read_all(names, reading):
            is_empty = False
            yield dataclasses.replace(item, task=task) if task else item
        require(not is_empty, f"There are no examples in {', '.join(names)}.")
