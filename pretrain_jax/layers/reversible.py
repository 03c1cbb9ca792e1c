"""Reversible layers (Reformer). The backward pass works each layer's input out from its output.

a' = a + attend(b)        b = b' - feed(a')
b' = b + feed(a')         a = a' - attend(b)
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from pretrain_jax.attention import Mask
from pretrain_jax.layers.attention import Attended, States, View
from pretrain_jax.layers.block import Block
from pretrain_jax.noise import Noise

Streams = tuple[States, States]  # in float32, or the subtractions would lose too much


class Layer(NamedTuple):
    block: Block  # unbound
    mask: Mask

    def attend(self, weights: PyTree, b: States, view: View, noise: Noise) -> tuple[States, Any]:
        inputs = b.astype(self.block.config.compute_dtype), view, noise, self.mask
        found: Attended = self.block.apply(weights, *inputs, method="attend")  # type: ignore[assignment]
        return found.states.astype(b.dtype), found.buckets

    def feed(self, weights: PyTree, a: States, noise: Noise) -> States:
        x = a.astype(self.block.config.compute_dtype)
        return jnp.astype(self.block.apply(weights, x, noise, method="feed"), a.dtype)  # type: ignore[arg-type]


def _forward(
    layers: Sequence[Layer], weights: PyTree, streams: Streams, inputs: list[tuple[View, Noise]]
) -> tuple[Streams, PyTree]:
    (a, b), kept = streams, []
    for layer, own, (view, noise) in zip(layers, weights, inputs, strict=True):
        y, buckets = layer.attend(own, b, view, noise)
        a += y
        b += layer.feed(own, a, noise)
        # An input that is worked out again is rounded otherwise, and could hash otherwise.
        kept.append((view._replace(buckets=buckets), noise))
    return (a, b), (weights, (a, b), kept)


def _backward(layers: Sequence[Layer], saved: PyTree, cotangents: Streams) -> PyTree:
    (weights, (a, b), inputs), (da, db), gradients = saved, cotangents, []
    for layer, own, (view, noise) in zip(layers[::-1], weights[::-1], inputs[::-1], strict=True):
        y, pull = jax.vjp(functools.partial(layer.feed, noise=noise), own, a)
        of_feed, more = pull(db)
        b, da = b - y, da + more
        attend = functools.partial(layer.attend, view=view, noise=noise)
        y, pull, _ = jax.vjp(attend, own, b, has_aux=True)
        of_attend, more = pull(da)
        a, db, gradient = a - y, db + more, jax.tree.map(jnp.add, of_feed, of_attend)
        # The next layer waits for this one's gradients, or a compiler may hold many at once.
        done = sum(jnp.isnan(x).any() for x in jax.tree.leaves((gradient, da, db)))
        a, b = (jnp.where(done > 0, jnp.nan, x) for x in (a, b))
        gradients.append(gradient)
    return gradients[::-1], (da, db), None


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def run(
    layers: Sequence[Layer], weights: PyTree, streams: Streams, inputs: list[tuple[View, Noise]]
) -> Streams:
    return _forward(layers, weights, streams, inputs)[0]


run.defvjp(_forward, _backward)
