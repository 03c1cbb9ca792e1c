"""Interval arithmetic on a traced function: bounds on its result, from bounds on its inputs.

An operation without a rule here can give any value of its type, so the bounds always hold.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core


class Bounds(NamedTuple):
    """The least and the greatest value. False is 0 and True is 1."""

    low: Any
    high: Any
    # For a value that is `offset` plus something unknown: a name for that unknown, and the offset.
    base: str = ""
    offset: "Bounds | None" = None


def _corners(operation: Callable[[Any, Any], Any], a: Bounds, b: Bounds) -> Bounds:
    values = np.broadcast_arrays(*(operation(x, y) for x in a[:2] for y in b[:2]))
    return Bounds(np.min(values, 0), np.max(values, 0))


def _equal(a: Bounds, b: Bounds) -> Bounds:
    return Bounds((a.low >= b.high) & (a.high <= b.low), (a.low <= b.high) & (a.high >= b.low))


def _not(a: Bounds) -> Bounds:
    return Bounds(1.0 - a.high, 1.0 - a.low)


def _select(which: Bounds, *cases: Bounds) -> Bounds:
    low, high = np.array(np.inf), np.array(-np.inf)
    for n, case in enumerate(cases):
        may = (which.low <= n) & (n <= which.high)
        low = np.where(may, np.minimum(low, case.low), low)
        high = np.where(may, np.maximum(high, case.high), high)
    return Bounds(low, high)


def _modulo(a: Bounds, b: Bounds) -> Bounds | None:
    if np.min(b.low) < 1:
        return None
    is_straight = (b.low == b.high) & (a.low // b.low == a.high // b.low)  # it never wraps
    return Bounds(is_straight * (a.low % b.low), np.where(is_straight, a.high % b.low, b.high - 1))


# For these, an unknown that both sides share cancels.
RELATIVE: dict[str, Callable[..., Bounds | None]] = {
    "sub": lambda a, b: Bounds(a.low - b.high, a.high - b.low),
    "lt": lambda a, b: Bounds(a.high < b.low, a.low < b.high),
    "le": lambda a, b: Bounds(a.high <= b.low, a.low <= b.high),
    "gt": lambda a, b: Bounds(a.low > b.high, a.high > b.low),
    "ge": lambda a, b: Bounds(a.low >= b.high, a.high >= b.low),
    "eq": _equal,
    "ne": lambda a, b: _not(_equal(a, b)),
}
_ANY_TYPE: dict[str, Callable[..., Bounds | None]] = {
    "select_n": _select,
    "broadcast_in_dim": lambda a: a,
    "reshape": lambda a: a,
    "squeeze": lambda a: a,
    "max": lambda a, b: _corners(np.maximum, a, b),
    "min": lambda a, b: _corners(np.minimum, a, b),
}
_RULES: dict[str, dict[str, Callable[..., Bounds | None]]] = {  # by the kind of the result
    "b": {
        **_ANY_TYPE,
        **RELATIVE,
        "and": _ANY_TYPE["min"],
        "or": _ANY_TYPE["max"],
        "not": _not,
        "convert_element_type": lambda a: _not(_equal(a, Bounds(0, 0))),
    },
    "i": {
        **_ANY_TYPE,
        "sub": RELATIVE["sub"],
        "add": lambda a, b: Bounds(a.low + b.low, a.high + b.high),
        "mul": lambda a, b: _corners(np.multiply, a, b),
        "neg": lambda a: Bounds(-a.high, -a.low),
        "abs": lambda a: Bounds(
            np.maximum(np.maximum(a.low, -a.high), 0), np.maximum(-a.low, a.high)
        ),
        "floor_divide": lambda a, b: _corners(np.floor_divide, a, b) if np.min(b.low) > 0 else None,
        "remainder": _modulo,
        "convert_element_type": lambda a: a,
    },
}


def anything(dtype: Any) -> Bounds:
    if dtype == np.bool_:
        return Bounds(0.0, 1.0)
    if jax.dtypes.issubdtype(dtype, np.integer):
        return Bounds(float(np.iinfo(dtype).min), float(np.iinfo(dtype).max))
    return Bounds(-np.inf, np.inf)


def _of_constant(value: Any, dtype: Any) -> Bounds:
    """Floats round and can be NaN, so nothing is known of them."""
    if isinstance(value, jax.core.Tracer) or getattr(dtype, "kind", "") not in ("b", "i"):
        return anything(dtype)
    array = np.asarray(value, float)
    return Bounds(array.min(), array.max()) if array.size else anything(dtype)


def evaluate(function: core.ClosedJaxpr, inputs: Sequence[Bounds]) -> list[Bounds]:
    graph = function.jaxpr
    known: dict[Any, Bounds] = dict(zip(graph.invars, inputs, strict=True))
    for variable, value in zip(graph.constvars, function.consts, strict=True):
        known[variable] = _of_constant(value, variable.aval.dtype)

    def read(atom: Any) -> Bounds:
        is_literal = isinstance(atom, core.Literal)
        return _of_constant(atom.val, atom.aval.dtype) if is_literal else known[atom]

    for step in graph.eqns:
        results = _apply(step, [read(atom) for atom in step.invars])
        known |= dict(zip(step.outvars, results, strict=True))
    return [read(atom) for atom in graph.outvars]


def _apply(step: Any, inputs: list[Bounds]) -> list[Bounds]:
    widest = [anything(variable.aval.dtype) for variable in step.outvars]
    name = step.primitive.name
    if name in ("jit", "pjit"):
        name = step.params["name"]
        if name not in ("floor_divide", "remainder"):
            return evaluate(step.params["jaxpr"], inputs)
    if any(np.isinf(bounds.high).any() for bounds in inputs) or len(widest) != 1:
        return widest
    if name == "gather" and step.params["mode"] == jax.lax.GatherScatterMode.CLIP:
        return [Bounds(*inputs[0][:2])]
    if name in RELATIVE and inputs[0].base and inputs[0].base == inputs[1].base:
        inputs = [bounds.offset or bounds for bounds in inputs]
    rule = _RULES.get(getattr(step.outvars[0].aval.dtype, "kind", ""), {}).get(name)
    result = rule(*inputs) if rule else None
    if result is None:
        return widest
    low, high = np.asarray(result.low, float), np.asarray(result.high, float)
    overflows = low.min() < widest[0].low or high.max() > widest[0].high
    return widest if overflows else [result._replace(low=low, high=high)]
