"""Tokenizers of whole words, for the models that came before subwords."""

import collections
from collections.abc import Iterable, Sequence

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from pretrain_jax.text.words import HAN, HAN_RUN, by_jieba

SPECIAL = ["<s>", "<pad>", "</s>", "<unk>"]
_LETTER = rf"[^\W{HAN}]"
# As in treebanks: do n't, it 's, 1,000.5, and each sign by itself.
_WORD = (
    rf"(?i){_LETTER}+(?=n['’]t\b)|n['’]t\b|['’](?:s|re|ve|ll|d|m)\b|\d+(?:[.,]\d+)+|{_LETTER}+|\S"
)


def word_backend(words: Iterable[str], lowercase: bool) -> tokenizers.Tokenizer:
    """Ids follow the order of `words`. Chinese is cut at the longest word that is among them."""
    ids = {word: id_ for id_, word in enumerate(dict.fromkeys([*SPECIAL, *words]))}
    backend = tokenizers.Tokenizer(models.WordLevel(ids, "<unk>"))
    if lowercase:
        backend.normalizer = normalizers.Lowercase()
    backend.pre_tokenizer = pre_tokenizers.Split(Regex(_WORD), "removed", invert=True)
    backend.decoder = decoders.WordPiece()  # which closes up punctuation
    chinese = [word for word in ids if len(word) > 1 and HAN_RUN.fullmatch(word)]
    backend.add_tokens([tokenizers.AddedToken(word, normalized=False) for word in chinese])
    return backend


def count_words(texts: Iterable[str], lowercase: bool) -> collections.Counter[str]:
    split = word_backend([], lowercase).pre_tokenizer.pre_tokenize_str
    counts: collections.Counter[str] = collections.Counter()
    between_spaces = collections.Counter(part for text in texts for part in text.split())
    for part, count in between_spaces.items():
        chinese = [word for run in HAN_RUN.findall(part) for word in by_jieba(run)]
        rest = HAN_RUN.sub(" ", part.lower() if lowercase else part)
        for word in (*chinese, *(word for word, _ in split(rest))):
            counts[word] += count
    return counts


def frequent_words(
    texts: Iterable[str], lowercase: bool, most: int | None = None, least: int = 1
) -> list[str]:
    """The most frequent first. A Chinese word that is too rare counts for its characters."""
    counts = count_words(texts, lowercase)

    def kept() -> list[str]:
        return [word for word, count in counts.most_common(most) if count >= least]

    for word, count in counts.most_common()[len(kept()) :]:
        if len(word) > 1 and HAN_RUN.fullmatch(word):
            counts.update(word * count)
    return kept()


def train_words(lines: Sequence[str], size: int, lowercase: bool) -> tokenizers.Tokenizer:
    return word_backend(frequent_words(lines, lowercase, size - len(SPECIAL)), lowercase)
