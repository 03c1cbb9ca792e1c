"""Sources and their targets: a table's columns, or two aligned files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pretrain_jax.data import columns, readers, tables
from pretrain_jax.data.items import Item, Reading
from pretrain_jax.data.parallel import read_aligned
from pretrain_jax.errors import require
from pretrain_jax.text.words import HAN_RUN

SOURCES = "source src input inputs article document dialogue prompt text".split()
TARGETS = "target targets tgt output summary highlights reference references completion".split()


def is_plain(name: str, encoding: str) -> bool:
    """Whether the file is a text a line, as each of two aligned files is."""
    if tables.has_records(name) or readers.suffix(Path(name)) in (".csv", ".tsv"):
        return False
    lines = [
        line for _, line in zip(range(100), readers.read_lines(Path(name), encoding), strict=False)
    ]
    return 2 * sum("\t" in line for line in lines) < len(lines)


def read_aligned_items(paths: list[Path], reading: Reading) -> Iterator[Item]:
    reading.report(f"The sources are {paths[0]}, and their targets {paths[1]}.")
    for number, source, target in read_aligned(paths, reading.encoding):
        require(target or not reading.labelled, f"{paths[1]}, line {number} is empty.")
        yield Item(f"{paths[0]}, line {number}", source, label=[target])


def read_items(name: str, reading: Reading) -> Iterator[Item]:
    """A label is a list of references. Any other labelled file is read as text to its label."""
    known = {
        *SOURCES,
        *TARGETS,
        *columns.KNOWN,
        *map(tables.plain, (reading.text, reading.label)),
    } - {""}
    table = _flattened(tables.read_table(name, reading.encoding, known, reading.labelled))
    source = columns.find(table, reading.text, SOURCES)
    target = columns.find(table, reading.label, TARGETS)
    free = [n for n in range(len(table.columns)) if n not in (source, target)]
    names = set(map(tables.plain, table.columns))
    if len(table.columns) == 2 and not names & set(columns.KNOWN) - {*SOURCES, *TARGETS}:
        source = free.pop(0) if source is None else source
        target = free.pop(0) if target is None else target
    if source is None or reading.text_pair or (target is None and reading.labelled):
        for item in columns.read_items(name, columns.without_answer(table, reading)):
            yield Item(
                item.where, " ".join(filter(None, [item.text, item.pair])), label=[item.label]
            )
        return
    chosen = {"source": source, "target": target} if reading.labelled else {"source": source}
    reading.report(
        f"{name}: "
        + ", ".join(f"{k} is column {table.columns[n or 0]!r}" for k, n in chosen.items())
    )
    for number, row in table.rows:
        where = table.where(number)
        references = [] if target is None else list(filter(None, _texts(row[target], where, name)))
        require(references or not reading.labelled, f"{where} has no target.")
        sentences = _texts(row[source], where, name)
        yield Item(
            where,
            ("" if HAN_RUN.match("".join(sentences)) else " ").join(sentences),
            label=references,
        )


def _texts(cell: Any, where: str, name: str) -> list[str]:
    """Text stays text, though it look like JSON. Only a sheet has to spell its lists as text."""
    is_list = not tables.has_records(name) and str(cell).startswith("['")
    value = columns.unpacked(cell) if is_list else cell
    return [
        columns.as_text(text, where) for text in (value if isinstance(value, list) else [value])
    ]


def _flattened(table: tables.Table) -> tables.Table:
    """Hugging Face keeps a pair as `translation`, with a field for each language."""
    names = list(map(tables.plain, table.columns))
    if "translation" not in names or not isinstance(
        table.rows[0][1][n := names.index("translation")], dict
    ):
        return table
    sides = list(table.rows[0][1][n])
    rows = [(number, [(row[n] or {}).get(side) for side in sides]) for number, row in table.rows]
    return table._replace(columns=sides, rows=rows)
