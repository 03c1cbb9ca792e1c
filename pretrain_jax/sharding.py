"""The (data, fsdp, tensor) mesh, and the one table from logical axes to it."""

import math
from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import (
    AbstractMesh,
    AxisType,
    Mesh,
    NamedSharding,
    PartitionSpec,
    Sharding,
)
from jaxtyping import Array, PyTree

from pretrain_jax.errors import require

AXES = ("data", "fsdp", "tensor")
RULES: dict[str | None, tuple[str, ...]] = {
    "batch": ("data", "fsdp"),
    "width": ("fsdp",),
    "heads": ("tensor",),
    "mlp": ("tensor",),
    "vocab": ("tensor",),
}


def make_mesh(data: int = -1, fsdp: int = 1, tensor: int = 1) -> Mesh:
    """A mesh of all devices. One axis may be -1, and takes what the others leave."""
    devices, sizes = jax.device_count(), [data, fsdp, tensor]
    if -1 in sizes and 0 not in sizes:
        sizes[sizes.index(-1)] = devices // abs(math.prod(sizes))
    require(
        min(sizes) > 0 and math.prod(sizes) == devices,
        f"A mesh of data={data}, fsdp={fsdp}, tensor={tensor} does not fit {devices} device(s). "
        "The sizes in config.mesh must multiply to the number of devices; one may be -1.",
    )
    return jax.make_mesh(tuple(sizes), AXES, axis_types=(AxisType.Auto,) * 3)


def batch_shards(mesh: Mesh | AbstractMesh) -> int:
    """Into how many parts the mesh cuts a batch."""
    return math.prod(mesh.shape.get(axis, 1) for axis in RULES["batch"])


def partition(
    mesh: Mesh | AbstractMesh, shape: Sequence[int], names: Sequence[str | None]
) -> PartitionSpec:
    """Applies the table. A dimension that its mesh axes cannot divide stays whole."""

    def axes_of(size: int, name: str | None) -> tuple[str, ...] | None:
        axes = RULES.get(name, ())
        return axes if axes and size % math.prod(mesh.shape[a] for a in axes) == 0 else None

    return PartitionSpec(*map(axes_of, shape, names))


def constrain(x: Array, *names: str | None) -> Array:
    """Lays out an activation by its leading axes. It does nothing outside a mesh of ours."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.axis_names != AXES or mesh.size == 1 or not mesh.are_all_axes_auto:
        return x
    return jax.lax.with_sharding_constraint(x, partition(mesh, x.shape, names))


def is_named(leaf: Any) -> bool:
    return isinstance(leaf, nn.Partitioned)


def place(mesh: Mesh | None, named: PyTree) -> PyTree[jax.ShapeDtypeStruct]:
    """Turns shapes with logical axes into shapes with shardings. None is the first device."""

    def one(leaf: Any) -> jax.ShapeDtypeStruct:
        value, names = (leaf.value, leaf.names) if is_named(leaf) else (leaf, ())
        sharding: Sharding = jax.sharding.make_single_device_sharding(jax.local_devices()[0])
        if mesh is not None:
            sharding = NamedSharding(mesh, partition(mesh, value.shape, names))
        return jax.ShapeDtypeStruct(value.shape, value.dtype, sharding=sharding)

    return jax.tree.map(one, named, is_leaf=is_named)


def shardings(placed: PyTree[jax.ShapeDtypeStruct]) -> PyTree[NamedSharding]:
    return jax.tree.map(lambda leaf: leaf.sharding, placed)


def by_row(mesh: Mesh) -> NamedSharding:
    return NamedSharding(mesh, PartitionSpec(RULES["batch"]))


def local_rows(mesh: Mesh, batch_size: int) -> list[int]:
    """The rows of a global batch that this host's devices hold."""
    slices = by_row(mesh).addressable_devices_indices_map((batch_size,)).values()
    return sorted({row for index in slices if index for row in range(batch_size)[index[0]]})


def to_devices(mesh: Mesh, rows: PyTree[np.ndarray], batch_size: int) -> PyTree[Array]:
    """Joins every host's `local_rows` into one global batch."""
    return jax.tree.map(
        lambda x: jax.make_array_from_process_local_data(
            by_row(mesh), x, (batch_size, *x.shape[1:])
        ),
        rows,
    )
