"""The config fields that every training command has."""

import dataclasses

from jax.sharding import Mesh
from ml_collections import ConfigDict

from pretrain_jax import sharding
from pretrain_jax.errors import require
from pretrain_jax.models import Model
from pretrain_jax.training.optimizers import OptimizerConfig
from pretrain_jax.training.planning import Planner, divisors, room_here


def training_config() -> ConfigDict:
    config = ConfigDict()
    config.steps = 1000
    config.batch_size = 32  # over all devices and micro-batches
    config.accumulate = 0  # micro-batches in a step; 0 leaves it to `micro_batches`
    config.seed = 0
    config.log_every = 50
    config.eval_every = 1000  # and before each checkpoint
    config.eval_at_start = True
    config.checkpoint_every = 1000
    config.keep_checkpoints = 2  # and the best
    config.profile = False  # trace five steps for TensorBoard's profiler
    config.optimizer = ConfigDict(dataclasses.asdict(OptimizerConfig()))
    config.mesh = ConfigDict(sharding.DEFAULT_SIZES)
    return config


def check_training(config: ConfigDict) -> None:
    counts = "steps batch_size log_every eval_every checkpoint_every keep_checkpoints"
    for name in counts.split():
        require(config[name] >= 1, f"config.{name} must be at least 1.")
    require(config.accumulate >= 0, "config.accumulate cannot be negative.")
    require(0 <= config.seed < 2**31, "config.seed must lie between 0 and 2**31.")
    OptimizerConfig(**config.optimizer)


def check_mesh(config: ConfigDict, mesh: Mesh, heads: int) -> None:
    shards = sharding.batch_shards(mesh)
    tensor = mesh.shape["tensor"]
    parts = config.accumulate or 1
    require(
        config.batch_size % (shards * parts) == 0,
        f"batch_size={config.batch_size} cannot be divided among {shards} device(s) of the mesh "
        f"and {parts} micro-batch(es). Make it a multiple of {shards * parts}.",
    )
    require(heads % tensor == 0, f"mesh.tensor={tensor} does not divide the model's {heads} heads.")


def micro_batches(
    config: ConfigDict,
    mesh: Mesh,
    model: Model,
    length: float,
    least: int = 512,
    scored: float | None = None,
) -> int:
    """`config.accumulate`, or the best number for examples of this length."""
    if config.accumulate:
        return config.accumulate
    if room := room_here():
        scored = float("lm" in model.heads) if scored is None else scored
        return Planner(config, model, length, scored).micro_batches(mesh, room)
    # A CPU is fastest on the `least` tokens at a time, which stay in its cache.
    rows = config.batch_size // sharding.batch_shards(mesh)
    return rows // min((n for n in divisors(rows) if n * length >= least), default=rows)
