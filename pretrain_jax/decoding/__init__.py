"""Greedy search, sampling and beam search, each one compiled loop over a key/value cache."""

from pretrain_jax.decoding.continuation import continue_prompts
from pretrain_jax.decoding.settings import Decoding

__all__ = ["Decoding", "continue_prompts"]
