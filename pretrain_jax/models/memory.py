"""What a model keeps of each token for the backward pass, by formula."""

import functools
from typing import Any

from pretrain_jax.layers import TransformerConfig
from pretrain_jax.models.cost import keys_seen

_keys_seen = functools.lru_cache(32)(keys_seen)


@functools.singledispatch
def activation_bytes(config: Any, length: float, scored: float = 1.0, tensor: int = 1) -> float:
    """On one of `tensor` devices. `scored` is the share of tokens that are predicted."""
    # A few arrays for the outputs of each product.
    return 8 * config.compute_dtype.itemsize * config.products / config.width


@activation_bytes.register
def _(config: TransformerConfig, length: float, scored: float = 1.0, tensor: int = 1) -> float:
    size, inner = config.compute_dtype.itemsize, config.heads * config.head_size
    keys = _keys_seen(config, length)
    is_dense = keys >= length and config.route in ("auto", "dense")  # the others keep no scores

    def attention(keys: float) -> float:
        scores = config.heads * keys * is_dense * (4 + size * bool(config.attention_dropout))
        return size * 2 * config.width + (size * 5 * inner + scores) / tensor

    hidden = config.mlps * (2 + config.gated + config.drop_inner) * config.mlp_width
    mlp = size * (2 * config.width + hidden / tensor)
    layer, layers, tokens = attention(keys) + mlp, config.layers, 1.0 * config.layers
    total = layer * layers
    if config.encoder_layers:  # its decoder reads only the tokens that are scored
        decoder = scored * (attention(scored * keys) + attention(keys) + mlp)
        total = layer * config.encoder_layers + layers * (decoder + 2 * size * inner / tensor)
        tokens = config.encoder_layers + scored * layers
    if config.reversible:
        return 2 * layer + 16 * config.width
    # A layer's gradients take room while it is worked on.
    return 0.5 * layer + (layer + size * config.width * tokens if config.remat else total)
