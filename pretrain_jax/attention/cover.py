"""Which blocks of a mask can hold a visible pair, worked out from its predicate before any data."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Bool

from pretrain_jax.attention import bounds
from pretrain_jax.attention.bounds import Bounds
from pretrain_jax.attention.masks import Mask, Picked
from pretrain_jax.attention.tokens import Tokens, pair_up


def block_size(mask: Mask, tokens: Tokens, heads: int) -> int:
    if picked := [part.size for part in mask.gathered if isinstance(part, Picked)]:
        return picked[0]
    if jax.default_backend() != "cpu":
        return 128
    # Larger blocks compute more hidden pairs, and gather each key less often.
    return min((64, 128), key=lambda n: cover(mask, tokens, heads, n).sum(1).mean() * (n + 32))


def cover(mask: Mask, tokens: Tokens, heads: int, size: int) -> Bool[np.ndarray, "blocks blocks"]:
    """For rows that attend to themselves, apart from what the mask gathers.

    Only the shapes of `tokens` are read. They must be laid out as `Tokens.of` does it: slots count
    up from 0, a document's tokens lie together, and its indices count up with the slots.
    """
    length = tokens.slot.shape[1]
    first = np.arange(0.0, length, size)
    found = np.zeros((len(first), len(first)), bool)
    if any(isinstance(part, Picked) and part.size != size for part in mask.gathered):
        return ~found
    one = jax.tree.map(lambda x: jax.ShapeDtypeStruct((1, 1, *x.shape[2:]), x.dtype), tokens)
    pair = jax.eval_shape(lambda tokens: pair_up(tokens, tokens, 1), one)
    predicate = jax.make_jaxpr(mask.rest or mask.visible)(*pair)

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

    # The two documents' numbers are equal, or either one is the greater by any amount.
    for low, high in ((0, 0), (1, 2**31 - 1), (1 - 2**31, -1)):
        query, key = side(first[:, None], low == 0), side(first[None], low == 0)
        key = key.replace(document=key.document._replace(offset=Bounds(float(low), float(high))))
        inputs = jax.tree.leaves((query, key), is_leaf=lambda leaf: isinstance(leaf, Bounds))
        found |= bounds.evaluate(predicate, inputs)[0].high > 0
    return found


def follows_rows(mask: Mask) -> bool:
    """Whether a document's mask depends on where in a row it lies, or on what else is there."""
    features = dict.fromkeys(["segment", "is_global", "seed", "rank", "is_query"], 0)
    one = jax.eval_shape(lambda: Tokens.plain(1, 1, **features))
    pair = jax.eval_shape(lambda tokens: pair_up(tokens, tokens, 1), one)
    graph = jax.make_jaxpr(mask.visible)(*pair).jaxpr
    query, key = jax.tree.unflatten(jax.tree.structure(pair), graph.invars)
    slots = {id(query.slot), id(key.slot)}
    for step in graph.eqns:
        read = set(map(id, step.invars))
        is_relative = read == slots and step.primitive.name in bounds.RELATIVE
        if read & {*slots, id(query.last), id(key.last)} and not is_relative:
            return True
    return bool(mask.gathered)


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
