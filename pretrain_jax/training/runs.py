"""Taking a workdir and starting a run in it, on one host or many."""

import contextlib
from typing import Any

import jax
from jax.experimental import multihost_utils

from pretrain_jax.text.tokenizer import Tokenizer
from pretrain_jax.workdir import Workdir


def claim(workdir: Workdir) -> contextlib.AbstractContextManager[None]:
    return workdir.lock() if jax.process_index() == 0 else contextlib.nullcontext()


def begin(workdir: Workdir, record: dict[str, Any], tokenizer: Tokenizer) -> None:
    """The first host writes, once every host has checked the folder."""
    multihost_utils.sync_global_devices("checked")
    if jax.process_index() == 0:
        workdir.write(record)
        tokenizer.save(workdir.path)
