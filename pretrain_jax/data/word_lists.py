"""Files with a few words on each line: rated pairs, analogy questions and dictionaries."""

import csv
import re
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from pretrain_jax.data.readers import read_lines
from pretrain_jax.errors import require

T = TypeVar("T")
_RATING = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)([eE][-+]?\d{1,2})?")
_TITLES = 10  # lines that may stand above the first example


def cells(line: str, delimiter: str = "") -> list[str]:
    """Between tabs, commas or semicolons, a word may hold spaces."""
    delimiter = delimiter or next((sign for sign in "\t;,，" if sign in line), " ")
    parts = line.split() if delimiter == " " else next(csv.reader([line], delimiter=delimiter))
    return [cell for part in parts if (cell := part.strip())]


def _read(
    path: Path, encoding: str, what: str, parse: Callable[[list[str]], T | None]
) -> Iterator[tuple[str, T]]:
    """Each example, with the name of the `: section` that it is in."""
    numbered = enumerate(map(str.strip, read_lines(path, encoding)), 1)
    lines = [(n, line) for n, line in numbered if line.strip(',;"\t ') and line[:2] != "# "]
    require(all(len(line) < 10_000 for _, line in lines), f"{path} is no list of {what}.")

    def fit(delimiter: str) -> float:
        """Spaces may also stand beside the true delimiter, so they count for less."""
        fitting = sum(parse(cells(line, delimiter)) is not None for _, line in lines[:100])
        return fitting / (3 if delimiter == " " else 1)

    delimiter, section, count = max("\t;,， ", key=fit), "", 0
    for place, (number, line) in enumerate(lines):
        if line.lstrip('"').startswith(": "):
            section = line.strip('":;,\t ')
        elif (example := parse(cells(line, delimiter))) is not None:
            count += 1
            yield section, example
        elif not line.startswith("#"):
            problem = f"{path}, line {number} is not {what}: {line!r:.60}."
            require(not (count or section or place >= _TITLES), problem)
            warnings.warn(f"{problem} It is taken for a heading.", stacklevel=2)
    require(count, f"No line of {path} is {what}.")


def read_ratings(path: Path, encoding: str = "utf-8") -> list[tuple[str, str, float]]:
    """The rating is the first number after the two words, as in WordSim353 and SimLex-999."""

    def parse(row: list[str]) -> tuple[str, str, float] | None:
        is_numbered = len(row) > 3 and row[0].isdecimal() and not _RATING.fullmatch(row[2])
        numbers = list(filter(_RATING.fullmatch, row[2 + is_numbered :]))
        a, b, *_ = [*row[is_numbered:], "", ""]
        return (a, b, float(numbers[0].replace(",", "."))) if numbers else None

    return [pair for _, pair in _read(path, encoding, "two words and a rating", parse)]


def read_analogies(path: Path, encoding: str = "utf-8") -> dict[str, list[list[str]]]:
    sections: dict[str, list[list[str]]] = {}
    for name, row in _read(path, encoding, "four words", lambda r: r if len(r) == 4 else None):
        sections.setdefault(name, []).append(row)
    return sections


def read_dictionary(path: Path, encoding: str = "utf-8") -> list[list[str]]:
    what = "a word and its translation"
    return [row for _, row in _read(path, encoding, what, lambda r: r if len(r) == 2 else None)]
