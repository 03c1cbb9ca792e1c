"""First weights under which each head attends to one neighbour: the next, the last, and so on.

From random weights, a masked LM stays at the unigram loss for thousands of steps, until some head
happens on the neighbours. These skip that plateau and leave the architecture as it is. Positions
start as rotating pairs in the first columns, and a head's queries turn them by its offset. Under
rotary positions, every token starts with the same first two columns, and heads read those.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from pretrain_jax.layers.config import TransformerConfig


def _frequencies(config: TransformerConfig, depth: int = 0) -> np.ndarray:
    pairs = config.head_size // 2
    base = (
        config.rotary_bases[depth % len(config.rotary_bases)]
        if config.positions == "rotary"
        else 100
    )
    return base ** (-np.arange(pairs) / pairs)


def _fill(corner: np.ndarray) -> Callable[..., Array]:
    def init(key: Array, shape: tuple[int, int], dtype: jnp.dtype) -> Array:
        padding = [(0, size - used) for size, used in zip(shape, corner.shape, strict=True)]
        return jnp.asarray(np.pad(corner, padding), dtype)

    return init


def positions(config: TransformerConfig) -> Callable[..., Array]:
    angles = np.outer(np.arange(config.position_offset + config.max_length), _frequencies(config))
    waves = np.hstack([np.cos(angles), np.sin(angles)])
    return _fill(waves * config.position_std * np.sqrt(2 * config.table_width / config.head_size))


def projection(config: TransformerConfig, turned: bool, depth: int) -> Callable[..., Array]:
    """The keys' weight, or with `turned` the queries'."""
    blocks = []
    for head in range(config.heads):
        offset = (head // 2 + 1) * (-1) ** head * turned
        cos, sin = (np.diag(f(offset * _frequencies(config, depth))) for f in (np.cos, np.sin))
        blocks.append(np.block([[cos, sin], [-sin, cos]]))
    weight = np.hstack(blocks).T
    if config.positions == "rotary":
        weight = np.outer(weight[:, : config.head_size // 2].sum(1), [0.45, -0.45])
    return _fill(weight)


def tokens(config: TransformerConfig) -> Callable[..., Array]:
    def init(key: Array, shape: tuple[int, int], dtype: jnp.dtype) -> Array:
        table = jax.random.truncated_normal(key, -2, 2, shape, dtype)
        return config.init_std * table.at[:, :2].set(jnp.array([3.0, -3.0]))

    return init


def widening(config: TransformerConfig) -> Callable[..., Array]:
    """The projection of narrow embeddings, which hands those first columns on."""

    def init(key: Array, shape: tuple[int, int], dtype: jnp.dtype) -> Array:
        weight = jax.random.normal(key, shape, dtype) * shape[1] ** -0.5
        return weight.at[: config.head_size].set(jnp.eye(config.head_size, shape[1]))

    return init
