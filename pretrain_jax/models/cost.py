"""A model's arithmetic and memory, by formula: XLA's own count takes a loop's body only once."""

import functools
import math
import statistics
from typing import Any

import jax

from pretrain_jax.attention import Tokens, cover
from pretrain_jax.layers import TransformerConfig


@functools.singledispatch
def training_flops(config: Any, length: int, scored: float) -> float:
    """For one token, forward and backward. `scored` is the share of tokens that are predicted."""
    return 6 * (config.products + scored * config.width * config.vocab_size)


@training_flops.register
def _(config: TransformerConfig, length: int, scored: float) -> float:
    inner = config.heads * config.head_size
    layer = config.width * (4 * inner + (2 + config.gated) * config.mlp_width)
    total = config.layers * (layer + 2 * inner * keys_seen(config, length))
    if config.encoder_layers:  # its decoder reads only the tokens that are scored
        total = scored * (total + config.layers * 2 * inner * (config.width + length))
        total += config.layers * 2 * inner * config.width
        total += config.encoder_layers * (layer + 2 * inner * length)
    head = min((*config.cutoffs, config.vocab_size))
    return 6 * (total + scored * config.table_width * head)


def keys_seen(config: TransformerConfig, length: float) -> float:
    """The mean number that a query is scored against."""
    tokens = jax.eval_shape(lambda: Tokens.plain(1, math.ceil(length), segment=0, is_global=0))

    def seen(depth: int) -> float:
        if rounds := config.hash_rounds[depth % len(config.hash_rounds)]:
            return min(length, 2 * rounds * config.hash_chunk)
        share = cover.share(config.mask(depth), tokens, config.heads) if length >= 256 else 1
        return length * (share if share < 0.5 else 1) + config.memory

    return statistics.mean(map(seen, range(min(config.layers, 12))))


def state_bytes(parameters: int, shards: int) -> float:
    """float32 weights, gradients and Adam's two moments."""
    return 16 * parameters / shards


@functools.singledispatch
def activation_bytes(config: Any, length: float) -> float:
    """Roughly what one token keeps for the backward pass in bfloat16."""
    return 16 * config.products / config.width  # a few arrays for the outputs of each product


@activation_bytes.register
def _(config: TransformerConfig, length: float) -> float:
    layer: float = 2 * (10 * config.width + 2 * config.mlp_width)
    keys, layers = keys_seen(config, length), config.layers + config.encoder_layers
    if keys >= length:  # the blocked route keeps no scores
        layer += 2 * keys if config.route == "cudnn" else 6 * config.heads * keys
    if config.reversible:
        return layer + 8 * config.width
    return layer + 2 * config.width * layers if config.remat else layer * layers
