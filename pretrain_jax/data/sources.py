"""What `--data` names: files, folders, globs and TFDS data sets, as one stream of documents."""

import dataclasses
import functools
import glob
import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pretrain_jax import files, remote
from pretrain_jax.data import catalogue, readers
from pretrain_jax.data.parallel import read_pairs
from pretrain_jax.data.python_docs import python_docs
from pretrain_jax.errors import require

Data = files.PathLike | Sequence[files.PathLike]
# What lies beside the text in a data set's folder.
_NOT_TEXT = re.compile(
    r"(readme|licen[cs]e)(\.\w+)?|dataset_infos?\.json|thumbs\.db", re.IGNORECASE
)
_SPLIT = re.compile(r"(?<![a-z])(train|test|dev|val|valid|validation)(?![a-z])")


def as_names(data: Data | None) -> list[str]:
    """Remote files are fetched, and go by their local names."""
    is_list = isinstance(data, Sequence) and not isinstance(data, str)
    names: Any = data if is_list else [] if data is None else [data]
    return [remote.localise(str(name)) for name in names]


def find_files(name: str) -> list[Path]:
    path = Path(name).expanduser()
    matches = [path] if path.exists() else map(Path, sorted(glob.glob(str(path), recursive=True)))
    found = [f for match in matches for f in (_walk(match) if match.is_dir() else [match])]
    require(found, f"{name} holds no files." if path.exists() else f"No file matches {name}.")
    splits = (
        {m[0] for f in found if (m := _SPLIT.search(f.name.lower()))} if path.is_dir() else set()
    )
    require(
        "train" not in splits or len(splits) == 1,
        f"{name} holds several splits: {', '.join(sorted(splits))}. Name files, as in '*train*'.",
    )
    for file in found:
        require(file.is_file(), f"{file} is not a regular file. Save the text to one first.")
    return found


def _walk(folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        is_ours = (path / ".lock").exists() or (path / "tokenizer.json").exists()  # a run's output
        if not (path.name.startswith(".") or _NOT_TEXT.fullmatch(path.name) or is_ours):
            yield from _walk(path) if path.is_dir() else [path]


@dataclasses.dataclass(frozen=True)
class Source:
    """Text that can be read many times, always in the same order."""

    parts: tuple[Path | str, ...]  # files, and names of TFDS data sets
    encoding: str = "utf-8"
    field: str = ""
    name: str = ""  # as a part of a corpus
    is_parallel: bool = False  # then a document is a text, a newline and its translation
    only: tuple[str, ...] = ()  # a field, and the values that a record must have there

    @classmethod
    def find(cls, data: Data | None, encoding: str = "utf-8", field: str = "") -> "Source":
        """Without `data`, the documentation of Python's standard library."""
        parts: list[Path | str] = []
        for name in as_names(data):
            parts += [name] if name.startswith(catalogue.PREFIX) else find_files(name)
        return cls(tuple(dict.fromkeys(parts)), encoding, field) if parts else cls((python_docs(),))

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of the content and not the paths, so that data can move."""
        contents = [
            catalogue.fingerprint(part)
            if isinstance(part, str)
            else (files.file_fingerprint(part), readers.suffix(part))
            for part in self.parts
        ]
        kind = [self.is_parallel, self.only] if self.is_parallel or self.only else []
        return files.fingerprint(contents, self.encoding, self.field, *kind)

    def documents(self) -> Iterator[str]:
        return self._read(
            readers.read_documents, (lambda text: [text]) if self.is_parallel else readers.pieces
        )

    def texts(self) -> Iterator[str]:
        """Inputs for a model: one for each record, or for each line of plain text."""
        return self._read(readers.read_texts, lambda text: [text])

    def _read(
        self,
        read_file: Callable[[Path, str, str], Iterator[str]],
        split: Callable[[str], Iterable[str]],
    ) -> Iterator[str]:
        is_empty = True
        for part in self.parts[:1] if self.is_parallel else self.parts:
            if self.is_parallel:
                texts: Iterable[str] = map(
                    "\n".join, read_pairs(list(map(Path, self.parts)), self.encoding)
                )
            elif isinstance(part, str):
                texts = catalogue.read_texts(part, self.field)
            else:
                texts = read_file(part, self.encoding, self.field)
            if self.only:
                values = readers.read_field(Path(part), self.encoding, self.only[0])
                texts = itertools.compress(texts, (value == self.only[1:] for value in values))
            for text in itertools.chain.from_iterable(map(split, texts)):
                is_empty = False
                yield text
        where = ", ".join(map(str, self.parts[:3]))
        require(not is_empty, f"There is no text in {where}{self.name and f' for {self.name}'}.")
