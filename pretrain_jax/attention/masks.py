"""Masks: predicates on a query token and a key token, combined with `&`, `|` and `~`."""

import dataclasses
import operator
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int

from pretrain_jax.attention.tokens import Tokens, pair_up
from pretrain_jax.errors import require

Grid = Bool[Array, "#batch #heads #q #k"]
Predicate = Callable[[Tokens, Tokens], Grid]


class Scattered(NamedTuple):
    """Tokens that may lie anywhere. In blocks they would fill most, so a route gathers them."""

    marks: Callable[[Tokens], Bool[Array, "..."]]
    room: int  # the most that a row may hold

    def find(self, tokens: Tokens) -> tuple[Int[Array, "batch room"], Bool[Array, "batch room"]]:
        """Their places, and which of those are used. Too many is an error, except under jit."""
        marked = self.marks(tokens) & tokens.valid
        if not isinstance(marked, jax.core.Tracer):
            most = int(marked.sum(1).max())
            require(
                most <= self.room,
                f"A row holds {most} global tokens, but its mask has room for {self.room}. "
                "Raise `room` in model.masks.",
            )
        places = jnp.argsort(~marked, axis=1, stable=True)[:, : self.room]
        return places, jnp.take_along_axis(marked, places, axis=1)

    def overflows(self, tokens: Tokens) -> Bool[Array, " batch"]:
        return (self.marks(tokens) & tokens.valid).sum(1) > self.room


class Picked(NamedTuple):
    """Blocks of keys that each block of queries chooses as the model runs; -1 is none."""

    blocks: Callable[[Tokens], list[Int[Array, "..."]]]
    size: int


@dataclasses.dataclass(frozen=True)
class Mask:
    visible: Predicate
    # A promise that no query sees a later slot, which lets a route skip that half.
    is_causal: bool = False
    gathered: tuple[Scattered | Picked, ...] = ()
    rest: Predicate | None = None  # `visible`, for the pairs that nothing gathered touches

    def __and__(self, other: "Mask") -> "Mask":
        return _combine(operator.and_, self.is_causal or other.is_causal, self, other)

    def __or__(self, other: "Mask") -> "Mask":
        return _combine(operator.or_, self.is_causal and other.is_causal, self, other)

    def __invert__(self) -> "Mask":
        return _combine(operator.invert, False, self)

    @classmethod
    def gathering(cls, visible: Predicate, part: Scattered | Picked) -> "Mask":
        """A mask that shows only what `part` touches."""
        return cls(visible, gathered=(part,), rest=lambda query, key: jnp.array(False))

    def scattered(self) -> Scattered | None:
        """All its scattered tokens as one set."""
        parts = [part for part in self.gathered if isinstance(part, Scattered)]
        if not parts:
            return None
        return Scattered(
            lambda tokens: jnp.stack([part.marks(tokens) for part in parts]).any(0),
            sum(part.room for part in parts),
        )

    def at(self, query: Tokens, key: Tokens) -> Grid:
        """For tokens that are paired up. Padding sees nothing, and nothing sees it."""
        return self.visible(query, key) & query.valid & key.valid

    def grid(self, query: Tokens, key: Tokens, heads: int = 1) -> Bool[Array, "#batch #heads q k"]:
        """Who sees whom."""
        return self.at(*pair_up(query, key, heads))


def _combine(join: Callable[..., Grid], is_causal: bool, *masks: Mask) -> Mask:
    return Mask(
        lambda query, key: join(*(mask.visible(query, key) for mask in masks)),
        is_causal,
        tuple(part for mask in masks for part in mask.gathered),
        lambda query, key: join(*((mask.rest or mask.visible)(query, key) for mask in masks)),
    )
