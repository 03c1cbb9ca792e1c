"""A corpus as one array of whole words' ids, for count models and word vectors."""

import re
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow
import pyarrow.compute as compute
from jaxtyping import Int

from pretrain_jax import files
from pretrain_jax.data.lexicons import Splitting, find_segmenter
from pretrain_jax.errors import require
from pretrain_jax.text.words import HAN, HAN_RUN

# The ids that are no word's. The end of a document is also that of its last line.
UNKNOWN, LINE_END, DOCUMENT_END = -1, -2, -3
_ENDS = {"\1": LINE_END, "\2": DOCUMENT_END}  # how they are spelled on the way
_BETWEEN_WORDS = r"[^\p{L}\p{M}\p{N}_\x{200c}\x{200d}\x01\x02]+"
_BLOCK = 1 << 25  # characters
_LONGEST = 5  # characters in the mean Chinese word; segmented text has fewer than 2


class WordStream(NamedTuple):
    words: Sequence[str]
    counts: Int[np.ndarray, " words"]
    ids: Int[np.ndarray, " n"]

    def blocks(self, size: int = 1 << 19) -> Iterator[Int[np.ndarray, " n"]]:
        """Whole documents, about `size` ids at a time."""
        start = 0
        while start < len(self.ids):
            stop = min(start + size, len(self.ids)) - 1
            while not (ends := np.flatnonzero(self.ids[stop : stop + 4096] == DOCUMENT_END)).size:
                stop += 4096
            stop += ends[0] + 1
            yield np.asarray(self.ids[start:stop])
            start = stop


def split(
    documents: Iterable[str], splitting: Splitting
) -> Iterator[tuple[list[str], Int[np.ndarray, " n"]]]:
    """For each block of documents: its distinct words, and the text as indices into them."""
    segment = find_segmenter(splitting.words)

    def spaced_out(run: re.Match[str]) -> str:
        return f" {' '.join(segment(run[0]))} "

    for block in _blocks(documents):
        text = pyarrow.array(block, pyarrow.large_string())
        # The slow work is done once for each distinct string between spaces.
        spaced = compute.utf8_split_whitespace(text).flatten().dictionary_encode()
        strings = spaced.dictionary
        if splitting.words != "spaces":
            has_han = compute.match_substring_regex(strings, f"[{HAN}]")
            cut = [HAN_RUN.sub(spaced_out, s) for s in strings.filter(has_han).to_pylist()]
            strings = compute.replace_with_mask(strings, has_han, pyarrow.array(cut, strings.type))
        strings = compute.utf8_lower(strings) if splitting.lowercase else strings
        gaps = " " if splitting.tokenized else _BETWEEN_WORDS
        parts = compute.split_pattern_regex(strings, gaps)
        words = parts.flatten().dictionary_encode()
        indices = pyarrow.ListArray.from_arrays(parts.offsets, words.indices).take(spaced.indices)
        found, distinct = indices.flatten().to_numpy(), words.dictionary.to_pylist()
        yield distinct, found[found != distinct.index("")] if "" in distinct else found


def _blocks(documents: Iterable[str]) -> Iterator[list[str]]:
    block, size = [], 0
    for document in documents:
        plain = document.replace("\1", " ").replace("\2", " ")
        block.append(plain.replace("\n", " \1 ") + " \2")
        if (size := size + len(document)) > _BLOCK:
            yield block
            block, size = [], 0
    yield from [block] if block else []


def count_words(
    documents: Iterable[str], splitting: Splitting, min_count: int = 1, most: int | None = None
) -> WordStream:
    """The words come most frequent first. The ids lie in a scratch file, not in memory."""
    numbers = {end: number for number, end in enumerate(_ENDS)}
    counts = np.zeros(len(numbers), np.int64)
    with tempfile.TemporaryFile(dir=files.cache_folder()) as scratch:
        for distinct, found in split(documents, splitting):
            own = np.array([numbers.setdefault(w, len(numbers)) for w in distinct], np.int32)
            counts = np.pad(counts, (0, len(numbers) - len(counts)))
            counts[own] += np.bincount(found, minlength=len(own))
            scratch.write(own[found].data)
        scratch.flush()
        ids = np.memmap(scratch, np.int32, "r+")
    seen = pyarrow.array(numbers, pyarrow.large_string())
    _check_segmented(seen, counts)
    counts[: len(_ENDS)] = 0
    order = np.argsort(-counts, kind="stable")[: (counts >= max(min_count, 1)).sum()][:most]
    require(
        len(order),
        f"No word occurs {min_count} time(s) in this text. Give more, or lower corpus.min_count.",
    )
    new = np.full(len(counts), UNKNOWN, np.int32)
    new[order], new[: len(_ENDS)] = np.arange(len(order)), list(_ENDS.values())
    for start in range(0, len(ids), 1 << 22):
        ids[start : start + (1 << 22)] = new[ids[start : start + (1 << 22)]]
    return WordStream(seen.take(order).to_pylist(), counts[order], np.asarray(ids))


def _check_segmented(words: pyarrow.Array, counts: np.ndarray) -> None:
    sizes = compute.count_substring_regex(words, f"[{HAN}]").to_numpy()
    characters, total = sizes @ counts, counts[sizes > 0].sum()
    require(
        characters <= _LONGEST * total or characters < 0.1 * counts.sum(),
        f"This Chinese text is not segmented: its words would have {characters / max(total, 1):.0f}"
        " characters each. Set corpus.words to jieba or to a lexicon.",
    )


def look_up(
    documents: Iterable[str], splitting: Splitting, index: dict[str, int]
) -> Iterator[Int[np.ndarray, " n"]]:
    """Blocks of whole documents, in the ids of a vocabulary that is already fixed."""
    for distinct, found in split(documents, splitting):
        yield np.array([_ENDS.get(w) or index.get(w, UNKNOWN) for w in distinct], np.int32)[found]
