"""`predict` and `evaluate` with `--task few-shot`."""

import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from pretrain_jax import files, runtime
from pretrain_jax.data import columns, seq2seq
from pretrain_jax.data.items import Item, Reading
from pretrain_jax.data.sources import Data
from pretrain_jax.data.tables import plain
from pretrain_jax.errors import choose, require
from pretrain_jax.hub.checkpoint import load
from pretrain_jax.metrics.generation import generation
from pretrain_jax.tasks.choose import Choose
from pretrain_jax.tasks.classify import Classify
from pretrain_jax.tasks.few_shot import Prompter, by_generation, by_likelihood, draw_shots
from pretrain_jax.tasks.registry import read_items
from pretrain_jax.tasks.seq2seq import Seq2Seq
from pretrain_jax.tasks.task import Answer, label_names
from pretrain_jax.training.logs import say

MOST_LABELS = 20  # with more than these, the answers are written


class FewShot:
    """`shots` examples from the file `examples` come before each input.

    `by` is "likelihood" or "generation", and by default follows the number of different answers.
    `names` rewords labels, as in ["0=negative", "1=positive"].
    """

    def __init__(
        self,
        model: files.PathLike,
        examples: Data,
        *,
        template: str = "",
        shots: int = 4,
        by: str = "",
        names: Sequence[str] = (),
        seed: int = 0,
        dtype: str = "float32",
        **fields: str,
    ) -> None:
        choose("way to answer", by, dict.fromkeys(["", "likelihood", "generation"]))
        require(examples, "Give the solved examples with --examples FILE.")
        self.reading = Reading(**fields, report=say)  # type: ignore[arg-type]
        solved = self._read(examples, self.reading)
        self.labels = label_names(item.label for item in solved)
        is_closed = len(self.labels) <= min(MOST_LABELS, max(2, len(solved) // 2))
        self.has_choices = bool(solved[0].choices)
        self.writes = by == "generation" or not (by or is_closed or self.has_choices)
        require(all("=" in name for name in names), "Write --names as LABEL=WORD.")
        words = {k.casefold(): v for k, _, v in (name.partition("=") for name in names)}
        for label in words:
            choose("label", label, dict.fromkeys(map(str.casefold, self.labels)))
        usual = "{text}\n{pair}\nAnswer: {label}" if solved[0].pair else "{text}\nAnswer: {label}"
        self.prompter = Prompter(
            template or usual, draw_shots(solved, shots, seed, is_closed), words
        )
        runtime.start()
        self.loaded = load(model, dtype=dtype)
        shape = self.loaded.model
        require(
            shape.is_decoder_only,
            "Few-shot use needs a decoder.",
        )
        answers = self.loaded.tokenizer.ids(
            [f" {self.prompter.word(i.label)}" for i in solved[:1000]]
        )
        self.new_tokens = min(64, max(map(len, answers)) + 2)

    @staticmethod
    def _read(data: Data, reading: Reading) -> list[Item]:
        """As choices, as sources and targets, or as labelled texts, by the file's columns."""
        first = str(data if isinstance(data, str) or not isinstance(data, Sequence) else data[0])
        table = columns.open_table(first, reading)
        names = set(map(plain, table.columns))
        if any(map(columns.CHOICES.fullmatch, names)):
            return [
                dataclasses.replace(
                    item, label=item.choices[item.label.index(True)] if item.label else ""
                )
                for item in read_items(Choose, data, reading)
            ]
        if names & set(seq2seq.TARGETS) and not names & set(columns.LABELS[:2]):
            items = list(read_items(Seq2Seq, data, reading))
            return [dataclasses.replace(item, label=[*item.label, ""][0]) for item in items]
        return list(read_items(Classify, data, columns.without_answer(table, reading)))

    def _answers(self, items: Sequence[Item]) -> Iterator[Answer]:
        if self.writes:
            return by_generation(self.loaded, self.prompter, items, self.new_tokens)
        return by_likelihood(self.loaded, self.prompter, items, self.labels)

    def predict(self, texts: Iterable[str] = (), data: Data | None = None) -> Iterator[Answer]:
        """In a text, tabs part a pair or its choices."""
        has_choices = self.has_choices and not self.writes
        split = (text.split("\t") for text in ([texts] if isinstance(texts, str) else texts))
        items = [
            Item(f"Text {n}", first, choices=rest)
            if has_choices
            else Item(f"Text {n}", first, "\t".join(rest) or None)
            for n, (first, *rest) in enumerate(split, 1)
        ]
        items = (
            self._read(data, dataclasses.replace(self.reading, labelled=False)) if data else items
        )
        return ({"text": i.text} | a for i, a in zip(items, self._answers(items), strict=True))

    def evaluate(self, data: Data) -> dict[str, Any]:
        items = self._read(data, self.reading)
        answers = list(self._answers(items))
        if self.writes:
            wanted = [[self.prompter.word(item.label)] for item in items]
            return {"examples": len(items), **generation([a["output"] for a in answers], wanted)}
        known = set(map(str.casefold, self.labels))
        for item in items:
            is_known = item.choices or item.label.casefold() in known
            require(is_known, f"{item.where}: no example has the label {item.label!r}.")
        right = sum(
            a["label"].casefold() == i.label.casefold() for i, a in zip(items, answers, strict=True)
        )
        return {"examples": len(items), "accuracy": right / len(items)}
