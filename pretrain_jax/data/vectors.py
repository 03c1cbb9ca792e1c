"""Word vectors in word2vec's text format, or GloVe's, which has no header."""

import itertools
from pathlib import Path

import numpy as np
from jaxtyping import Float

from pretrain_jax.data.readers import read_lines
from pretrain_jax.errors import UserError, require


def read_vectors(
    path: Path, encoding: str, limit: int
) -> tuple[list[str], Float[np.ndarray, "words width"]]:
    """The first `limit` words, which in such files are the most frequent."""
    lines = ((n, line.rstrip(" \t")) for n, line in enumerate(read_lines(path, encoding), 1))
    words, rows, width = [], [], 0
    for number, line in itertools.islice((entry for entry in lines if entry[1]), limit):
        if not width:
            fields = line.split(" ")
            if len(fields) == 2 and all(map(str.isdecimal, fields)):
                width = int(fields[1])
                continue
            width = len(fields) - 1
        word, *numbers = line.rsplit(" ", width)  # a word may hold spaces
        try:
            rows.append(np.array(numbers, np.float32).reshape(max(width, 1)))
        except ValueError:
            raise UserError(f"{path}, line {number} is not a word and {width} numbers.") from None
        words.append(word)
    require(words, f"{path} holds no word vectors.")
    return words, np.stack(rows)
