"""Where Chinese words begin, which tokenizers cannot tell."""

import re
from collections.abc import Callable, Iterable

HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
HAN_RUN = re.compile(f"[{HAN}]+")
_WIDE = f"{HAN}\u3001-\u303f\uff00-\uffef“”‘’…—"
_WORD_GAP = re.compile(f"(?<=[{_WIDE}])[ \u3000]+|(?<![ \u3000])[ \u3000]+(?=[{_WIDE}])")

# Cuts a text into parts, which are split between all Chinese words and join up to the text.
Segmenter = Callable[[str], list[str]]


def by_jieba(text: str) -> list[str]:
    import rjieba

    return rjieba.cut(text)


def by_spaces(text: str) -> list[str]:
    """For text that is already segmented. The spaces go, as the model's later input has none."""
    return _WORD_GAP.split(text)


def by_lexicon(words: Iterable[str]) -> Segmenter:
    """Forward maximum matching: always the longest word of the lexicon."""
    lexicon = set(words)
    prefixes = {word[:n] for word in lexicon for n in range(1, len(word) + 1)}

    def segment(text: str) -> list[str]:
        parts, start = [], 0
        while start < len(text):
            end = probe = start + 1
            while probe <= len(text) and text[start:probe] in prefixes:
                end = probe if text[start:probe] in lexicon else end
                probe += 1
            parts.append(text[start:end])
            start = end
        return parts

    return segment


def by_lexicon_backward(words: Iterable[str]) -> Segmenter:
    """Backward maximum matching: the same, from the end of the text."""
    mirrored = by_lexicon(word[::-1] for word in words)
    return lambda text: [part[::-1] for part in reversed(mirrored(text[::-1]))]
