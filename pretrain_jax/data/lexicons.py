"""What a word is. Chinese ones come from jieba, the text's own spaces, or a lexicon."""

import dataclasses
import re
from pathlib import Path
from typing import Any

from pretrain_jax.data.readers import read_lines
from pretrain_jax.errors import UserError, require
from pretrain_jax.text import words

SEGMENTERS = {"jieba": words.by_jieba, "spaces": words.by_spaces}


@dataclasses.dataclass(frozen=True)
class Splitting:
    lowercase: bool = True
    tokenized: bool = False  # then only spaces part words, and punctuation stays
    words: str = "jieba"  # Chinese words by "jieba", by "spaces", or by a lexicon file

    @classmethod
    def of(cls, fields: Any) -> "Splitting":
        return cls(fields["lowercase"], fields["tokenized"], fields["words"])


def read_lexicon(path: Path, encoding: str = "utf-8") -> set[str]:
    """A line starts with a word. What follows, such as its frequency, is ignored."""
    firsts = (re.match(r'\s*"?(.[^\s,;"]*)', line) for line in read_lines(path, encoding))
    lexicon = {first[1] for first in firsts if first and not first[1].isspace()}
    require(lexicon, f"The lexicon {path} holds no words.")
    return lexicon


def check_segmenter(name: str) -> None:
    require(
        name in SEGMENTERS or Path(name).is_file(),
        f"Chinese words come from 'jieba', 'spaces' or a lexicon file; {name} is none.",
    )


def find_segmenter(name: str) -> words.Segmenter:
    check_segmenter(name)
    try:
        return SEGMENTERS.get(name) or words.by_lexicon(read_lexicon(Path(name)))
    except UserError:  # --encoding, which the reader would suggest, is the text's alone
        raise UserError(
            f"The lexicon {name} must be UTF-8 text with a word on each line."
        ) from None
