"""What the launchers share: how a command is given, and what its exit status means."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import NoReturn

MISTAKE = 2  # the user's, which running again cannot mend
STOPPED = 143  # by SIGTERM, after saving


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def fail(message: str) -> NoReturn:
    say(f"error: {message}")
    sys.exit(MISTAKE)


def at_least(least: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return count


def add_restarts(parser: argparse.ArgumentParser, default: int) -> None:
    meaning = f"how often to start again after a host has crashed (default: {default})"
    parser.add_argument("--restarts", type=at_least(0), default=default, metavar="N", help=meaning)


def parse(parser: argparse.ArgumentParser, argv: Sequence[str] | None) -> argparse.Namespace:
    """Everything after `--` is the `command`, word for word."""
    words = list(sys.argv[1:] if argv is None else argv)
    end = words.index("--") if "--" in words else len(words)
    options = parser.parse_args(words[:end])
    options.command = words[end + 1 :]
    return options


def require_command(options: argparse.Namespace) -> None:
    if not options.command:
        fail("Give the command after --, as in: -- python -m pretrain_jax pretrain ...")
