"""Runs the `seq2seq` task: its answers and its scores."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from jax.sharding import Mesh

from pretrain_jax import runtime
from pretrain_jax.data.items import Item
from pretrain_jax.hub.checkpoint import Loaded
from pretrain_jax.metrics.generation import generation
from pretrain_jax.models import Params
from pretrain_jax.tasks.generate import complete, decoding_for
from pretrain_jax.tasks.seq2seq import Seq2Seq, chosen_decoding
from pretrain_jax.tasks.task import Answer
from pretrain_jax.tasks.text_batches import TextBatches
from pretrain_jax.training.step import add_terms, summarise


class Writer:
    """What `Runner` is for the other tasks."""

    batches = TextBatches

    def __init__(self, task: Seq2Seq, mesh: Mesh) -> None:
        self.task, self.objective = task, task.objective()
        self.loss = runtime.jit(self.objective.evaluate, mesh)

    def predict(self, params: Params, items: Iterable[Item]) -> Iterator[tuple[Item, Answer]]:
        task, (items, again) = self.task, itertools.tee(items)
        own = {} if task.model.habits.prompt else dict(task.model.habits.decoding)  # if published
        how = decoding_for(
            task.model, {"max_new_tokens": task.new_tokens} | own | chosen_decoding(task.config)
        )
        model = task.model.clone(config=task.model.config.replace(route="auto"))
        texts = complete(Loaded(model, params, task.tokenizer), map(task.source, again), how)
        return ((item, {"output": text}) for item, text in zip(items, texts, strict=True))

    def evaluate(self, params: Params, items: Sequence[Item]) -> dict[str, Any]:
        task, size = self.task, 32
        texts = [answer["output"] for _, answer in self.predict(params, items)]
        cuts = vars(task.cuts).copy()  # so that a source is counted once
        examples: list[Any] = [(task.encode(item), {}) for item in items]
        vars(task.cuts).update(cuts)
        steps = -(-len(items) // size)
        batches = TextBatches(examples, size, 1, steps, 0, task.model.packs)
        terms = [self.loss(params, batches[step])[0] for step in range(steps)]
        scores = generation(texts, [item.label for item in items])
        return {"examples": len(items), **scores, "loss": summarise(add_terms(terms))["loss"]}
