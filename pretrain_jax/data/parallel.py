"""Texts with their translations: two aligned files, or one file with a tab between the sides."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pretrain_jax.data.readers import read_lines
from pretrain_jax.errors import UserError, require

_HEADER = re.compile(r"[a-z]{2,3}([-_]\w+)?|source|target", re.IGNORECASE)


def read_aligned(paths: Sequence[Path], encoding: str) -> Iterator[tuple[int, str, str]]:
    """Each line's number and both texts. Lengths are compared before any pair is given."""

    def lines(path: Path) -> Iterator[str]:
        """A stray carriage return is a space, and must not shift one side."""
        for line in read_lines(path, encoding, newline="\n"):
            yield line.replace("\r", " ").strip()

    counts = [max((n for n, line in enumerate(lines(p), 1) if line), default=0) for p in paths]
    require(
        counts[0] == counts[1],
        f"{paths[0]} has {counts[0]:,} lines and {paths[1]} has {counts[1]:,}. "
        "Aligned files need the same number.",
    )
    for number, first, second in zip(itertools.count(1), *map(lines, paths), strict=False):
        if first or second:
            yield number, first, second


def read_pairs(paths: Sequence[Path], encoding: str) -> Iterator[tuple[str, str]]:
    """From one file, the first two columns of text. A pair with an empty side is left out."""
    if len(paths) == 2:
        yield from ((a, b) for _, a, b in read_aligned(paths, encoding) if a and b)
        return
    path, rows = paths[0], (line.split("\t") for line in read_lines(paths[0], encoding))
    head = list(itertools.islice(rows, 200))
    sample = [row for row in head if sum(map(bool, row)) > 1]
    columns = [
        n
        for n, cells in enumerate(zip(*sample, strict=False))
        if 2 * sum(cell.strip(' "').isdecimal() for cell in cells) < len(cells)
    ][:2]
    require(len(columns) == 2, f"{path} has no line of two texts with a tab between them.")
    quotes_all = all(cell.startswith('"') for row in sample for cell in row if cell)
    start = head.index(sample[0])  # above it is a title
    start += all(_HEADER.fullmatch(sample[0][n].strip(' "')) for n in columns)
    for number, row in enumerate(itertools.chain(head[start:], rows), start + 1):
        if len(row) <= columns[1] and any(map(str.strip, row)):
            raise UserError(f"{path}, line {number} has no tab between its two languages.")
        first, second = (_unquoted(row[n], quotes_all) if n < len(row) else "" for n in columns)
        if first and second:
            yield first, second


def _unquoted(cell: str, quotes_all: bool) -> str:
    """A spreadsheet quotes all cells or those that hold quote marks, which it doubles."""
    is_quoted = re.fullmatch(r'"(?:[^"]|"")*"', cell) and (quotes_all or '""' in cell)
    return (cell[1:-1].replace('""', '"') if is_quoted else cell).strip()
