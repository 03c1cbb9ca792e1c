"""One attention function. Masks and biases are values that compose."""

from pretrain_jax.attention.attend import attend, attention_weights
from pretrain_jax.attention.biases import Bias, lookup, relative_distance
from pretrain_jax.attention.expression import parse_mask
from pretrain_jax.attention.masks import (
    Mask,
    causal,
    full,
    global_tokens,
    same_document,
    sliding_window,
    within_prefix,
)
from pretrain_jax.attention.tokens import Tokens

__all__ = [
    "Bias",
    "Mask",
    "Tokens",
    "attend",
    "attention_weights",
    "causal",
    "full",
    "global_tokens",
    "lookup",
    "parse_mask",
    "relative_distance",
    "same_document",
    "sliding_window",
    "within_prefix",
]
