"""Functions that a config may name by import path.

A workdir can come from a stranger, so its config may call only functions that opted in.
"""

import importlib
import importlib.util
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from pretrain_jax.errors import UserError, require

F = TypeVar("F", bound=Callable[..., Any])


def declare(kind: str) -> Callable[[F], F]:
    """Marks a function as a `"mask"` or a `"recipe"`."""

    def mark(function: F) -> F:
        function.declared_as = kind  # type: ignore[attr-defined]
        return function

    return mark


def is_declared(value: object, kind: str) -> bool:
    return getattr(value, "declared_as", None) == kind


def find(kind: str, path: str) -> Callable[..., Any]:
    """Imports `package.module.function`."""
    module, _, name = path.rpartition(".")
    # Importing a package's __main__ would run it.
    require(not any(p.startswith("_") for p in path.split(".")), f"The {kind} {path} is private.")
    try:
        function = getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError) as error:
        raise UserError(
            f"Cannot import the {kind} {path}: {error}. Install it, or put it on PYTHONPATH."
        ) from None
    require(is_declared(function, kind), f"{path} is not a {kind}: add @declare({kind!r}) to it.")
    return function


def refuse_code_in(folder: Path, path: str) -> None:
    """Fails if importing `path` would run code that came with the model in `folder`."""
    parts = path.split(".")[:-1]
    for depth in range(1, len(parts) + 1):
        try:
            spec = importlib.util.find_spec(".".join(parts[:depth]))
        except ImportError:
            spec = None
        if spec is None:
            return
        for place in filter(None, [spec.origin, *(spec.submodule_search_locations or [])]):
            require(
                not (spec.has_location or place != spec.origin)
                or not Path(place).absolute().is_relative_to(folder.absolute()),
                f"{path} would be imported from the model's own folder, {folder}. "
                "If you trust that code, move it elsewhere.",
            )
