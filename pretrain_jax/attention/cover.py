"""Which blocks of a mask can hold a visible pair, worked out from its predicate before any data."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from pretrain_jax.attention import bounds
from pretrain_jax.attention.bounds import Bounds
from pretrain_jax.attention.masks import Mask, Picked, Predicate
from pretrain_jax.attention.tokens import Tokens, pair_up
from pretrain_jax.sharding import platform

_SAME, _OTHERS = (0, 0), [(1, 2**31 - 1), (1 - 2**31, -1)]  # differences of document numbers


def block_size(mask: Mask, tokens: Tokens, heads: int) -> int:
    if picked := [part.size for part in mask.gathered if isinstance(part, Picked)]:
        return picked[0]
    if platform() != "cpu":
        return 128
    # Larger blocks compute more hidden pairs, and gather each key less often.
    return min((64, 128), key=lambda n: cover(mask, tokens, heads, n).sum(1).mean() * (n + 32))


def cover(mask: Mask, tokens: Tokens, heads: int, size: int) -> Bool[np.ndarray, "blocks blocks"]:
    """For rows that attend to themselves, apart from what the mask gathers.

    Only the shapes of `tokens` are read. They must be laid out as `Tokens.of` does it: slots count
    up from 0, a document's tokens lie together, and its indices count up with the slots.
    """
    if any(isinstance(part, Picked) and part.size != size for part in mask.gathered):
        return np.ones((-(-tokens.slot.shape[1] // size),) * 2, bool)
    return _may_see(mask.rest or mask.visible, tokens, heads, size, [_SAME, *_OTHERS])


def _one_pair(tokens: Tokens) -> tuple[Tokens, Tokens]:
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, 1, *x.shape[2:]), x.dtype), tokens)
    return jax.eval_shape(lambda tokens: pair_up(tokens, tokens, 1), one)


def _may_see(
    visible: Predicate, tokens: Tokens, heads: int, size: int, gaps: Sequence[tuple[int, int]]
) -> Bool[np.ndarray, "blocks blocks"]:
    """If the key's document number less the query's lies in one of the ranges `gaps`."""
    length, pair = tokens.slot.shape[1], _one_pair(tokens)
    first, predicate = np.arange(0.0, length, size), jax.make_jaxpr(visible)(*pair)
    found = np.zeros((len(first), len(first)), bool)

    def side(low: np.ndarray, is_shared: bool) -> Any:
        slot = Bounds(low, np.minimum(low + size, length) - 1)
        unknown = jax.tree.map(lambda field: bounds.anything(field.dtype), pair[0])
        return unknown.replace(
            slot=slot,
            # In one document, two indices lie as far apart as their slots.
            index=Bounds(0.0, slot.high, "start" * is_shared, slot),
            document=unknown.document._replace(base="document", offset=Bounds(0.0, 0.0)),
            head=Bounds(0.0, heads - 1.0),
        )

    for low, high in gaps:
        query, key = side(first[:, None], low == 0), side(first[None], low == 0)
        key = key.replace(document=key.document._replace(offset=Bounds(float(low), float(high))))
        inputs = jax.tree.leaves((query, key), is_leaf=lambda leaf: isinstance(leaf, Bounds))
        found |= bounds.evaluate(predicate, inputs)[0].high > 0
    return found


def _fields_read(mask: Mask, tokens: Tokens) -> set[str]:
    """Apart from places and documents that are only compared between the query and the key."""
    pair = _one_pair(tokens)
    graph = jax.make_jaxpr(mask.visible)(*pair).jaxpr
    paths = [path for path, _ in jax.tree.leaves_with_path(pair)]
    names = {id(var): path[1].name for var, path in zip(graph.invars, paths, strict=True)}
    found = {names[id(var)] for var in graph.outvars if id(var) in names}
    for step in graph.eqns:
        read = [names[id(var)] for var in step.invars if id(var) in names]
        is_compared = len(read) == 2 and step.primitive.name in bounds.RELATIVE
        if not (is_compared and read[0] == read[1] and read[0] in ("slot", "index", "document")):
            found.update(read)
    return found


def follows_rows(mask: Mask) -> bool:
    """Whether a document's mask depends on where in a row it lies, or on what else is there."""
    return bool(mask.gathered or _fields_read(mask, Tokens.abstract(1)) & {"slot", "last"})


def is_static(mask: Mask, tokens: Tokens) -> bool:
    """Whether it is one pattern for all rows and heads, and hides all other documents."""
    length = tokens.slot.shape[1]
    return _fields_read(mask, tokens) <= {"slot"} and not np.any(
        _may_see(mask.visible, tokens, 1, length, _OTHERS)
    )


def share(mask: Mask, tokens: Tokens, heads: int) -> float:
    """The part of all scores that the blocked route would compute."""
    size, length = block_size(mask, tokens, heads), tokens.slot.shape[1]
    keys = cover(mask, tokens, heads, size).sum(1).mean() * size
    for part in mask.gathered:
        if isinstance(part, Picked):
            paired = jax.eval_shape(lambda t, part=part: part.blocks(pair_up(t, t, 1)[0]), tokens)
            keys += size * len(paired)
        else:
            keys += 2 * part.room
    return float(keys / length)
