"""Where a run's state lies on the mesh."""

from typing import Any

import jax
import optax
from jax.sharding import AbstractMesh, Mesh
from jaxtyping import PyTree

from pretrain_jax import sharding
from pretrain_jax.training.step import State


def state_layout(
    mesh: Mesh | AbstractMesh, shapes: PyTree, optimizer: optax.GradientTransformation
) -> State:
    """A moment of a parameter's shape is sharded like it, and the rest lies on every device."""
    params = sharding.place(mesh, shapes)
    by_path = dict(jax.tree.leaves_with_path(params))

    def place(path: tuple[Any, ...], leaf: jax.ShapeDtypeStruct) -> jax.ShapeDtypeStruct:
        owners = (by_path[path[n:]] for n in range(len(path)) if path[n:] in by_path)
        return next((p for p in owners if p.shape == leaf.shape), sharding.place(mesh, leaf))

    return State(params, jax.tree.map_with_path(place, jax.eval_shape(optimizer.init, params)))
