"""Where a model expects its special tokens: "start A end B end" is `[CLS] A [SEP] B [SEP]`."""

import dataclasses
from collections.abc import Sequence

from pretrain_jax.text.tokenizer import Tokenizer

TEXTS = ("A", "B")


def roles(layout: str) -> set[str]:
    return {name.partition(":")[0] for name in layout.split()} - set(TEXTS)


def codes(part: str) -> list[str]:
    """The control tokens for a part of a corpus: "books horror" has two."""
    return [f"<|code:{name}|>" for name in part.split()]


@dataclasses.dataclass(frozen=True)
class Template:
    items: tuple[tuple[int | str, int], ...]  # an id or the name of a text, and its segment
    overhead: int  # the number of special tokens

    @classmethod
    def of(cls, layout: str, tokenizer: Tokenizer) -> "Template":
        """Segment 1 begins at B, and any other where an item names it: "start:2"."""
        items, segment = [], 0
        for name, _, own in (word.partition(":") for word in layout.split()):
            segment = int(own) if own else max(segment, int(name == "B"))
            items.append((name if name in TEXTS else tokenizer.special_id(name), segment))
        return cls(tuple(items), sum(not isinstance(item, str) for item, _ in items))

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
