"""A loop over groups of query blocks that gathers each group's keys, and keeps nothing else.

Autodiff would store every group's scores, and add a whole array of key gradients for each.
"""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PyTree

from pretrain_jax.sharding import platform


class Operands(NamedTuple):
    own: PyTree  # with a first axis of steps
    keyed: PyTree[Float[Array, "batch heads blocks block size"]]
    shared: PyTree


class Constants(NamedTuple):
    own: PyTree
    chosen: Int[Array, "steps batch heads count"]  # the blocks of `keyed` that each step reads
    shared: PyTree


Step = Callable[[Operands, Constants], Array]


def _unroll() -> int:
    """A CPU runs a small product on one thread, so it is given two steps to run side by side."""
    return 2 if platform() == "cpu" else 1


def _take(keyed: PyTree, chosen: Int[Array, "batch heads count"]) -> PyTree:
    take = jax.vmap(jax.vmap(lambda blocks, n: blocks.at[n].get(mode="promise_in_bounds")))
    return jax.tree.map(lambda blocks: take(blocks, chosen), keyed)


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def sweep(step: Step, operands: Operands, constants: Constants) -> Float[Array, "steps ..."]:
    def forward(_: None, inputs: PyTree) -> tuple[None, Array]:
        own, own_constants, chosen = inputs
        gathered = Operands(own, _take(operands.keyed, chosen), operands.shared)
        return None, step(gathered, Constants(own_constants, chosen, constants.shared))

    inputs = operands.own, constants.own, constants.chosen
    return jax.lax.scan(forward, None, inputs, unroll=_unroll())[1]


def _backward(step: Step, saved: tuple[Operands, Constants], cotangents: Array) -> PyTree:
    operands, constants = saved
    add = jax.vmap(jax.vmap(lambda total, n, part: total.at[n].add(part, mode="promise_in_bounds")))

    def backward(totals: PyTree, inputs: PyTree) -> PyTree:
        own, own_constants, chosen, cotangent = inputs
        gathered = Operands(own, _take(operands.keyed, chosen), operands.shared)
        fixed = Constants(own_constants, chosen, constants.shared)
        (parts,) = jax.vjp(lambda x: step(x, fixed), gathered)[1](cotangent)
        keyed = jax.tree.map(lambda t, p: add(t, chosen, p.astype(t.dtype)), totals[0], parts.keyed)
        return (keyed, jax.tree.map(jnp.add, totals[1], parts.shared)), parts.own

    summed = operands.keyed, operands.shared
    zeros = jax.tree.map(lambda x: jnp.zeros_like(x, jnp.float32), summed)
    inputs = operands.own, constants.own, constants.chosen, cotangents
    totals, own = jax.lax.scan(backward, zeros, inputs, unroll=_unroll())
    return Operands(own, *jax.tree.map(lambda t, x: t.astype(x.dtype), totals, summed)), None


sweep.defvjp(lambda step, *inputs: (sweep(step, *inputs), inputs), _backward)
