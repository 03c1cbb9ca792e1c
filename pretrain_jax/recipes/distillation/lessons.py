"""What a student learns in which steps, and how its layers are compared with its teacher's."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.sharding import Mesh
from jaxtyping import Array, Int, PyTree
from ml_collections import ConfigDict

from pretrain_jax import sharding
from pretrain_jax.attention import Tokens
from pretrain_jax.errors import require
from pretrain_jax.hub.stored import Checkpoint
from pretrain_jax.layers import Dense, Output
from pretrain_jax.models import Model, Params
from pretrain_jax.objectives.distillation import LAYER_LOSSES
from pretrain_jax.recipes.distillation.settings import Distillation
from pretrain_jax.recipes.distillation.student import check_layers
from pretrain_jax.training.loop import Stage, train
from pretrain_jax.training.step import Batch, Terms
from pretrain_jax.workdir import Workdir

KEEP = {"keep_layers": True, "keep_attention": True}  # under jit, what goes unused is never made


class Lesson(NamedTuple):
    until: int
    layers: Sequence[int]  # those of the student that are compared with the teacher's
    predicts: bool  # whether the `hard` and `soft` losses count
    freezes: bool = False  # all but those layers


def lessons(plan: Distillation, layers: int, steps: int) -> list[Lesson]:
    """MobileBERT's three schedules, of which TinyBERT's task stage is the second.

    auxiliary    all losses at once
    joint        the layers' losses, and then the predictions'
    progressive  the same, but a layer at a time, while the others stand still
    """
    every = range(layers if plan.layer_losses else 0)
    if plan.schedule == "auxiliary":
        return [Lesson(steps, every, True)]
    transfer, last = int(plan.transfer * steps), Lesson(steps, (), True)
    if not (every and plan.transfer):
        return [last]
    parts = [every] if plan.schedule == "joint" else [[n] for n in every]
    require(
        transfer >= len(parts),
        f"distill.transfer leaves {transfer} of {steps} steps for {len(parts)} stage(s).",
    )
    ends = (transfer * (n + 1) // len(parts) for n in range(len(parts)))
    freezes = plan.schedule == "progressive"
    return [*(Lesson(*pair, False, freezes) for pair in zip(ends, parts, strict=True)), last]


class Teaching:
    """A teacher and a student that are known to fit each other."""

    def __init__(self, config: ConfigDict, teacher: Checkpoint, student: Model) -> None:
        self.plan = plan = Distillation.of(config)
        self.teacher, ours, theirs = teacher, student.config, teacher.model.config
        # The last of each stretch: 4 of 12 are TinyBERT's 2, 5, 8 and 11.
        evenly = [((n + 1) * theirs.layers - 1) // ours.layers for n in range(ours.layers)]
        self.layer_map = plan.layer_map or evenly
        check_layers("layer_map", self.layer_map, ours.layers, theirs.layers)
        reads = {name: LAYER_LOSSES[name].reads for name in plan.layer_losses}
        for name in (name for name in reads if reads[name] != "layers"):
            require(
                ours.heads == theirs.heads,
                f"distill.losses.{name} compares attention head by head, but the student has "
                f"{ours.heads} heads and the teacher {theirs.heads}. Set config.model.heads.",
            )
        require(
            not reads
            or not any(
                c.reversible or c.extra_tokens or any(c.hash_rounds) for c in (ours, theirs)
            ),
            "Reversible layers, LSH and extra tokens allow only the hard and soft losses.",
        )
        require(
            not (ours.share_layers and plan.schedule == "progressive"),
            "Shared layers cannot be trained one at a time. Set distill.schedule=joint.",
        )
        # One learned map takes all of a narrower student's states to its teacher's width.
        is_needed = "layers" in reads.values() and ours.width != theirs.width
        self.projection, self.width = Dense(theirs.width) if is_needed else None, ours.width

    def lessons(self, steps: int) -> list[Lesson]:
        return lessons(self.plan, len(self.layer_map), steps)

    def read(self, params: Params, ids: Int[Array, "batch n"], tokens: Tokens) -> Output:
        """The teacher's pass, which gets no key and so has no dropout."""
        return self.teacher.model.bind(params["fixed"])(ids, tokens, **KEEP)

    def layer_terms(
        self, params: Params, layers: Sequence[int], ours: Output, theirs: Output, tokens: Tokens
    ) -> Terms:
        """Each loss, summed over these layers of the student."""
        last, terms = len(self.layer_map) - 1, {}
        pairs = {
            "each": [(n, self.layer_map[n]) for n in layers],
            "last": [(last, self.layer_map[last])] * (last in layers),
            "embeddings": [(-1, -1)] * (0 in layers),
        }
        for name, weight in self.plan.layer_losses.items():
            measure, reads, at = LAYER_LOSSES[name]
            found, are_states = [], reads == "layers"  # which begin with the embeddings
            for n, m in pairs[at]:
                a, b = getattr(ours, reads)[n + are_states], getattr(theirs, reads)[m + are_states]
                if are_states and self.projection:
                    a = self.projection.apply(params["projection"], a)
                found.append(measure(a.astype(jnp.float32), b.astype(jnp.float32), tokens))
            if found:
                total = jnp.stack([term.total for term in found]).sum()
                terms[f"{name}_loss"] = dataclasses.replace(found[0], total=total, scale=weight)
        return terms

    def train(
        self,
        loss: Callable[..., Terms],
        config: ConfigDict,
        workdir: Workdir,
        mesh: Mesh,
        shapes: PyTree,
        first_params: Callable[[], Params],
        stages: Sequence[Stage],
        rates: PyTree[float] | None = None,
    ) -> Params:
        """The shared loop, with its stages cut into lessons. `loss` takes the lesson first."""
        more = jax.eval_shape(self._first_projection, 0)

        def with_projection() -> Params:
            layout = sharding.shardings(sharding.place(mesh, more))
            make = jax.jit(
                lambda: nn.unbox(self._first_projection(config.seed)), out_shardings=layout
            )
            return first_params() | make()

        shapes = shapes | more
        rates = rates and rates | jax.tree.map(lambda _: 1.0, more, is_leaf=sharding.is_named)
        parts: list[Stage] = []
        for stage, begins in zip(stages, [0, *(stage.until for stage in stages)], strict=False):
            for lesson in self.lessons(config.steps):
                done, until = parts[-1].until if parts else 0, min(stage.until, lesson.until)
                if until > done:
                    own = functools.partial(loss, lesson)
                    part = dataclasses.replace(
                        stage,
                        until=until,
                        objective=dataclasses.replace(stage.objective, loss=own),
                        batch=_skipping(stage.batch, done - begins),
                        moves=_movers(shapes, *lesson.layers) if lesson.freezes else stage.moves,
                    )
                    parts.append(part)
        fixed = self.teacher.read_params(mesh)
        return train(config, workdir, mesh, shapes, with_projection, parts, rates, fixed)

    def _first_projection(self, seed: int) -> Params:
        if not self.projection:
            return {}
        return {"projection": self.projection.init(jax.random.key(seed), jnp.zeros(self.width))}


def _skipping(batch: Callable[[int], Batch], done: int) -> Callable[[int], Batch]:
    return lambda n: batch(done + n)


def _movers(shapes: PyTree, layer: int) -> PyTree[bool]:
    """One layer and the projection. The embeddings go with the first."""
    moving = {f"layer_{layer}", "projection", *["embeddings"] * (layer == 0)}

    def moves(path: Any, _: Any) -> bool:
        return not moving.isdisjoint(part.key for part in path[:3])

    return jax.tree.map_with_path(moves, shapes, is_leaf=sharding.is_named)
