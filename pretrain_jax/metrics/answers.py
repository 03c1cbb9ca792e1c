"""Exact match and F1 of extracted answers, by SQuAD's rules or by CMRC 2018's."""

import difflib
import re
import string
from collections import Counter
from collections.abc import Sequence

_NO_ASCII_PUNCTUATION = str.maketrans("", "", string.punctuation)
_NO_CMRC_PUNCTUATION = str.maketrans("", "", "-:_*^/\\~`+=，。：？！“”；’《》·、「」（）－～『』")
# A Chinese character, a bracket or stop, or a run of the rest. CMRC's own script splits with NLTK.
_CMRC_TOKEN = re.compile(r"[\u4e00-\u9fa5]|(?:[^\s\u4e00-\u9fa5()\[\]{}<>,;!?%&#$@\"]|,(?=\d))+|\S")


def _f1(shared: int, a: Sequence[str], b: Sequence[str]) -> float:
    return 2 * shared / (len(a) + len(b)) if a or b else 1.0


def squad(answer: str, gold: str) -> tuple[float, float]:
    """Over bags of words, without case, punctuation or articles."""
    a, b = (
        re.sub(r"\b(?:a|an|the)\b", " ", text.lower().translate(_NO_ASCII_PUNCTUATION)).split()
        for text in (answer, gold)
    )
    return float(a == b), _f1((Counter(a) & Counter(b)).total(), a, b)


def cmrc(answer: str, gold: str) -> tuple[float, float]:
    """Over the longest run of characters, and of other words, that both hold."""
    answer, gold = (t.lower().strip().translate(_NO_CMRC_PUNCTUATION) for t in (answer, gold))
    a, b = _CMRC_TOKEN.findall(answer), _CMRC_TOKEN.findall(gold)
    shared = difflib.SequenceMatcher(None, a, b, autojunk=False).find_longest_match().size
    return float(answer == gold), _f1(shared, a, b)
