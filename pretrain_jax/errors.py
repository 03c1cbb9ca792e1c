"""The failures that the command line reports without a traceback."""

import difflib
from collections.abc import Iterable, Mapping
from typing import TypeVar

T = TypeVar("T")


class UserError(ValueError):
    """Bad input. The message names the cause and the remedy."""


class RunError(RuntimeError):
    """A run that had to stop. What it saved earlier is whole."""


class Stopped(RunError):
    """A run that was asked to stop, and has saved its state."""


def suggest(name: str, known: Iterable[str]) -> str:
    """The remedy for a misspelt `name`."""
    known = sorted(known)
    close = difflib.get_close_matches(name, known, n=1, cutoff=0.7)
    return f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(known)}."


def choose(what: str, name: str, options: Mapping[str, T]) -> T:
    """`options[name]`, or an error that says what else there is."""
    if name not in options:
        raise UserError(f"Unknown {what} {name!r}. {suggest(str(name), options)}")
    return options[name]


def require(condition: object, message: str) -> None:
    if not condition:
        raise UserError(message)
