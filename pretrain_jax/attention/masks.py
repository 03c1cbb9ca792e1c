"""Masks: predicates on a query token and a key token, combined with `&`, `|` and `~`."""

import dataclasses
from collections.abc import Callable

import jax.numpy as jnp
from jaxtyping import Array, Bool

from pretrain_jax.attention.tokens import Tokens, pair_up
from pretrain_jax.declared import declare
from pretrain_jax.errors import require

Grid = Bool[Array, "#batch #heads #q #k"]


@dataclasses.dataclass(frozen=True)
class Mask:
    visible: Callable[[Tokens, Tokens], Grid]
    # A promise that no query sees a later slot, which lets a route skip that half.
    is_causal: bool = False

    def __and__(self, other: "Mask") -> "Mask":
        return Mask(
            lambda query, key: self.visible(query, key) & other.visible(query, key),
            self.is_causal or other.is_causal,
        )

    def __or__(self, other: "Mask") -> "Mask":
        return Mask(
            lambda query, key: self.visible(query, key) | other.visible(query, key),
            self.is_causal and other.is_causal,
        )

    def __invert__(self) -> "Mask":
        return Mask(lambda query, key: ~self.visible(query, key))

    def grid(self, query: Tokens, key: Tokens, heads: int = 1) -> Bool[Array, "#batch #heads q k"]:
        """Who sees whom. Padding sees nothing, and nothing sees it."""
        query, key = pair_up(query, key, heads)
        return self.visible(query, key) & query.valid & key.valid


@declare("mask")
def full() -> Mask:
    """Each token sees every token."""
    return Mask(lambda query, key: jnp.array(True))


@declare("mask")
def causal() -> Mask:
    """Each token sees itself and what came before (GPT).

    1 . .
    1 1 .
    1 1 1
    """
    return Mask(lambda query, key: key.slot <= query.slot, is_causal=True)


@declare("mask")
def same_document() -> Mask:
    """Documents that share a row do not see each other.

    1 1 .
    1 1 .
    . . 1
    """
    return Mask(lambda query, key: query.document == key.document)


@declare("mask")
def sliding_window(radius: int, dilation: int = 1) -> Mask:
    """Each token sees `radius` neighbours a side, `dilation` apart (Longformer).

    radius=1:  1 1 . .
               1 1 1 .
               . 1 1 1
    """
    require(radius >= 0 and dilation >= 1, "sliding_window needs radius >= 0 and dilation >= 1.")

    def visible(query: Tokens, key: Tokens) -> Grid:
        gap = abs(query.index - key.index)
        return (gap <= radius * dilation) & (gap % dilation == 0)

    return Mask(visible)


@declare("mask")
def global_tokens(first: int = 1) -> Mask:
    """Some tokens see all and are seen by all: a document's `first`, and those marked `is_global`.

    1 1 1
    1 . .
    1 . .
    """

    def is_global(tokens: Tokens) -> Grid:
        return jnp.logical_or(tokens.index < first, tokens.features.get("is_global", False))

    return Mask(lambda query, key: is_global(query) | is_global(key))


@declare("mask")
def within_prefix() -> Mask:
    """Every token sees the first segment. `causal() | within_prefix()` is UniLM's seq2seq mask.

    1 1 .
    1 1 .
    1 1 .
    """
    return Mask(lambda query, key: key.feature("segment") == 0)
