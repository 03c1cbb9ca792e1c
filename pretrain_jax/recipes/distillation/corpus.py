"""Distillation on a corpus: `pretrain`, with a teacher that reads the same masked rows."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Any

import jax
from jaxtyping import Array
from ml_collections import ConfigDict

from pretrain_jax import files
from pretrain_jax.attention.tokens import gather
from pretrain_jax.data.sources import Data
from pretrain_jax.errors import require
from pretrain_jax.hub.stored import Checkpoint
from pretrain_jax.models import Params
from pretrain_jax.objectives.distillation import vocabulary_soft_losses
from pretrain_jax.objectives.losses import Term
from pretrain_jax.recipes.distillation.lessons import KEEP, Lesson, Teaching
from pretrain_jax.recipes.distillation.settings import Distillation
from pretrain_jax.recipes.distillation.student import given_student, new_student, with_student
from pretrain_jax.recipes.distillation.table import Scores
from pretrain_jax.recipes.masked import PAIRS, masked_terms
from pretrain_jax.recipes.pretrain import pretrain
from pretrain_jax.recipes.pretrain_setup import make_model
from pretrain_jax.recipes.recipe import Recipe, tokens_of
from pretrain_jax.training.step import Batch, Terms
from pretrain_jax.workdir import Workdir


def on_corpus(
    config: ConfigDict,
    overrides: Mapping[str, Any],
    teacher: Checkpoint,
    start: Checkpoint | None,
    data: Data | None,
    workdir: files.PathLike,
    **reading: Any,
) -> Scores:
    family = teacher.model.family
    require(
        not family.is_decoder and not family.summary and "mask" in teacher.tokenizer.special,
        f"On a corpus the teacher must be a masked LM, and {family.name} is not. "
        "If it is fine-tuned, give --task.",
    )
    require(
        not any(name.startswith(("tokenizer.", "recipe", "head_start")) for name in overrides),
        "A student has its teacher's vocabulary and the masked LM's recipe, and no head_start.",
    )
    config = with_student(config, overrides, teacher.model, start)
    require(
        "lm" in teacher.model.heads or not Distillation.of(config).losses["soft"],
        "The teacher has no masked-LM head to give soft labels. If it is fine-tuned, give --task; "
        "or set distill.losses.soft=0.",
    )
    longest = min(config.model.max_length, teacher.model.config.max_length)
    require(
        "length" not in overrides or config.length <= longest,
        f"config.length is more than the {longest} tokens that teacher and student can read.",
    )
    config.length = min(config.length, longest)
    model = make_model(config, teacher.model.config.vocab_size).with_heads("lm", "pair")
    student = given_student(start, teacher) if start else new_student(config, model, teacher)
    teaching = Teaching(config, teacher, student.model)
    teaching.lessons(config.steps)  # so that too few are named before the corpus is prepared
    loss = MaskedLoss(teaching, PAIRS.get(config.inputs))
    fields = {name: overrides[name] for name in overrides if name.startswith("corpus.")}

    def loop(*run: Any) -> Params:
        return teaching.train(loss, *run)

    pretrain(
        config,
        workdir,
        data,
        overrides=fields,
        start=student,
        adapt=loss.adapt,
        loop=loop,
        **reading,
    )
    last = [{}, *(line for line in Workdir(workdir).logged() if "eval_loss" in line)][-1]
    losses = (last.get(f"eval_{name}") for name in ("teacher_mlm_loss", "mlm_loss"))
    theirs, ours = (None if value is None else math.exp(min(value, 700)) for value in losses)
    return Scores("perplexity", theirs, ours, config.length)


@dataclasses.dataclass
class MaskedLoss:
    teaching: Teaching
    pair_task: str | None

    def adapt(self, recipe: Recipe) -> Recipe:
        """Held-out text gets every loss at once, so that all stages are scored alike."""
        self.model = recipe.model
        exam = functools.partial(self, Lesson(0, range(recipe.model.config.layers), True))
        return dataclasses.replace(
            recipe, objective=dataclasses.replace(recipe.objective, loss=exam)
        )

    def __call__(self, lesson: Lesson, params: Params, batch: Batch, keys: Array | None) -> Terms:
        teaching, plan, tokens = self.teaching, self.teaching.plan, tokens_of(batch)
        student, teacher = self.model.bind(params), teaching.teacher.model.bind(params["fixed"])
        ours = student(batch["ids"], tokens, key=keys, **KEEP)
        theirs = teaching.read(params, batch["ids"], tokens)
        terms = teaching.layer_terms(params, lesson.layers, ours, theirs, tokens)
        if not lesson.predicts:
            return terms

        states, hard = ours.states, plan.losses["hard"]
        if not plan.predicts:  # the heads still learn to read the layers, and change nothing there
            states, layers = jax.lax.stop_gradient((states, params["params"]["transformer"]))
            student, hard = (
                self.model.bind({"params": params["params"] | {"transformer": layers}}),
                1,
            )
        terms |= masked_terms(student, states, batch, self.pair_task)
        terms["mlm_loss"] = dataclasses.replace(terms["mlm_loss"], scale=hard)

        def divergence(temperature: float, everywhere: bool, scale: float) -> Term:
            x, y = gather((states, theirs.states), tokens.slot if everywhere else batch["slots"])
            heads = student.output_layer(x), teacher.output_layer(y)
            counted = tokens.valid if everywhere else batch["is_target"]
            return Term.of(vocabulary_soft_losses(*heads, temperature), counted, scale)

        if soft := plan.losses["soft"]:
            terms["soft_loss"] = divergence(plan.temperature, plan.soft_everywhere, soft)
        if keys is None and "lm" in teacher.heads:
            own = masked_terms(teacher, theirs.states, batch, None)["mlm_loss"]
            terms |= {
                "teacher_mlm_loss": dataclasses.replace(own, scale=0),
                "teacher_kl": divergence(1, False, 0),
            }
        return terms
