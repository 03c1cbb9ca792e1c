"""Sentences whose words have labels: CoNLL columns, CoNLL-U, lists in records, segmented text."""

import itertools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from pretrain_jax.data import columns, readers, tables
from pretrain_jax.data.items import Item, Reading
from pretrain_jax.data.tables import Table
from pretrain_jax.data.treebanks import CONLLU, read_treebank
from pretrain_jax.errors import require
from pretrain_jax.text.words import HAN

_ID = re.compile(r"\d+([-.]\d+)?\t[^\t]*\t")
_WORD = re.compile(rf"[{HAN}]|[^\W{HAN}]+(?:['’.-][^\W{HAN}]+)*|\S")


def split_words(text: str) -> list[str]:
    """Words and punctuation; Chinese by character."""
    return _WORD.findall(text)


def read_tagged(name: str, reading: Reading) -> Iterator[Item]:
    """`--label words` makes BMES tags of segmented text, and `--label roles` reads propositions."""
    is_sheet = readers.suffix(Path(name)) in (".csv", ".tsv") and _has_sentence_rows(name, reading)
    if is_sheet or tables.has_records(name):
        return _records(name, reading)
    if reading.label == "words":
        return _segmented(name, reading)
    sentences = _sentences(name, reading)
    if sentences is None:
        lines = enumerate(readers.read_lines(Path(name), reading.encoding), 1)
        return (Item(f"{name}, line {n}", line.strip()) for n, line in lines if line.strip())
    return _roles(sentences) if reading.label == "roles" else _columns(sentences, reading)


def _has_sentence_rows(name: str, reading: Reading) -> bool:
    lines = itertools.islice(readers.read_lines(Path(name), reading.encoding), 10)
    wanted = {tables.plain(reading.text)} if reading.text else {*columns.WORDS, *columns.TEXTS}
    rows = [list(map(tables.plain, re.split("[\t,;]", line))) for line in lines if line.strip()]
    return bool(rows and wanted & set(rows[0]) and not reading.text.isdigit())


def read_trees(name: str, reading: Reading) -> Iterator[Item]:
    """A label is each word's head, counted from 1 with 0 for the root, and its relation."""
    if not reading.labelled:
        yield from read_tagged(name, reading)
        return
    for tree in read_treebank(Path(name), reading.encoding):
        arcs = list(zip(tree.heads, tree.relations, strict=True))
        yield Item(tree.where, words=tree.words, label=arcs)


def _sentences(name: str, reading: Reading) -> list[Table] | None:
    """Each sentence as a table, or None for running text that is only to be labelled."""
    lines = list(enumerate(readers.read_lines(Path(name), reading.encoding), 1))
    sample = [line for _, line in lines[:500] if line.strip() and not line.startswith("#")]
    is_numbered = 2 * sum(bool(_ID.match(line)) for line in sample) > len(sample)
    has_tabs = 2 * sum("\t" in line for line in sample) > len(sample)

    def cells(line: str) -> list[str]:
        return line.rstrip(" \t").split("\t") if has_tabs else re.split(" +", line.strip(" \t"))

    widths = [len(cells(line)) for line in sample]
    width = max(set(widths), key=widths.count, default=0)
    is_tall = (
        len(sample) > 2 and any(not line.strip() for _, line in lines) and max(widths) <= width
    )
    is_wordwise = width > 1 or 2 * sum(len(split_words(line)) == 1 for line in sample) > len(sample)
    if not (reading.labelled or is_numbered or (is_tall and is_wordwise and width <= 4)):
        return None

    sentences: list[Table] = []
    for is_blank, group in itertools.groupby(lines, lambda line: not line[1].strip()):
        rows = [
            (number, cells(line))
            for number, line in group
            if not (is_blank or line.startswith("-DOCSTART-"))
            and not (is_numbered and re.match(r"#|\d+[-.]\d+\t", line))
        ]
        if rows and not sentences and tables.plain(rows[0][1][-1]) in ("tag", "label", "ner"):
            rows = rows[1:]  # a header
        if rows:
            count = len(rows[0][1]) if is_numbered else width
            names = [str(n + 1) for n in range(count)]
            named = CONLLU if count >= len(CONLLU) else CONLLU[:2]
            names = [*named, *names[len(named) :]] if is_numbered else names
            for number, row in rows:
                message = (
                    f"{name}, line {number} has {len(row)} column(s), and others have {count}."
                )
                require(len(row) == count, message)
            sentences.append(Table(name, names, rows))
    require(sentences, f"{name} holds no sentences.")
    return sentences


def _columns(sentences: list[Table], reading: Reading) -> Iterator[Item]:
    first = sentences[0]
    word = columns.find(first, reading.text, ["form"]) or 0
    tag = columns.find(first, reading.label, ["upos"])
    if tag is None:
        tag = 2 if first.columns[0] == "id" else len(first.columns) - 1
    require(not reading.labelled or tag != word, f"{first.name} has no column of tags.")
    tags = f", tags are column {first.columns[tag]!r}" * reading.labelled
    reading.report(f"{first.name}: words are column {first.columns[word]!r}{tags}")
    for table in sentences:
        labels = None
        if reading.labelled:
            labels = [columns.as_label(row[tag], table.where(n)) for n, row in table.rows]
            for (number, _), label in zip(table.rows, labels, strict=True):
                require(" " not in label, f"{table.where(number)}: {label!r:.30} is not one tag.")
        words = [row[word] for _, row in table.rows]
        yield Item(table.where(table.rows[0][0]), words=words, label=labels)


def _roles(sentences: list[Table]) -> Iterator[Item]:
    """A column names the predicates' senses, and each predicate has a column of roles after it."""
    for table in sentences:
        where = table.where(table.rows[0][0])
        cells = list(zip(*(r for _, r in table.rows), strict=True))
        require(len(cells) >= len(CONLLU), f"{where} has no columns of semantic roles.")
        for column in range(min(10, len(cells) - 1), 8, -1):
            predicates = [n for n, sense in enumerate(cells[column]) if sense != "_"]
            if len(predicates) == len(cells) - column - 1 and "." in "".join(cells[column]):
                for predicate, roles in zip(predicates, cells[column + 1 :], strict=True):
                    tags = ["O" if role in ("_", "V") else role for role in roles]
                    yield Item(where, words=cells[1], predicate=predicate, label=tags)
                break


def _segmented(name: str, reading: Reading) -> Iterator[Item]:
    for number, line in enumerate(readers.read_lines(Path(name), reading.encoding), 1):
        if words := line.split():
            tags = "".join("B" + "M" * (len(w) - 2) + "E" if len(w) > 1 else "S" for w in words)
            yield Item(f"{name}, line {number}", words=list("".join(words)), label=list(tags))


def _records(name: str, reading: Reading) -> Iterator[Item]:
    table = columns.open_table(name, reading)
    word = columns.find(table, reading.text, [*columns.WORDS, *columns.TEXTS])
    tag = columns.find(table, reading.label, columns.TAGS) if reading.labelled else None
    predicate = columns.find(table, "", ["predicate"])
    require(
        word is not None and (tag is not None or not reading.labelled),
        f"Give --text and --label for the words and tags of {name}: {', '.join(table.columns)}.",
    )
    for number, row in table.rows:
        where, words = table.where(number), row[word or 0]
        if tag is None and not isinstance(words, list):
            yield Item(where, columns.as_text(words, where))
            continue
        words, tags = _listed(words), None if tag is None else _listed(row[tag])
        require(words, f"{where} has no words.")
        if tags is not None:
            require(
                len(tags) == len(words), f"{where} has {len(words)} words and {len(tags)} tags."
            )
            tags = [columns.as_label(tag, where) for tag in tags]
        index = None if predicate is None else row[predicate]
        index = int(str(index)) if str(index).isdecimal() else index
        require(index in (None, *range(len(words))), f"{where}: the predicate is no word's index.")
        yield Item(where, words=list(map(str, words)), predicate=index, label=tags)


def _listed(value: object) -> Sequence[object]:
    value = columns.unpacked(value)
    return value if isinstance(value, list) else str(value or "").split()
