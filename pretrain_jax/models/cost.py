"""A model's arithmetic and memory, by formula: XLA's own count takes a loop's body only once."""

from pretrain_jax.layers import TransformerConfig


def training_flops(config: TransformerConfig, length: int, scored: float) -> float:
    """For one token, forward and backward. `scored` is the share of tokens that are predicted."""
    layer = config.width * (4 * config.width + 2 * config.mlp_width + 2 * length)
    return 6 * (config.layers * layer + scored * config.table_width * config.vocab_size)


def state_bytes(parameters: int, shards: int) -> float:
    """float32 weights, gradients and Adam's two moments."""
    return 16 * parameters / shards


def activation_bytes(config: TransformerConfig, length: float) -> float:
    """Roughly what one token keeps for the backward pass in bfloat16."""
    layer: float = 2 * (10 * config.width + 2 * config.mlp_width)
    layer += 2 * length if config.route == "cudnn" else 6 * config.heads * length
    return layer + 2 * config.width * config.layers if config.remat else layer * config.layers
