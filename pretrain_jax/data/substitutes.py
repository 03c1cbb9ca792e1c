"""Words that may stand in for others: synonyms for MacBERT, translations for code-switching."""

import collections
import itertools
import random
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from pretrain_jax.data.readers import read_lines
from pretrain_jax.data.vectors import read_vectors
from pretrain_jax.errors import UserError, require
from pretrain_jax.text.boundaries import Begins, Passage
from pretrain_jax.text.tokenizer import Tokenizer

Spelling = tuple[int, ...]
Substitutes = dict[Spelling, list[Spelling]]
Groups = Iterable[tuple[str, Sequence[str]]]  # a word, and those that may stand in for it
NEIGHBOURS, MOST_VECTORS = 10, 100_000
_CILIN = re.compile(r"[A-Z][a-z]\d\d[A-Z]\d\d([=#@])", re.IGNORECASE)


def _entries(path: Path, encoding: str) -> Iterator[list[str]]:
    """The words of each line. Where it has tabs, commas or semicolons, a word may hold spaces."""
    for line in read_lines(path, encoding):
        line = "" if line.startswith("# ") else line
        gaps = (
            r"[\t,;，；、]"
            if re.search(r"[\t,;，；、]", line) and not _CILIN.match(line)
            else r"\s"
        )
        if words := [word for part in re.split(gaps, line) if (word := part.strip(' \u3000"'))]:
            yield words


def read_words(path: Path, encoding: str) -> list[str]:
    return [word for words in _entries(path, encoding) for word in words]


def thesaurus(path: Path, encoding: str) -> Groups:
    """A line lists synonyms. In Cilin's format, only those lines whose code ends in `=` do."""
    for first, *words in _entries(path, encoding):
        code = _CILIN.match(first)
        group = [word for word in (first[code.end() if code else 0 :].strip(), *words) if word]
        if not code or code[1] == "=":
            yield from ((word, group) for word in group)


def word_list(path: Path, encoding: str) -> Groups:
    """A line holds a word and its translations. Text in either language is switched."""
    for word, *translations in _entries(path, encoding):
        yield word, translations
        yield from ((translation, [word]) for translation in translations)


def neighbours(path: Path, encoding: str, tokenizer: Tokenizer) -> Groups:
    """By cosine, among the words of as many tokens."""
    words, vectors = read_vectors(path, encoding, MOST_VECTORS)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-9
    sizes = np.array([len(ids) for ids in tokenizer.ids(words)])
    for size in np.unique(sizes):
        members = np.flatnonzero(sizes == size)
        others, count = vectors[members].T, min(NEIGHBOURS + 1, len(members))
        for some in np.array_split(members, 1 + len(members) // 512):
            nearest = np.argpartition(-vectors[some] @ others, count - 1, axis=1)[:, :count]
            for word, row in zip(some, np.sort(members[nearest]), strict=True):
                yield words[word], [words[n] for n in row]


def spell(groups: Groups, tokenizer: Tokenizer, path: Path, same_length: bool) -> Substitutes:
    """In each form that a word takes in text: bare or after a space, and with a capital."""
    groups = list(groups)
    words = list({word for first, others in groups for word in (first, *others)})
    found: dict[Spelling, dict[Spelling, None]] = collections.defaultdict(dict)
    special, space = set(tokenizer.special_ids), tokenizer.backend.token_to_id("▁")
    for form in (str, " {}".format, str.capitalize, lambda word: f" {word.capitalize()}"):
        spelled = dict(zip(words, map(tuple, tokenizer.ids(list(map(form, words)))), strict=True))
        if form is str:  # inside Chinese text, no space comes before a word
            spelled = {word: ids[ids[:1] == (space,) :] for word, ids in spelled.items()}
        spelled = {word: ids for word, ids in spelled.items() if ids and special.isdisjoint(ids)}
        for word, others in groups:
            if own := spelled.get(word):
                for ids in filter(None, map(spelled.get, others)):
                    if ids != own and (len(ids) == len(own) or not same_length):
                        found[own][ids] = None
    if not found:
        raise UserError(f"{path} is empty, or gives no word of this tokenizer another to stand in.")
    return {own: list(others) for own, others in found.items()}


def _words(ids: np.ndarray, is_start: np.ndarray) -> Iterator[tuple[int, Spelling]]:
    starts, listed = [*np.flatnonzero(is_start).tolist(), len(ids)], ids.tolist()
    return ((start, tuple(listed[start:stop])) for start, stop in itertools.pairwise(starts))


def stand_ins(
    ids: np.ndarray, is_start: np.ndarray, table: Substitutes, rng: random.Random
) -> np.ndarray:
    """Each word's tokens as those of a substitute of its length, or -1 where it has none."""
    found = np.full_like(ids, -1)
    for start, word in _words(ids, is_start):
        if word in table:
            found[start : start + len(word)] = rng.choice(table[word])
    return found


def switch(passage: Passage, table: Substitutes, rate: float, rng: random.Random) -> Passage:
    """Replaces each word that has substitutes, with probability `rate`."""
    require(0 < rate <= 1, "code_switch.rate must lie above 0, and be at most 1.")
    parts, done = [], 0
    for start, word in _words(passage.ids, passage.begins >= Begins.WORD):
        if word in table and rng.random() < rate:
            new = np.array(rng.choice(table[word]), np.int32)
            begins = np.zeros(len(new), np.uint8)
            begins[0] = passage.begins[start]
            parts += [passage.cut(done, start), Passage(new, begins)]
            done = start + len(word)
    return Passage.join([*parts, passage.cut(done, len(passage.ids))])
