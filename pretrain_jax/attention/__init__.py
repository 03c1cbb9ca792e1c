"""One attention function. Masks and biases are values that compose."""

from pretrain_jax.attention.attend import attend, attention_maps
from pretrain_jax.attention.biases import Bias, lookup, relative_distance
from pretrain_jax.attention.expression import parse_mask
from pretrain_jax.attention.masks import Mask
from pretrain_jax.attention.patterns import (
    block_window,
    causal,
    chunks,
    content_stream,
    edge_blocks,
    full,
    global_tokens,
    leading,
    query_stream,
    random_blocks,
    same_document,
    sliding_window,
    unified,
    within_prefix,
)
from pretrain_jax.attention.tokens import Tokens

__all__ = [
    "Bias",
    "Mask",
    "Tokens",
    "attend",
    "attention_maps",
    "block_window",
    "causal",
    "chunks",
    "content_stream",
    "edge_blocks",
    "full",
    "global_tokens",
    "leading",
    "lookup",
    "parse_mask",
    "query_stream",
    "random_blocks",
    "relative_distance",
    "same_document",
    "sliding_window",
    "unified",
    "within_prefix",
]
