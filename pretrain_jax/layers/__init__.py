"""The one Transformer and its parts, as stateless `flax.linen` modules."""

from pretrain_jax.layers.basic import Dense, Norm
from pretrain_jax.layers.block import MLP, Attention, Block
from pretrain_jax.layers.cache import Cache
from pretrain_jax.layers.config import TransformerConfig
from pretrain_jax.layers.embeddings import Embeddings
from pretrain_jax.layers.transformer import Output, Transformer

__all__ = [
    "MLP",
    "Attention",
    "Block",
    "Cache",
    "Dense",
    "Embeddings",
    "Norm",
    "Output",
    "Transformer",
    "TransformerConfig",
]
