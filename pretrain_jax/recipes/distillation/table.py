"""Teacher and student side by side: size, speed and score."""

import math
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.sharding import Mesh

from pretrain_jax import runtime, sharding
from pretrain_jax.attention import Tokens
from pretrain_jax.hub.stored import Checkpoint
from pretrain_jax.models import Params
from pretrain_jax.tasks.packing import SHORTEST_ROW, batch_tokens, bucket


class Scores(NamedTuple):
    metric: str
    teacher: float | None  # None where there is no head or no text to score
    student: float | None
    length: int  # of a usual input


def compare(teacher: Checkpoint, student: Checkpoint, scores: Scores, mesh: Mesh) -> dict[str, Any]:
    pairs = {"teacher": (teacher, scores.teacher), "student": (student, scores.student)}
    return {
        name: {
            "parameters": checkpoint.model.count_params(),
            "tokens_per_second": speed(checkpoint, mesh, bucket(scores.length, SHORTEST_ROW)),
            scores.metric: score,
        }
        for name, (checkpoint, score) in pairs.items()
    }


def speed(checkpoint: Checkpoint, mesh: Mesh, length: int) -> float:
    """Tokens a second through the layers, in full batches of the size that `predict` runs."""
    model, params = checkpoint.model, checkpoint.read_params(mesh)
    length = min(length, model.config.max_length)
    rows = max(1, batch_tokens() // length) * sharding.batch_shards(mesh)
    mine = len(sharding.local_rows(mesh, rows))
    ids = np.random.default_rng(0).integers(model.config.vocab_size, size=(mine, length))
    batch = sharding.to_devices(mesh, ids.astype(np.int32), rows)

    def states(params: Params, ids: jax.Array) -> jax.Array:
        return model.bind(params)(ids, Tokens.plain(rows, length, segment=0, is_global=0)).states

    run, best = runtime.jit(states, mesh), math.inf
    for _ in range(3 if jax.default_backend() == "cpu" else 20):  # the first compiles
        began = time.perf_counter()
        run(params, batch).block_until_ready()
        best = min(best, time.perf_counter() - began)
    return rows * length / best


def as_text(table: Mapping[str, Mapping[str, Any]]) -> str:
    teacher, student = table["teacher"], table["student"]
    *_, metric = teacher
    lines = [f"{'':8}{'parameters':>14}{'tokens/s':>12}{metric:>14}"]
    for name, row in table.items():
        size, pace, score = row.values()
        lines.append(
            f"{name:8}{size:14,}{pace:12,.0f}{'-' if score is None else f'{score:.4g}':>14}"
        )
    size, pace, score = (
        f"{student[name] / value:.2f}x" if value and student[name] is not None else "-"
        for name, value in teacher.items()
    )
    return "\n".join([*lines, f"{'ratio':8}{size:>14}{pace:>12}{score:>14}"])
