"""Questions on passages: SQuAD's JSON, CMRC's, and tables with `question` and `context`."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from pretrain_jax.data import columns, readers, tables
from pretrain_jax.data.items import Item, Reading
from pretrain_jax.errors import UserError, require


class Answers(NamedTuple):
    texts: list[str]  # empty if the passage does not answer the question
    span: tuple[int, int] | None  # the characters of the first that is in the passage


def read_questions(name: str, reading: Reading) -> Iterator[Item]:
    moved = lost = 0
    for where, question, context, given in _entries(name, reading):
        require(
            isinstance(question, str) and isinstance(context, str) and context.strip(),
            f"{where} needs a question and a context.",
        )
        label = None
        if reading.labelled:
            answers = _answers(given, where)
            spans = [_locate(context, text, start) for text, start in answers]
            lost += spans.count(None)
            moved += sum(
                s is not None and a not in (None, s[0])
                for s, (_, a) in zip(spans, answers, strict=True)
            )
            label = Answers([text for text, _ in answers], next(filter(None, spans), None))
        yield Item(where, question.strip(), context, label=label)
    if moved or lost:
        reading.report(
            f"warning: {name}: {moved} answer(s) were not at their offset and were found by their "
            f"text; {lost} are not in their passage, so they are scored but not trained on."
        )


def _entries(name: str, reading: Reading) -> Iterator[tuple[str, Any, Any, Any]]:
    if readers.suffix(Path(name)) in tables.JSON_SUFFIXES:
        records = [record for _, record in tables.json_records(Path(name), reading.encoding)[0]]
        if (
            records
            and isinstance(records[0], dict)
            and {"data", "paragraphs", "qas"} & set(records[0])
        ):
            try:
                yield from _nested(name, records)
            except (KeyError, TypeError, AttributeError) as error:
                raise UserError(f"{name} is not laid out as SQuAD or CMRC is: {error!r}.") from None
            return
    table = columns.open_table(name, reading)
    question = columns.find(table, reading.text, ["question", "query"])
    context = columns.find(table, reading.text_pair, ["context", "passage", "paragraph"])
    answer = columns.find(table, reading.label, ["answers", "answer"]) if reading.labelled else 0
    if question is None or context is None or answer is None:
        raise UserError(
            f"Give --text, --text-pair and --label for the question, context and answer of {name}: "
            f"{', '.join(table.columns)}."
        )
    start = columns.find(table, "", ["answerstart"])
    for number, row in table.rows:
        given = columns.unpacked(row[answer])
        if start is not None and isinstance(given, str) and str(row[start]).isdecimal():
            given = {"text": given, "answer_start": int(row[start])}
        yield table.where(number), row[question], row[context], given


def _nested(name: str, records: list[Any]) -> Iterator[tuple[str, Any, Any, Any]]:
    for record in records:
        if "qas" not in record:
            yield from _nested(name, record["data"] if "data" in record else record["paragraphs"])
            continue
        for entry in record["qas"]:
            question = entry.get("question", entry.get("query_text"))
            where = f"{name}, question {entry.get('id', entry.get('query_id', question))!r}"
            answers = [] if entry.get("is_impossible") else entry.get("answers")
            yield where, question, record.get("context", record.get("context_text")), answers


def _answers(given: Any, where: str) -> list[tuple[str, Any]]:
    """Each text and its offset, from a text, a list, or Hugging Face's parallel lists."""
    require(given not in (None, ""), f"{where} has no answers. Write [] if it is unanswerable.")
    if isinstance(given, dict) and isinstance(given.get("text"), list):
        starts = given.get("answer_start") or [None] * len(given["text"])
        pairs = list(zip(given["text"], starts, strict=False))
    else:
        listed = given if isinstance(given, list) else [given]
        pairs = [
            (a.get("text"), a.get("answer_start")) if isinstance(a, dict) else (a, None)
            for a in listed
        ]
    return [(text, start) for value, start in pairs if (text := columns.as_text(value, where))]


def _locate(context: str, text: str, start: Any) -> tuple[int, int] | None:
    """The occurrence nearest the given offset."""
    near = start if isinstance(start, int) else 0
    starts = [match.start() for match in re.finditer(f"(?={re.escape(text)})", context)]
    best = min(starts, key=lambda found: abs(found - near), default=None)
    return None if best is None else (best, best + len(text))
