"""The tasks by name, and a stored model's own."""

from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from pretrain_jax import config as configs
from pretrain_jax.data import catalogue
from pretrain_jax.data.items import Item, Reading
from pretrain_jax.data.sources import Data, as_names, find_files
from pretrain_jax.errors import choose, require
from pretrain_jax.hub.stored import Checkpoint
from pretrain_jax.tasks.choose import Choose, Rank
from pretrain_jax.tasks.classify import Classify, Regress
from pretrain_jax.tasks.parse import Parse
from pretrain_jax.tasks.qa import QA
from pretrain_jax.tasks.tag import Tag
from pretrain_jax.tasks.task import Task

TASKS: dict[str, type[Task]] = {
    "classify": Classify,
    "regress": Regress,
    "choose": Choose,
    "rank": Rank,
    "tag": Tag,
    "qa": QA,
    "parse": Parse,
}


def tasks_of(checkpoint: Checkpoint) -> list[str]:
    """What the model's head can do, with the task that it was trained for first."""
    model = checkpoint.model
    by_head = {
        "classifier": ["classify"] if len(model.labels) > 1 else ["regress", "choose", "rank"],
        "tagger": ["tag"],
        "span": ["qa"],
        "biaffine": ["parse"],
        "transitions": ["parse"],
    }
    names = [name for head in model.heads for name in by_head.get(head, [])]
    return sorted(names, key=lambda name: name != checkpoint.record.get("task"))


def open_task(
    checkpoint: Checkpoint, name: str | None, overrides: Mapping[str, Any], dtype: str
) -> Task:
    possible = tasks_of(checkpoint)
    if name:
        choose("task", name, TASKS)
    require(
        possible and name in (None, *possible),
        f"{checkpoint.folder} has no head for {name or 'a task'}. Train one with `finetune`.",
    )
    if checkpoint.record:
        config = ConfigDict(checkpoint.record["config"])
    else:  # its labels may be LABEL_0 or NEGATIVE, where the data says 0
        has_numbers = any(map(str.isdecimal, checkpoint.model.labels))
        config = configs.get_config("finetune", {"labels_by_number": not has_numbers})
    config = configs.override(config, overrides)
    model = checkpoint.model.clone(config=checkpoint.model.config.replace(dtype=dtype))
    return TASKS[name or possible[0]](model, checkpoint.tokenizer, config)


def read_items(kind: type[Task], data: Data, reading: Reading) -> Iterator[Item]:
    is_empty = True
    for name in as_names(data):
        for part in [name] if name.startswith(catalogue.PREFIX) else find_files(name):
            for item in kind.read(str(part), reading):
                is_empty = False
                yield item
    require(not is_empty, f"There are no examples in {', '.join(as_names(data))}.")
