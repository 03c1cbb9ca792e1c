"""CoNLL-U, a sentence at a time: its tree, its other columns, and CorefUD's mentions."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from pretrain_jax.data import readers
from pretrain_jax.data.tables import Table
from pretrain_jax.errors import require

CONLLU = "id form lemma upos xpos feats head deprel deps misc".split()
_ROW = re.compile(r"\d+([-.]\d+)?(\t[^\t]*){7}")
_ENTITY = re.compile(r"(?:^|\|)Entity=([^|]*)")
_BRACKET = re.compile(r"(\(?)([^()]+)(\)?)")
_LATER_PART = re.compile(r"\[(?!1/)\d+/\d+\]")


class Tree(NamedTuple):
    where: str
    words: list[str]
    heads: list[int]  # counted from 1, with 0 for the root
    relations: list[str]
    table: Table  # a row for each word
    entities: list[set[str]]  # for each word, those of the mentions that it heads
    opens_document: bool


def is_treebank(path: Path, encoding: str = "utf-8") -> bool:
    if (kind := readers.suffix(path)) in (".conllu", ".parquet"):
        return kind == ".conllu"
    lines = (line for line in readers.read_lines(path, encoding) if line.strip() and line[0] != "#")
    matches = [bool(_ROW.match(line)) for line in itertools.islice(lines, 50)]
    return 2 * sum(matches) > len(matches)


def read_treebank(path: Path, encoding: str = "utf-8") -> Iterator[Tree]:
    rows: list[tuple[int, list[str]]] = []
    marks: list[tuple[int, str, int]] = []
    opens_document, is_empty, id_field = True, True, 0
    for number, line in enumerate(itertools.chain(readers.read_lines(path, encoding), [""]), 1):
        line = line.strip(" \t")
        if line.startswith("#"):
            opens_document |= line[1:].lstrip().startswith("newdoc")
            if declared := re.match(r"#\s*global\.Entity\s*=\s*((?:\w+-)*?)(eid|GRP)\b", line):
                id_field = declared[1].count("-")
        elif line.strip():
            require(
                _ROW.match(line),
                f"{path}, line {number} is not CoNLL-U: an id and nine more columns, with tabs.",
            )
            cells = [cell.strip(" ") or "_" for cell in line.split("\t")]
            cells = (cells + ["_"] * 2)[: len(CONLLU)]
            if cells[0].isdecimal():  # and not a range of words or an empty node
                require(
                    int(cells[0]) == len(rows) + 1,
                    f"{path}, line {number} has id {cells[0]} where {len(rows) + 1} is due.",
                )
                rows.append((number, cells))
            if entity := _ENTITY.search(cells[9]):
                marks.append((len(rows) - cells[0].isdecimal(), entity[1], len(rows)))
        elif rows:
            table = Table(str(path), CONLLU, rows)
            heads, relations = _heads(table), [row[7] for _, row in rows]
            entities = _entities(marks, id_field, heads)
            words, where = [row[1] for _, row in rows], table.where(rows[0][0])
            yield Tree(where, words, heads, relations, table, entities, opens_document)
            rows, marks, opens_document, is_empty = [], [], False, False
    require(not is_empty, f"{path} holds no sentences.")


def _heads(table: Table) -> list[int]:
    for number, row in table.rows:
        is_arc = row[6].isdecimal() and int(row[6]) <= len(table.rows) and row[7] != "_"
        require(is_arc, f"{table.where(number)} has no valid head or relation.")
    heads = above = [0, *(int(row[6]) for _, row in table.rows)]
    for _ in range(len(heads).bit_length()):  # each round doubles the steps taken upward
        above = [above[word] for word in above]
    where = table.where(table.rows[0][0])
    require(not any(above), f"{where}: this sentence's heads form a cycle.")
    return heads[1:]


def _entities(
    marks: Sequence[tuple[int, str, int]], id_field: int, heads: Sequence[int]
) -> list[set[str]]:
    """Reads brackets such as `(7-person(3-place)` and `7)`, each mark with the words it lies on.

    A mention's head is its first word that depends on one outside. One that goes on in another
    sentence, or after a gap, is known by its first part.
    """
    spans: list[tuple[str, int, int]] = []
    opened: dict[str, list[int]] = {}
    for start, mark, stop in marks:
        for opens, inside, closes in _BRACKET.findall(mark):
            fields = inside.split("-")
            name = fields[min(id_field, len(fields) - 1)]
            if opens:
                opened.setdefault(name, []).append(start)
            if closes and opened.get(name):
                spans.append((name, opened[name].pop(), stop))
    spans += [(name, start, len(heads)) for name, starts in opened.items() for start in starts]
    entities: list[set[str]] = [set() for _ in heads]
    for name, start, stop in spans:
        if start < stop and not _LATER_PART.search(name):
            head = next(n for n in range(start, stop) if not start < heads[n] <= stop)
            entities[head].add(name.partition("[")[0])
    return entities
