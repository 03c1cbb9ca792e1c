"""What the hosts of one run agree on, outside the train step."""

import itertools
import signal
import threading
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from orbax.checkpoint import multihost

_A_WEEK = 7 * 24 * 3600 * 1000  # milliseconds
_meetings = itertools.count()


def meet() -> None:
    """Waits for every host, however long one prepares its data. A collective would time out."""
    multihost.get_barrier_sync_fn()(key=f"meeting_{next(_meetings)}", timeout_ms=_A_WEEK)


def from_first(make: Callable[[], str]) -> str:
    """Only the first host calls `make`, and all get its result."""
    data = np.frombuffer(make().encode() if jax.process_index() == 0 else b"", np.uint8)
    if jax.process_count() > 1:
        meet()
        size = int(multihost_utils.broadcast_one_to_all(len(data)))
        data = multihost_utils.broadcast_one_to_all(np.pad(data, (0, size - len(data))))
    return np.asarray(data, np.uint8).tobytes().decode()


class Termination:
    """Turns a SIGTERM to any host into a request that all hear at the same step."""

    def __init__(self, mesh: Mesh) -> None:
        self.is_asked, self.mesh = False, mesh
        self._any = jax.jit(jax.numpy.any, out_shardings=NamedSharding(mesh, PartitionSpec()))

    def poll(self) -> Callable[[], bool]:
        """Call this before a step is launched, and its result after. The device never waits."""
        if jax.process_count() == 1:
            return lambda: self.is_asked
        each = NamedSharding(self.mesh, PartitionSpec(self.mesh.axis_names))
        own = np.array([self.is_asked])
        vote = self._any(jax.make_array_from_callback((self.mesh.size,), each, lambda _: own))
        return lambda: bool(vote)

    def __enter__(self) -> "Termination":
        self._before: Any = None
        if threading.current_thread() is threading.main_thread():
            self._before = signal.signal(signal.SIGTERM, lambda *_: setattr(self, "is_asked", True))
        return self

    def __exit__(self, *_: Any) -> None:
        if self._before is not None:
            signal.signal(signal.SIGTERM, self._before)
