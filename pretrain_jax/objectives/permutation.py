"""XLNet's objective for one row: which tokens are predicted, and in what order."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Key

LONGEST_SPAN = 5


class Permuted(NamedTuple):
    rank: Int[Array, " n"]  # for `content_stream` and `query_stream`
    slots: Int[Array, " capacity"]
    targets: Int[Array, " capacity"]
    is_target: Bool[Array, " capacity"]


def permute(
    key: Key[Array, ""], ids: Int[Array, " n"], is_text: Bool[Array, " n"], one_in: int, reused: int
) -> Permuted:
    """Targets are spans of m tokens, drawn in proportion to 1/m, each among `one_in` * m tokens.

    Other text comes first in the order. The first `reused` tokens become the next row's memory,
    and so come before all the rest, which that row will have to predict.
    """
    n, (size_key, place_key, order_key) = len(ids), jax.random.split(key, 3)
    shares = 1 / np.arange(1, LONGEST_SPAN + 1)
    sizes = 1 + jax.random.choice(
        size_key, LONGEST_SPAN, (n // one_in + 1,), p=shares / shares.sum()
    )
    starts = one_in * (jnp.cumsum(sizes) - sizes)
    starts += jax.random.randint(place_key, sizes.shape, 0, (one_in - 1) * sizes + 1)
    edges = jnp.zeros(n, int).at[starts].add(1, mode="drop").at[starts + sizes].add(-1, mode="drop")
    chosen = (jnp.cumsum(edges) > 0) & is_text
    slots = jnp.argsort(~chosen, stable=True)[: max(1, n // one_in)]
    is_late = jnp.zeros(n, bool).at[slots].set(chosen[slots]) | ~is_text
    rank = is_late * (1 + jax.random.permutation(order_key, n)) + (n + 1) * (
        jnp.arange(n) >= reused
    )
    return Permuted(rank, slots, ids[slots], chosen[slots])
