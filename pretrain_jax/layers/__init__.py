"""The one Transformer and its parts, as stateless `flax.linen` modules."""

from pretrain_jax.layers.attention import Attention
from pretrain_jax.layers.basic import Dense, Norm
from pretrain_jax.layers.block import MLP, Block
from pretrain_jax.layers.cache import Cache, Memory
from pretrain_jax.layers.config import TransformerConfig
from pretrain_jax.layers.embeddings import Embeddings
from pretrain_jax.layers.stack import Output
from pretrain_jax.layers.transformer import Transformer

__all__ = [
    "MLP",
    "Attention",
    "Block",
    "Cache",
    "Dense",
    "Embeddings",
    "Memory",
    "Norm",
    "Output",
    "Transformer",
    "TransformerConfig",
]
