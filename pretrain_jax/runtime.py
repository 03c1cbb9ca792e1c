"""Process-wide set-up that commands do, and that importing the package never does."""

import functools
import os
from collections.abc import Callable
from typing import Any

import jax
from jax.sharding import Mesh

from pretrain_jax import files
from pretrain_jax.attention import cudnn
from pretrain_jax.errors import require


@functools.cache
def start() -> None:
    """Joins the other hosts, if there are any, and turns on the compile cache."""
    if "JAX_NUM_PROCESSES" in os.environ and not jax.distributed.is_initialized():
        require(
            {"JAX_COORDINATOR_ADDRESS", "JAX_PROCESS_ID"} <= set(os.environ),
            "JAX_NUM_PROCESSES needs JAX_COORDINATOR_ADDRESS and JAX_PROCESS_ID beside it.",
        )
        jax.distributed.initialize(
            num_processes=int(os.environ["JAX_NUM_PROCESSES"]),
            process_id=int(os.environ["JAX_PROCESS_ID"]),
            cluster_detection_method="deactivate",
        )
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(files.cache_folder("compiled")))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


def jit(function: Callable[..., Any], mesh: Mesh, **options: Any) -> Callable[..., Any]:
    """`jax.jit` under `mesh`, with the fast compiler settings for the platform."""
    if cudnn.available():
        # cuBLAS beats XLA's Triton products at these shapes.
        fast = {"xla_gpu_enable_triton_gemm": False}
        options["compiler_options"] = fast | cudnn.DROPOUT_COMPILER_OPTIONS
    jitted = jax.jit(function, **options)

    def call(*arguments: Any) -> Any:
        with jax.set_mesh(mesh):
            return jitted(*arguments)

    return call
