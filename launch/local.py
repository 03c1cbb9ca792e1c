"""Runs a command as several hosts on this machine.

python -m launch.local --processes 4 -- python -m pretrain_jax pretrain ...
"""

import argparse
import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Sequence
from typing import IO

from launch.common import (
    MISTAKE,
    STOPPED,
    add_restarts,
    at_least,
    fail,
    parse,
    require_command,
    say,
)

GRACE = 60  # seconds for the rest to follow a process that has ended in good order


def environments(processes: int, gpus: int) -> list[dict[str, str]]:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    shared = dict(os.environ, JAX_NUM_PROCESSES=str(processes))
    shared |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
    each = [shared | {"JAX_PROCESS_ID": str(number)} for number in range(processes)]
    for number, own in enumerate(each):
        own["JAX_LOCAL_DEVICE_IDS"] = ",".join(map(str, range(number * gpus, (number + 1) * gpus)))
    return each


def _relay(number: int, stream: IO[bytes]) -> None:
    for line in stream:
        say(f"[{number}] {line.decode(errors='replace').rstrip()}")


class Group:
    """The first process keeps the terminal, and the others' lines are labelled."""

    def __init__(self) -> None:
        self.processes: list[subprocess.Popen[bytes]] = []
        self.signals = 0

    def stop(self, *_: object) -> None:
        """Asked once, they save and end. Asked again, they are killed."""
        self.signals += 1
        self._send(signal.SIGTERM if self.signals == 1 else signal.SIGKILL)

    def _send(self, number: int) -> None:
        for process in self.processes:
            with contextlib.suppress(ProcessLookupError):
                # SIGKILL also goes to its workers, which could not clean up after it.
                (os.killpg if number == signal.SIGKILL else os.kill)(process.pid, number)

    def run(self, command: Sequence[str], environments: Sequence[dict[str, str]]) -> int:
        self.processes, relays = [], []
        try:
            for number, environment in enumerate(environments):
                out, err = (subprocess.PIPE, subprocess.STDOUT) if number else (None, None)
                process = subprocess.Popen(
                    command, env=environment, stdout=out, stderr=err, start_new_session=True
                )
                self.processes.append(process)
                if number:
                    relays.append(threading.Thread(target=_relay, args=(number, process.stdout)))
                    relays[-1].start()
            return self._wait()
        finally:
            self._send(signal.SIGKILL)
            for process in self.processes:
                process.wait()
            for relay in relays:
                relay.join()

    def _wait(self) -> int:
        """The status of the first to fail. The others would wait for it for ever."""
        deadline = float("inf")
        while True:
            ended = [
                s if s >= 0 else 128 - s for p in self.processes if (s := p.poll()) is not None
            ]
            if failures := [status for status in ended if status not in (0, STOPPED)]:
                return MISTAKE if MISTAKE in failures else failures[0]
            if STOPPED in ended:
                deadline = min(deadline, time.monotonic() + GRACE)
            if len(ended) == len(self.processes) or time.monotonic() > deadline:
                return max(ended)
            time.sleep(0.05)


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m launch.local", description=__doc__)
    parser.add_argument("--processes", type=at_least(1), required=True, metavar="N")
    meaning = "for each process, where there are any (default: 1)"
    parser.add_argument("--gpus", type=at_least(1), default=1, metavar="N", help=meaning)
    add_restarts(parser, 0)
    options, group = parse(parser, argv), Group()
    require_command(options)
    for number in (signal.SIGTERM, signal.SIGINT, signal.SIGHUP):
        signal.signal(number, group.stop)
    for left in reversed(range(options.restarts + 1)):
        try:
            status = group.run(options.command, environments(options.processes, options.gpus))
        except OSError as error:
            fail(f"Cannot run {options.command[0]}: {error.strerror}.")
        if status in (0, MISTAKE, STOPPED) or group.signals or not left:
            break
        say(f"A process ended with status {status}. Starting all again.")
    return status


if __name__ == "__main__":
    sys.exit(main())
