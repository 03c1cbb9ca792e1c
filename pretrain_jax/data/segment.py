"""`corpus segment`: Chinese text to words, and the score of that against a gold file."""

import itertools
import re
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from pretrain_jax.data.readers import read_lines
from pretrain_jax.errors import choose, require
from pretrain_jax.metrics.structures import f_score
from pretrain_jax.text import words

Cutter = Callable[[str], list[str]]  # a line to its words, without the spaces that it had
_LATIN = re.compile(r"[A-Za-z0-9Ａ-Ｚａ-ｚ０-９]")


def cutter(method: str, lexicon: Collection[str] = (), join_latin: bool = False) -> Cutter:
    """`method` is "forward" or "backward" maximum matching, or "jieba", which has its own words.

    What a lexicon lacks falls into single characters, unless `join_latin` joins letters and digits.
    """
    methods = {"forward": words.by_lexicon, "backward": words.by_lexicon_backward}
    matcher = choose("method", method, methods | {"jieba": lambda _: words.by_jieba})
    require(
        bool(lexicon) == (method in methods),
        "Forward and backward matching need a --lexicon, and jieba takes none.",
    )
    segment = matcher(lexicon)

    def joined(parts: list[str]) -> Iterable[str]:
        for is_latin, run in itertools.groupby(parts, lambda part: not _LATIN.sub("", part)):
            group = list(run)
            yield from ["".join(group)] if is_latin else group

    def cut(line: str) -> list[str]:
        pieces = map(segment, line.split())
        return [word for parts in pieces for word in (joined(parts) if join_latin else parts)]

    return cut


def score(
    cut: Cutter, gold: Path, encoding: str = "utf-8", lexicon: Collection[str] = ()
) -> dict[str, float]:
    """As in the SIGHAN bakeoffs. The text is the gold file's, without its spaces."""
    wanted = [line.split() for line in read_lines(gold, encoding) if line.strip()]
    require(any(len(line) > 1 for line in wanted), f"{gold} has no spaces between its words.")
    right, found = map(_spans, wanted), [_spans(cut("".join(line))) for line in wanted]
    total = sum(map(len, wanted))
    scores = {"examples": len(wanted), "words": total, **f_score(right, found)}
    if not lexicon:
        return scores
    unknown = [[span for span in _spans(line) if span[1] not in lexicon] for line in wanted]
    rate, recall = sum(map(len, unknown)) / total, f_score(unknown, found)["recall"]
    return scores | {"oov_rate": rate, "oov_recall": recall}


def _spans(line: list[str]) -> list[tuple[int, str]]:
    return list(zip(itertools.accumulate(map(len, line)), line, strict=True))
