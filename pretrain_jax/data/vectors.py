"""Files of word vectors: word2vec's text and binary formats, and GloVe's, which has no header."""

import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
from jaxtyping import Float

from pretrain_jax.data import readers
from pretrain_jax.errors import UserError, choose, require

Matrix = Float[np.ndarray, "words width"]
SUFFIXES = {".vec": "text", ".txt": "text", ".bin": "binary", ".glove": "glove"}
_CHUNK = 4096  # rows that are parsed or printed together
_NUMBER = re.compile(r"[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|nan|inf)", re.IGNORECASE)
_HEADER = re.compile(r"\s*(\d+)[ \t]+(\d+)\s*", re.ASCII)


def read_vectors(
    path: Path, encoding: str = "utf-8", limit: int | None = None
) -> tuple[list[str], Matrix]:
    """All words or the first `limit`, which in such files are the most frequent, in float32."""
    with readers.open_bytes(path) as file:
        header, start = _HEADER.fullmatch(file.readline(99).decode("latin-1")), file.read(1 << 16)
    # word2vec writes either format under any name, so the content tells which this is.
    is_binary = header and (
        re.search(rb"[\0-\x08]", start)
        or (readers.suffix(path) == ".bin" and not re.match(rb".*[ \t][-+.\de]+ ?\r?(\n|$)", start))
    )
    words: list[str] = []
    parts = []
    for some, part in (_binary if is_binary else _text)(path, encoding, limit):
        words += some
        parts.append(part)
    require(words, f"{path} holds no word vectors.")
    return words, np.concatenate(parts)


def _text(path: Path, encoding: str, limit: int | None) -> Iterator[tuple[list[str], Matrix]]:
    numbered = enumerate(readers.read_lines(path, encoding), 1)
    lines: Iterator[tuple[int, str]]
    lines = ((n, text) for n, line in numbered if (text := line.rstrip(" \t")))
    first, line = next(lines, (0, "0 0"))
    if header := _HEADER.fullmatch(line):
        count, width = map(int, header.groups())
    else:
        fields = line.split("\t", 1)[-1].split() if "\t" in line else line.split()[1:]
        count, width = None, len(list(itertools.takewhile(_NUMBER.fullmatch, reversed(fields))))
        require(width, f"{path}, line {first} is not a word and its numbers, between spaces.")
        lines = itertools.chain([(first, line)], lines)

    wanted, done = itertools.islice(lines, limit), 0
    while chunk := list(itertools.islice(wanted, _CHUNK)):
        if count is not None and done + len(chunk) > count:
            where = f"{path}, line {chunk[count - done][0]}"
            raise UserError(f"{where} is one more than the {count} words that line {first} counts.")
        words, numbers = zip(*(_split(line, width) for _, line in chunk), strict=True)
        if (matrix := _parse(numbers, width)) is None:
            bad = next(n for n, row in enumerate(numbers) if _parse([row], width) is None)
            raise UserError(
                f"{path}, line {chunk[bad][0]} is not a word and {width} finite numbers, as line "
                f"{first} leads to expect. If its word ends in a number, put a tab after the word."
            )
        done += len(chunk)
        yield list(words), matrix
    require(
        count is None or done in (count, limit),
        f"{path}, line {first} counts {count} words, but {done} follow. Is the file cut short?",
    )


def _split(line: str, width: int) -> tuple[str, str]:
    """The word, which may hold spaces or be one, and its numbers."""
    if "\t" in line or line.count(" ") <= width:
        word, _, numbers = line.partition("\t" if "\t" in line else " ")
        return word, numbers
    word, *fields = line.rsplit(" ", width)
    head, _, last = word.rpartition(" ")
    # "windows 7" before decimals is a word. Any other number there is one too many.
    is_too_wide = head and _NUMBER.fullmatch(last) and not (last.isdigit() and "." in fields[0])
    if is_too_wide or "" in fields or (word.strip(" ") and not last):  # or aligned by spaces
        word, _, numbers = line.partition(" ")
        return word, numbers
    return word, " ".join(fields)


def _parse(rows: Sequence[str], width: int) -> Matrix | None:
    with contextlib.suppress(ValueError):
        matrix = np.loadtxt([row or "?" for row in rows], np.float32, comments=None, ndmin=2)
        if matrix.shape == (len(rows), width) and np.isfinite(matrix).all():
            return matrix
    return None


def _binary(path: Path, encoding: str, limit: int | None) -> Iterator[tuple[list[str], Matrix]]:
    readers.check_encoding(encoding)
    with readers.open_bytes(path) as file:
        count, width = map(int, file.readline().split())
        require(0 < width < 1 << 20, f"{path}, line 1 gives a width of {width}.")
        # word2vec ends each record with a newline, and gensim does not.
        record = re.compile(rb"\n?([^ ]{0,9999}) (.{%d})" % (4 * width), re.DOTALL)
        wrong = f"Is the file cut short, or does line 1 ({count} {width}) give the wrong shape?"
        left, buffer = min(count, limit or count), b""
        while left:
            buffer, place = buffer + file.read(1 << 23), 0
            found: list[tuple[bytes, ...]] = []
            while len(found) < left and (match := record.match(buffer, place)):
                found.append(match.groups())
                place = match.end()
            require(found, f"{path} lacks its last {left} word(s). {wrong}")
            matrix = np.frombuffer(b"".join(row for _, row in found), "<f4").reshape(-1, width)
            require(np.isfinite(matrix).all(), f"{path} holds numbers that are not finite. {wrong}")
            try:
                yield [word.decode(encoding) for word, _ in found], matrix
            except UnicodeError:
                raise UserError(f"{path} has a word that is not {encoding}. {wrong}") from None
            left, buffer = left - len(found), buffer[place:]
        is_whole = (limit or count) < count or not (buffer + file.read(99)).strip()
        require(is_whole, f"{path} goes on after its last word. {wrong}")


def can_hold(format: str, word: str) -> bool:
    """Whether a file of this format gives the word back as it was."""
    breaks = "[\0-\x08\t\n\r ]" if format == "binary" else "[\0-\x08\t\n\r]"
    return bool(word) and word[0] != "\ufeff" and not re.search(breaks, word)


def write_vectors(path: Path, words: Sequence[str], matrix: Matrix, format: str = "text") -> None:
    """In the format `text`, `binary` or `glove`. Every word and float32 reads back exactly."""
    choose("vector format", format, dict.fromkeys(SUFFIXES.values()))
    require(len(words) == len(matrix), f"There are {len(words)} words for {len(matrix)} vectors.")
    require(np.isfinite(matrix).all(), "Some of the vectors' numbers are not finite.")
    for word in words:
        require(can_hold(format, word), f"The {format} format cannot hold the word {word!r}.")
    with readers.write_bytes(path) as file:
        if format != "glove":
            file.write(b"%d %d\n" % matrix.shape)
        for start in range(0, len(words), _CHUNK):
            rows = np.ascontiguousarray(matrix[start : start + _CHUNK], "<f4")
            texts = map(np.ndarray.tobytes, rows) if format == "binary" else _printed(rows)
            for word, numbers in zip(words[start : start + _CHUNK], texts, strict=True):
                is_unclear = " " in word and (word[-1] == " " or _NUMBER.match(word.split(" ")[-1]))
                file.write(word.encode() + (b"\t" if is_unclear else b" ") + numbers + b"\n")


def _printed(rows: Matrix) -> Iterable[bytes]:
    """Arrow prints the shortest digits that read back, ten times as fast as Python."""
    import pyarrow
    import pyarrow.compute

    numbers = pyarrow.array(rows.ravel()).cast(pyarrow.string())
    lists = pyarrow.ListArray.from_arrays(np.arange(len(rows) + 1) * rows.shape[1], numbers)
    return pyarrow.compute.binary_join(lists, " ").cast(pyarrow.binary()).to_pylist()
