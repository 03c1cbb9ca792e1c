"""`qa`: the span of a passage that answers a question, or none."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from pretrain_jax.data.items import Item, Reading
from pretrain_jax.data.questions import read_questions
from pretrain_jax.errors import require
from pretrain_jax.metrics import answers as rules
from pretrain_jax.models import Model, Params
from pretrain_jax.objectives.losses import Term, cross_entropy
from pretrain_jax.tasks.packing import Example
from pretrain_jax.tasks.task import Answer, Encoded, Targets, Task
from pretrain_jax.text.words import HAN_RUN
from pretrain_jax.training.step import Terms

QUESTION_TOKENS, CANDIDATES = 64, 20
UNANSWERABLE = "unanswerable"  # the label of a model that was trained to abstain


class QA(Task):
    """A row of slots is one window: the token that stands for no answer, then the passage's."""

    metrics = ("f1", "exact_match")

    @staticmethod
    def read(name: str, reading: Reading) -> Iterator[Item]:
        return read_questions(name, reading)

    @staticmethod
    def heads(items: Sequence[Item], config: ConfigDict) -> tuple[list[str], list[str]]:
        require(any(item.label.span for item in items), "No training answer is in its passage.")
        return ["span"], [UNANSWERABLE] * any(not item.label.texts for item in items)

    @property
    def abstains(self) -> bool:
        return UNANSWERABLE in self.model.labels or self.config.abstain

    def encode(self, item: Item) -> Encoded:
        require(item.pair, f"{item.where} needs its passage after a tab.")
        (question,) = self.tokenizer.ids([item.text])
        passage = self.tokenizer.encode(item.pair or "")
        require(len(passage.ids), f"{item.where}: the passage has no tokens.")
        most = min(QUESTION_TOKENS, (self.length - self.pair.overhead) // 2)
        self.cuts.count(len(question) - most)
        question, size = question[:most], len(passage.ids)
        room = min(size, self.length - self.pair.overhead - len(question))
        # Windows overlap by a quarter at least, so that a seam splits no short answer.
        stride = min(self.config.stride, room - room // 4)
        starts = [*range(0, size - room, stride), size - room]
        windows = [passage.ids[start : start + room].tolist() for start in starts]
        pieces = [Example(*self.pair.fill(question, window)) for window in windows]
        pieces, nulls, _ = self.summarised(pieces, self.pair.start("A", 0) + len(question))
        firsts = np.arange(len(pieces)) * len(pieces[0].ids) + self.pair.start("B", len(question))
        slots = np.column_stack([nulls, firsts[:, None] + np.arange(room)])
        return Encoded(pieces, slots, (np.array(starts), passage.offsets))

    def targets(self, item: Item, encoded: Encoded) -> Targets:
        (starts, offsets), (texts, span) = encoded.extra, item.label
        ends = np.zeros((len(starts), 2), np.int32)
        first, stop = span or (0, 0)
        inside = np.flatnonzero((offsets[:, 1] > first) & (offsets[:, 0] < stop))
        if len(inside):
            places = np.array([inside[0], inside[-1]]) - starts[:, None] + 1
            fits = (places[:, 0] >= 1) & (places[:, 1] < encoded.slots.shape[1])
            ends[fits] = places[fits]
        return {"ends": ends, "counts": np.full(len(starts), bool(len(inside)) or not texts)}

    def outputs(self, bound: Model, states: Array, keys: Array | None) -> Array:
        return bound.span_logits(states)

    def loss(self, params: Params, picked: Array, present: Array, targets: Targets) -> Terms:
        logits = jnp.where(present[..., None], picked, -1e9).swapaxes(-1, -2)
        losses = cross_entropy(logits, targets["ends"]).mean(-1)
        return {"span_loss": Term.of(losses, targets["counts"])}

    def answer(self, heads: Params, item: Item, encoded: Encoded, picked: np.ndarray) -> Answer:
        (starts, offsets), passage = encoded.extra, item.pair or ""
        found: dict[tuple[int, int], float] = {}
        for start, window in zip(starts, picked[:, 1:], strict=True):
            first, last = np.argsort(-window, axis=0)[:CANDIDATES].T
            gaps = last - first[:, None]
            for a, b in np.argwhere((gaps >= 0) & (gaps < self.config.answer_length)):
                span = int(offsets[start + first[a], 0]), int(offsets[start + last[b], 1])
                score = float(window[first[a], 0] + window[last[b], 1])
                found[span] = max(score, found.get(span, score))
        best = []
        for (a, b), score in sorted(found.items(), key=lambda entry: -entry[1])[:CANDIDATES]:
            if text := passage[a:b].strip():  # a piece may hold the space before its word
                a = passage.index(text, a)
                best.append({"answer": text, "start": a, "stop": a + len(text), "score": score})
        # A window without the answer is sure that there is none, so the least sure one speaks.
        null = float(picked[:, 0].sum(-1).min())
        if not best or (self.abstains and null > best[0]["score"]):  # type: ignore[operator]
            best.insert(0, {"answer": "", "start": None, "stop": None, "score": null})
        return best[0] | {"candidates": best[: self.config.top]}

    def score(self, items: Sequence[Item], answers: Sequence[Answer]) -> dict[str, Any]:
        if not self.abstains and not all(item.label.texts for item in items):
            message = "Some questions have no answer, but the model always gives one."
            warnings.warn(f"{message} See --config.abstain.", stacklevel=1)
        questions = "".join(item.text for item in items)
        is_chinese = 2 * len("".join(HAN_RUN.findall(questions))) > len(questions)
        compare = rules.cmrc if is_chinese else rules.squad
        scores = [
            np.max([compare(answer["answer"], gold) for gold in item.label.texts or [""]], axis=0)
            for item, answer in zip(items, answers, strict=True)
        ]
        exact, f1 = np.mean(scores, axis=0).tolist()
        return {"exact_match": exact, "f1": f1, "mode": compare.__name__}
