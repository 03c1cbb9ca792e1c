"""Gradient steps on only those rows of an embedding table that a batch touches."""

from typing import Any, NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

Table = Float[Array, "words width"]
MOST_AT_ONCE = 0.5  # the rate times the load, for one row in one update
_BUCKETS = 1 << 12
_IN_BOUNDS: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}


class Update(NamedTuple):
    input: Table
    output: Table
    loss: Float[Array, ""]  # before the update, and summed over the pairs
    pairs: Float[Array, ""]
    gradient: Float[Array, "*rows width"]  # of the inputs


def fetch(table: Table, ids: Int[Array, "*rows"]) -> Float[Array, "*rows width"]:
    """Follow each with its `move`. After a read that no write depends on, XLA copies the table."""
    return table.at[ids].get(**_IN_BOUNDS)


def move(
    table: Table,
    ids: Int[Array, "*rows"],
    by: Float[Array, "*rows width"],
    load: Float[Array, "*rows"],
    rate: Array,
) -> Table:
    """`load` is how hard the pairs pull at each row: about 1 for a pair that is all wrong."""
    buckets = ids % _BUCKETS  # cheaper to add up in than a whole vocabulary
    load = jnp.zeros(_BUCKETS).at[buckets].add(load)[buckets]
    return table.at[ids].add(damped(rate, load) * by, **_IN_BOUNDS)


def damped(rate: Array, load: Float[Array, "*rows"]) -> Float[Array, "*rows 1"]:
    """On a frequent word, steps taken one by one would settle, but their sum overshoots."""
    return (rate / jnp.maximum(1, rate * load / MOST_AT_ONCE))[..., None]
