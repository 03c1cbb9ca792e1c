"""Finds configs by name, and overrides their fields."""

import ast
import contextlib
import copy
import inspect
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from pretrain_jax.errors import UserError, require, suggest

# A wheel holds the configs inside the package; a checkout holds them beside it.
_PACKAGE = Path(__file__).parent
FOLDER = next(f for f in (_PACKAGE / "configs", _PACKAGE.parent / "configs") if f.is_dir())


def names() -> list[str]:
    return sorted(path.stem for path in FOLDER.glob("*.py"))


def split(spec: str) -> tuple[str, str]:
    name, colon, size = spec.rpartition(":")
    return (name, size) if colon and not size.endswith(".py") else (spec, "")


def read_file(name: str) -> dict[str, Any]:
    """What a config file defines. `name` is one of ours, or a path that ends in `.py`."""
    if name.endswith(".py"):
        require(Path(name).is_file(), f"There is no config file {name}.")
    else:
        require(name in names(), f"Unknown config {name!r}. {suggest(name, names())}")
    defined = runpy.run_path(name if name.endswith(".py") else str(FOLDER / f"{name}.py"))
    require("get_config" in defined, f"{name} should define get_config(size).")
    return defined


def get_config(spec: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """The config `NAME[:SIZE]`, with `overrides` such as `{"optimizer.learning_rate": 1e-3}`."""
    name, size = split(spec)
    make = read_file(name)["get_config"]
    parameters = list(inspect.signature(make).parameters.values())
    require(parameters or not size, f"{name} has no sizes, so leave out ':{size}'.")
    if parameters and not size and parameters[0].default is inspect.Parameter.empty:
        size = "tiny"
    return override(make(size) if size else make(), overrides or {})


def override(config: ConfigDict, overrides: Mapping[str, Any]) -> ConfigDict:
    """A locked copy with other values. Text is read as the type of the field that it goes to."""
    config = copy.deepcopy(config).lock()
    fields = flatten(config.to_dict())
    for path, value in overrides.items():
        if path not in fields:
            same_name = [field for field in fields if field.endswith(f".{path}")]
            hint = suggest(same_name[0] if same_name else path, fields)
            raise UserError(f"The config has no field {path!r}. {hint}")
        *parents, name = path.split(".")
        node = config
        for parent in parents:
            node = node[parent]
        node[name] = _convert(path, value, fields[path])
    return config


def flatten(tree: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for name, value in tree.items():
        is_node = isinstance(value, Mapping)
        flat |= flatten(value, f"{prefix}{name}.") if is_node else {prefix + name: value}
    return flat


def _convert(path: str, given: Any, old: Any) -> Any:
    value = given
    if isinstance(given, str) and not isinstance(old, str):
        with contextlib.suppress(ValueError, SyntaxError):
            value = ast.literal_eval(given.capitalize() if isinstance(old, bool) else given)
    if isinstance(old, tuple | list):
        is_words = isinstance(value, str) and "(" not in value  # a mask's arguments hold commas
        items = [word.strip() for word in value.split(",")] if is_words else value
        items = items if isinstance(items, tuple | list) else [items]
        return type(old)(_convert(path, item, old[0]) if old else str(item) for item in items)
    if old is None or type(value) is type(old):
        return value
    # 1e5 steps, a rate of 0 and a switch of 1 are all clear.
    are_numbers = isinstance(value, int | float) and isinstance(old, int | float)
    if are_numbers and abs(value) < 2**63 and type(old)(value) == value:
        return type(old)(value)
    raise UserError(f"config.{path} takes {type(old).__name__} values like {old!r}, not {given!r}.")
