"""`corpus clean`: Wikipedia or any other text to one file of clean, distinct documents."""

import dataclasses
import hashlib
import itertools
import json
from collections.abc import Iterable, Iterator
from pathlib import Path

import joblib
from tqdm import tqdm

from pretrain_jax import files
from pretrain_jax.data import readers
from pretrain_jax.data.sources import Data, Source
from pretrain_jax.data.wikipedia import Article, read_articles
from pretrain_jax.errors import require
from pretrain_jax.text.cleaning import clean_text, converter

JOB = 1 << 19  # characters that a worker takes at a time


def clean(
    data: Data,
    to: files.PathLike,
    *,
    conversion: str = "t2s",
    encoding: str = "utf-8",
    text: str = "",
) -> dict[str, int]:
    """Writes JSON lines if `to` ends so, or else text with a blank line after each document.

    Returns how many documents were written, were copies of an earlier one, or came out empty.
    """
    converter(conversion)
    readers.require_new(to)
    source, path = Source.find(data, encoding, text), Path(to).expanduser()
    kind = readers.suffix(path)
    require(kind in (".txt", ".jsonl"), f"{to} should end in .txt or .jsonl, perhaps with .gz.")
    counts, seen = {"documents": 0, "duplicates": 0, "empty": 0}, set()
    with readers.write_bytes(path) as file:
        jobs = _jobs(_documents(source))
        head = list(itertools.islice(jobs, 8))  # starting workers would take longer than fewer jobs
        workers = joblib.Parallel(-1 if len(head) == 8 else 1, return_as="generator", batch_size=1)
        work = (joblib.delayed(_clean)(job, conversion) for job in itertools.chain(head, jobs))
        cleaned = itertools.chain.from_iterable(workers(work))
        for document in tqdm(cleaned, "Cleaning", unit=" documents", disable=None, leave=False):
            digest = hashlib.blake2b(document.encode(), digest_size=16).digest()
            fate = "empty" if not document else "duplicates" if digest in seen else "documents"
            counts[fate] += 1
            if fate == "documents":
                seen.add(digest)
                is_json = kind == ".jsonl"
                record = json.dumps({"text": document}, ensure_ascii=False) if is_json else document
                file.write(record.encode() + (b"\n" if is_json else b"\n\n"))
        require(counts["documents"], "Nothing is left of this text once it is clean.")
    return counts


def _documents(source: Source) -> Iterator[str | Article]:
    for are_dumps, parts in itertools.groupby(
        source.parts, lambda part: isinstance(part, Path) and readers.is_dump(part)
    ):
        if are_dumps:
            yield from (article for part in parts for article in read_articles(Path(part)))
        else:
            yield from dataclasses.replace(source, parts=tuple(parts)).documents()


def _jobs(documents: Iterable[str | Article]) -> Iterator[list[str | Article]]:
    job, size = [], 0
    for document in documents:
        job.append(document)
        size += len(document.wikitext if isinstance(document, Article) else document)
        if size > JOB:
            yield job
            job, size = [], 0
    yield job


def _clean(job: list[str | Article], conversion: str) -> list[str]:
    texts = (document.text() if isinstance(document, Article) else document for document in job)
    return [clean_text(text, conversion) for text in texts]
