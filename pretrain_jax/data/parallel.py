"""Texts with their translations: two aligned files, or one file with a tab between the sides."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

from pretrain_jax.data.readers import read_lines
from pretrain_jax.errors import UserError, require


def read_aligned(paths: Sequence[Path], encoding: str) -> Iterator[tuple[int, str, str]]:
    """Each line's number and both texts. Lengths are compared before any pair is given."""
    counts = [
        max((n for n, line in enumerate(read_lines(path, encoding), 1) if line.strip()), default=0)
        for path in paths
    ]
    require(
        counts[0] == counts[1],
        f"{paths[0]} has {counts[0]:,} lines and {paths[1]} has {counts[1]:,}. "
        "Aligned files need the same number.",
    )
    sides = (map(str.strip, read_lines(path, encoding)) for path in paths)
    for number, first, second in zip(itertools.count(1), *sides, strict=False):
        if first or second:
            yield number, first, second


def read_pairs(paths: Sequence[Path], encoding: str) -> Iterator[tuple[str, str]]:
    """From one file, the first two columns. A pair with an empty side teaches nothing."""
    if len(paths) == 2:
        yield from ((a, b) for _, a, b in read_aligned(paths, encoding) if a and b)
        return
    has_begun = False
    for number, line in enumerate(read_lines(paths[0], encoding), 1):
        first, *rest = map(str.strip, line.split("\t"))
        if rest and first and rest[0]:
            has_begun = True
            yield first, rest[0]
        elif first and not rest and has_begun:  # above the first pair, it is a title
            raise UserError(f"{paths[0]}, line {number} has no tab between its two languages.")
    require(has_begun, f"{paths[0]} has no line of two texts with a tab between them.")
