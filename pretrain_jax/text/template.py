"""Where a model expects its special tokens: "start A end B end" is `[CLS] A [SEP] B [SEP]`."""

import dataclasses
from collections.abc import Sequence

from pretrain_jax.text.tokenizer import Tokenizer

TEXTS = ("A", "B")


def roles(layout: str) -> set[str]:
    return set(layout.split()) - set(TEXTS)


@dataclasses.dataclass(frozen=True)
class Template:
    items: tuple[tuple[int | str, int], ...]  # an id or the name of a text, and its segment
    overhead: int  # the number of special tokens

    @classmethod
    def of(cls, layout: str, tokenizer: Tokenizer) -> "Template":
        names = layout.split()
        items = tuple(
            (name if name in TEXTS else tokenizer.special_id(name), int("B" in names[: n + 1]))
            for n, name in enumerate(names)
        )
        return cls(items, sum(name not in TEXTS for name in names))

    def start(self, text: str, length_of_a: int) -> int:
        """The slot at which text "A" or "B" begins."""
        items = [item for item, _ in self.items]
        return items.index(text) + (length_of_a - 1) * (text == "B")

    def fill(self, a: Sequence[int], b: Sequence[int] = ()) -> tuple[list[int], list[int]]:
        """The ids of one example, and their segments."""
        ids: list[int] = []
        segments: list[int] = []
        for item, segment in self.items:
            part = {"A": a, "B": b}[item] if isinstance(item, str) else [item]
            ids += part
            segments += [segment] * len(part)
        return ids, segments
