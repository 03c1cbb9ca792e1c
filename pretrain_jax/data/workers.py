"""Makes rows in other processes, since one Python thread cannot feed eight accelerators.

Each takes the same places of every batch, so like a host it reads only its own regions. A pool that
hands out whole batches would have every worker read everything.
"""

import contextlib
import functools
import os
import pickle
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import cloudpickle
import numpy as np

from pretrain_jax.data.rows import Examples, Row
from pretrain_jax.errors import RunError


def _cached(function: Callable[..., Any], maxsize: int | None) -> Callable[..., Any]:
    return functools.lru_cache(maxsize)(function)


_CACHE: Any = type(_cached(abs, 0))


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        """A cache around a method or a closure has no name to be found by, so it starts anew."""
        if isinstance(value, _CACHE):
            inner = value.__wrapped__
            if hasattr(inner, "__self__") or "<locals>" in inner.__qualname__:
                return _cached, (inner, value.cache_parameters()["maxsize"])
        return super().reducer_override(value)


class Workers:
    """`batch` is that of `rows`. The processes start on first use, and end with this object."""

    def __init__(self, rows: Examples, count: int) -> None:
        self.rows, self.count = rows, count

    @functools.cached_property
    def _processes(self) -> list[Any]:
        # They must find a user's recipe, and leave the accelerators alone.
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "JAX_PLATFORMS": "cpu"}
        pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        command = [sys.executable, "-m", __name__]
        processes = [subprocess.Popen(command, env=environment, **pipes) for _ in range(self.count)]
        weakref.finalize(self, _end, processes)
        for process in processes:
            _send(process.stdin, self.rows)
        return processes

    def batch(self, examples: Sequence[int]) -> Row:
        shares = [share for share in np.array_split(examples, self.count) if len(share)]
        try:
            for process, share in zip(self._processes, shares, strict=False):
                _send(process.stdin, share.tolist())
            parts = [pickle.load(process.stdout) for process in self._processes[: len(shares)]]
        except (EOFError, BrokenPipeError):
            raise RunError("A process that reads the data died. Is memory short?") from None
        for part in parts:
            if isinstance(part, Exception):
                raise part
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _send(pipe: Any, value: Any) -> None:
    _Pickler(pipe, pickle.HIGHEST_PROTOCOL).dump(value)
    pipe.flush()


def _end(processes: Sequence[subprocess.Popen[bytes]]) -> None:
    for process in processes:
        process.kill()
        process.wait()


def _serve() -> None:
    for number in (signal.SIGTERM, signal.SIGINT):  # the run still needs rows while it stops
        signal.signal(number, signal.SIG_IGN)
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # in case a sampler prints
    with contextlib.suppress(EOFError, BrokenPipeError):  # the run has ended, however it did
        rows = pickle.load(sys.stdin.buffer)
        while True:
            examples = pickle.load(sys.stdin.buffer)
            try:
                answer = rows.batch(examples)
            except Exception as error:
                answer = error
            _send(answers, answer)


if __name__ == "__main__":
    _serve()
