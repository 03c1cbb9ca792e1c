"""Runs a command on every worker of a TPU slice, detached from this terminal.

python -m launch.tpu_vm run NAME --zone ZONE --watch -- python -m pretrain_jax pretrain ...
"""

import argparse
import contextlib
import os
import re
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path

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
from launch.slice import SETUP, Slice, Unreachable, packed_checkout

ACTIONS = {
    "install": "Copy this checkout to every worker, and install it.",
    "start": "Start the command after -- on every worker.",
    "run": "Install, then start.",
    "status": "Print the slice's state, and each worker's.",
    "logs": "Follow the workers' output.",
    "stop": "Have the command save and end.",
}
CRASH_GRACE = 20  # seconds; hosts that have lost one of their number cannot save


def make_parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser("python -m launch.tpu_vm", description=__doc__)
    actions = top.add_subparsers(dest="action", required=True, metavar="ACTION")
    for action, meaning in ACTIONS.items():
        parser = actions.add_parser(action, help=meaning, description=meaning, allow_abbrev=False)
        parser.add_argument("name", help="of the TPU VM")
        parser.add_argument("--zone", required=True)
        parser.add_argument("--project")
        parser.add_argument("--internal-ip", action="store_true", help="as gcloud takes it")
        parser.add_argument("--dry-run", action="store_true", help="only print the gcloud lines")
        if action in ("install", "start", "run"):
            meaning = "a script that installs the checkout into ../venv, in place of ours"
            parser.add_argument("--setup", type=Path, metavar="FILE", help=meaning)
        if action in ("start", "run"):
            _add_starting(parser)
        if action == "logs":
            parser.add_argument("--worker", default="all", help="a number (default: all)")
            parser.add_argument("--lines", type=at_least(0), default=20, metavar="N")
            parser.add_argument("--no-follow", action="store_true")
        if action == "stop":
            meaning = "to save in, after which it is killed (default: 600)"
            parser.add_argument("--seconds", type=at_least(0), default=600, help=meaning)
    return top


def _add_starting(parser: argparse.ArgumentParser) -> None:
    meaning = "a variable of this environment to set there; it may be repeated"
    parser.add_argument("--env", action="append", default=[], metavar="NAME", help=meaning)
    meaning = "stay, and start again after a crash or once a pre-empted slice is back"
    parser.add_argument("--watch", action="store_true", help=meaning)
    add_restarts(parser, 3)
    meaning = "with --watch: a program to run here on pre-emption, such as one that makes it anew"
    parser.add_argument("--on-preemption", metavar="PROGRAM", help=meaning)
    parser.add_argument("--every", type=float, default=60, metavar="SECONDS", help="default: 60")


def forwarded(names: Sequence[str]) -> dict[str, str]:
    for name in names:
        if not re.fullmatch(r"[A-Za-z_][A-Za-z0-9_]*", name):
            fail("--env takes a variable's name alone. Its value comes from this environment.")
        if name not in os.environ:
            fail(f"--env {name}: that variable is not set here.")
    return {name: os.environ[name] for name in names}


def watch(tpu: Slice, launch: Callable[[bool], None], options: argparse.Namespace) -> int:
    """Until the command has ended for good. `launch(True)` also installs."""
    crashes, said, is_lost = 0, "", False
    while True:
        time.sleep(options.every)
        try:
            state, why = tpu.state(), ""
        except Unreachable as error:  # it may be deleted for now, or this machine may be offline
            state, why = "unreachable", error.args[1][-300:]
        if state != said:
            say(f"{tpu.name} is {(said := state)}. {why}")
        is_lost = state in ("PREEMPTED", "TERMINATED") or (is_lost and bool(why))
        if is_lost and options.on_preemption:  # it is tried until it succeeds
            is_lost = subprocess.run(shlex.split(options.on_preemption)).returncode != 0
        with contextlib.suppress(Unreachable):  # the next round will see why
            statuses = set(tpu.statuses().values()) if state == "READY" else {"unknown"}
            if statuses == {"0"} or "stopped" in statuses:
                return 0 if statuses == {"0"} else STOPPED
            if statuses <= {"running", "unknown", "0"}:
                continue
            tpu.stop(CRASH_GRACE, for_good=False)
            # A worker that was shut down or replaced has not crashed.
            is_replaced = bool(statuses & {"new", "idle"})
            failures = {int(s) for s in statuses if s.isdigit() and not is_replaced} - {0, STOPPED}
            crashes += bool(failures)
            if MISTAKE in failures or crashes > options.restarts:
                return MISTAKE if MISTAKE in failures else max(failures)
            say("Starting again.")
            launch(is_replaced)


def _launch(tpu: Slice, options: argparse.Namespace) -> int:
    starts = options.action != "install"
    if starts:
        require_command(options)
    environment = forwarded(options.env) if starts else {}
    if options.setup and not options.setup.is_file():
        fail(f"There is no file {options.setup}.")
    # Packed once, so that a restart days later does not pick up half-made edits.
    code, setup = packed_checkout(), options.setup.read_text() if options.setup else SETUP

    def launch(installs: bool) -> None:
        if installs:
            tpu.install(code, setup)
        if starts:
            tpu.start(options.command, environment)

    launch(options.action != "start")
    return watch(tpu, launch, options) if starts and options.watch and not tpu.dry_run else 0


def main(argv: Sequence[str] | None = None) -> int:
    options = parse(make_parser(), argv)
    tpu = Slice(options.name, options.zone, options.project, options.internal_ip, options.dry_run)
    try:
        if options.action == "logs":
            tpu.logs(options.worker, options.lines, not options.no_follow)
        elif options.action == "stop":
            tpu.stop(options.seconds, for_good=True)
        elif options.action == "status":
            if state := tpu.state():
                print(f"{tpu.name}: {state}")
            for worker, status in tpu.statuses().items() if state in ("READY", "") else ():
                print(f"worker {worker}: {'ended with ' * status.isdigit()}{status}")
        else:
            return _launch(tpu, options)
    except Unreachable as error:
        say(f"error: gcloud ended with status {error.args[0]}. {error.args[1]}")
        return 1
    except KeyboardInterrupt:
        say("Interrupted. What was started goes on; `stop` ends it.")
        return 130
    return 0


if __name__ == "__main__":
    sys.exit(main())
