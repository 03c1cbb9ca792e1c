"""The spelling of words, for models that read characters and so know no unknown word."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tokenizers
from jaxtyping import Int

from pretrain_jax.errors import require
from pretrain_jax.text.tokenizer import Encoded, Tokenizer

# ELMo's numbering: a word's UTF-8 bytes, and these.
SENTENCE_START, SENTENCE_END, WORD_START, WORD_END, PAD = range(256, 261)
KINDS = 261
LONGEST = 48  # bytes of a word that are kept


def require_words(tokenizer: Tokenizer, who: str) -> None:
    is_whole = isinstance(tokenizer.backend.model, tokenizers.models.WordLevel)
    require(is_whole, f"{who} needs a tokenizer of whole words: 'split_words' or 'words'.")


class Speller(Tokenizer):
    """Numbers each word as it was written, past the vocabulary's ids, when it first meets it.

    Such ids are cut and packed like any others. `inputs` then turns them into what a model takes.
    """

    def __init__(self, tokenizer: Tokenizer) -> None:
        super().__init__(tokenizer.backend, tokenizer.special)
        self._numbers: dict[tuple[str, int], int] = {}
        # Row n holds the vocabulary's id for n, and then its bytes.
        self._rows = np.full((self.vocab_size + 1, 1 + LONGEST), PAD, np.int32)
        for word, id_ in self.backend.get_vocab().items():
            self._write(id_, word, id_)
        for role, mark in (("start", SENTENCE_START), ("end", SENTENCE_END)):
            if role in self.special:
                self._rows[self.special_id(role), 1:] = [mark, *[PAD] * (LONGEST - 1)]

    def _write(self, number: int, word: str, id_: int) -> None:
        row = [id_, *word.encode(errors="ignore")[:LONGEST]]
        self._rows[number, : len(row)] = row

    def number(self, word: str, id_: int) -> int:
        """For a word as written, which the vocabulary knows as `id_`."""
        if (word, id_) not in self._numbers:
            number = self._numbers[word, id_] = self.vocab_size + len(self._numbers)
            if number == len(self._rows):
                self._rows = np.vstack([self._rows, np.full_like(self._rows, PAD)])
            self._write(number, word, id_)
        return self._numbers[word, id_]

    def encode(self, text: str) -> Encoded:
        found = super().encode(text)
        words = zip(found.offsets.tolist(), found.ids.tolist(), strict=True)
        numbers = [self.number(text[start:stop], id_) for (start, stop), id_ in words]
        return found._replace(ids=np.array(numbers, np.int32))

    def ids(self, texts: Sequence[str]) -> list[list[int]]:
        return [self.encode(text).ids.tolist() for text in texts]

    def whole(self, words: Sequence[str]) -> list[list[int]]:
        """One id for each word of a text that is already split. Its first part is looked up."""
        unknown, parts = [self.special_id("unknown")], super().ids(words)
        return [[self.number(w, (ids or unknown)[0])] for w, ids in zip(words, parts, strict=True)]

    def spelling(self, ids: Int[np.ndarray, "*shape"]) -> Int[np.ndarray, "*shape longest"]:
        return self._rows[ids, 1:].astype(np.int16)

    def inputs(self, ids: Int[np.ndarray, "*shape"], tokens: Any) -> tuple[np.ndarray, Any]:
        """The vocabulary's ids, and the `Tokens` with a feature `spelling`."""
        features = tokens.features | {"spelling": self.spelling(ids)}
        return self._rows[ids, 0], tokens.replace(features=features)


def spelt(tokenizer: Tokenizer, ids: Any, tokens: Any) -> tuple[Any, Any]:
    """A model's inputs, whatever its tokenizer."""
    return tokenizer.inputs(ids, tokens) if isinstance(tokenizer, Speller) else (ids, tokens)
