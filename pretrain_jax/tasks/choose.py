"""`choose` and `rank`: one score for each candidate, and a softmax over an example's candidates."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict
from scipy.special import softmax

from pretrain_jax.data import columns
from pretrain_jax.data.items import Item, Reading
from pretrain_jax.errors import require
from pretrain_jax.metrics.labels import reciprocal_rank
from pretrain_jax.models import Params
from pretrain_jax.objectives.losses import Term
from pretrain_jax.tasks.classify import Summarising, number
from pretrain_jax.tasks.task import Answer, Encoded, Targets
from pretrain_jax.training.step import Terms


class Choose(Summarising):
    """An item's label is the relevance of each choice."""

    metrics = ("accuracy", "mrr")

    @staticmethod
    def read(name: str, reading: Reading) -> Iterator[Item]:
        items = list(columns.read_items(name, reading, with_choices=True))
        for item in items:
            require(len(item.choices) > 1, f"{item.where} has fewer than two choices.")
        for item, right in zip(items, _right_choices(items, reading), strict=True):
            label = None if right is None else [n == right for n in range(len(item.choices))]
            yield dataclasses.replace(item, label=label)

    @staticmethod
    def heads(items: Sequence[Item], config: ConfigDict) -> tuple[list[str], list[str]]:
        return ["classifier"], ["score"]

    def from_text(self, text: str, where: str) -> Item:
        question, *choices = text.split("\t")
        require(choices, f"{where} needs its candidates after it, each after a tab.")
        return Item(where, question, choices=choices)

    def encode(self, item: Item) -> Encoded:
        # A question goes with each choice, where cutting a long passage cannot reach it.
        choices = [f"{item.pair} {choice}" if item.pair else choice for choice in item.choices]
        return self.summarised([self.windows(item.text, choice, 1)[0] for choice in choices])

    def targets(self, item: Item, encoded: Encoded) -> Targets:
        relevance = np.maximum(item.label, 0, dtype=np.float32)
        return {"share": relevance / max(relevance.sum(), np.float32(1e-9))}

    def loss(self, params: Params, picked: Array, present: Array, targets: Targets) -> Terms:
        log_p = jax.nn.log_softmax(jnp.where(present, picked[..., 0], -1e9))
        losses = -(targets["share"] * log_p).sum(-1)
        return {"choice_loss": Term.of(losses, targets["share"].sum(-1))}

    def answer(self, heads: Params, item: Item, encoded: Encoded, picked: np.ndarray) -> Answer:
        best = int(picked.argmax())
        return {
            "index": best,
            "choice": item.choices[best],
            "scores": softmax(picked[:, 0]).tolist(),
        }

    def score(self, items: Sequence[Item], answers: Sequence[Answer]) -> dict[str, Any]:
        ranks = [reciprocal_rank(i.label, a["scores"]) for i, a in zip(items, answers, strict=True)]
        return {"accuracy": float(np.mean(np.equal(ranks, 1))), "mrr": float(np.mean(ranks))}


class Rank(Choose):
    """A row holds a query, a candidate and its relevance. A query's rows are one example."""

    metrics = ("mrr", "accuracy")

    @staticmethod
    def read(name: str, reading: Reading) -> Iterator[Item]:
        queries: dict[str, list[Item]] = {}
        for row in columns.read_items(name, reading):
            require(row.pair is not None, f"{name} needs candidates. Name them with --text-pair.")
            queries.setdefault(row.text, []).append(row)
        for rows in queries.values():
            label = list(map(number, rows)) if reading.labelled else None
            candidates = [row.pair or "" for row in rows]
            yield dataclasses.replace(rows[0], pair=None, choices=candidates, label=label)

    def answer(self, heads: Params, item: Item, encoded: Encoded, picked: np.ndarray) -> Answer:
        order = np.argsort(-picked[:, 0], kind="stable")
        return {"ranking": [item.choices[n] for n in order], "scores": picked[:, 0].tolist()}


def _right_choices(items: Sequence[Item], reading: Reading) -> list[int | None]:
    """The whole file labels in one way: by number, by letter, or by the choice's own text."""
    if not reading.labelled:
        return [None] * len(items)
    if all(item.label in item.choices for item in items):
        return [item.choices.index(item.label) for item in items]
    from_one = "0" not in {item.label for item in items} and any(
        item.label == str(len(item.choices)) for item in items
    )
    reading.report(f"A label that is a number counts the choices from {int(from_one)}.")
    rights: list[int | None] = []
    for item in items:
        names = [(str(n + from_one), chr(ord("a") + n)) for n in range(len(item.choices))]
        found = [n for n, name in enumerate(names) if item.label.lower() in name]
        require(found, f"{item.where}: the label {item.label!r:.40} is none of its choices.")
        rights.append(found[0])
    return rights
