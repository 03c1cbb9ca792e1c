"""Texts as examples that fit a model. Nothing is cut without being counted."""

import warnings
from collections.abc import Iterable, Iterator

from pretrain_jax.tasks.packing import chunks
from pretrain_jax.text.tokenizer import Tokenizer


class CutTextWarning(UserWarning):
    """Some input was longer than the model."""


class Cuts:
    """Counts what is cut, and warns once when the texts have ended."""

    def __init__(self) -> None:
        self.texts = self.tokens = 0

    def count(self, tokens: int) -> None:
        tokens = max(0, tokens)
        self.texts, self.tokens = self.texts + bool(tokens), self.tokens + tokens

    def warn(self) -> None:
        if self.texts:
            message = f"{self.texts:,} text(s) were too long, and lost {self.tokens:,} token(s)."
            warnings.warn(message, CutTextWarning, stacklevel=3)


def tokenize(tokenizer: Tokenizer, texts: Iterable[str]) -> Iterator[list[int]]:
    for chunk in chunks([texts] if isinstance(texts, str) else texts, 256):
        yield from tokenizer.ids(chunk)
