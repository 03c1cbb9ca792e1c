"""Heads as predictors of links between words: dependency arcs, and mentions' antecedents."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from pretrain_jax.analysis.reading import Reader, Weights, first_pieces, measure_heads
from pretrain_jax.attention import Tokens
from pretrain_jax.data.treebanks import CONLLU, Tree
from pretrain_jax.tasks.packing import Example

# Whether a word's guess is the one that it attends to most, or the one that attends most to it.
DIRECTIONS = ("from", "to")
_KINDS = {"PRON": "pronoun", "PROPN": "name"}


class Tally:
    """For each kind of link, how often each head finds it, and how often each fixed offset does."""

    def __init__(self) -> None:
        self.counts: Counter[str] = Counter()
        self.hits: dict[str, Any] = defaultdict(int)
        self.offsets: dict[str, Counter[int]] = defaultdict(Counter)

    def add(
        self, kind: str, hits: Bool[np.ndarray, "layers heads directions"], offsets: Sequence[int]
    ) -> None:
        for name in ("all", kind):
            self.counts[name] += 1
            self.hits[name] += hits
            self.offsets[name].update(offsets)

    def best(self) -> dict[str, dict[str, Any]]:
        """The most frequent kinds come first."""
        rows = {}
        for name, count in self.counts.most_common():
            accuracies = self.hits[name] / count
            layer, head, direction = np.unravel_index(accuracies.argmax(), accuracies.shape)
            offset, right = max(sorted(self.offsets[name].items()), key=lambda pair: pair[1])
            rows[name] = {
                "count": count,
                "layer": int(layer),
                "head": int(head),
                "direction": DIRECTIONS[direction],
                "accuracy": float(accuracies.max()),
                "offset": offset,
                "baseline": right / count,
                "accuracies": accuracies.tolist(),
            }
        return rows


def between_words(weights: Weights, tokens: Tokens) -> Float[Array, "batch heads n n"]:
    """Summed over the pieces looked at and averaged over those that look. Every piece gets its
    word's weight; special tokens, and a word's own pieces, get none."""
    word, document = tokens.feature("word"), tokens.document
    is_same = (word[:, None] == word[..., None]) & (document[:, None] == document[..., None])
    pieces = (is_same & (word[:, None] > 0)).astype(weights.dtype)[:, None]
    shares = pieces / jnp.maximum(pieces.sum(-1, keepdims=True), 1)
    return shares @ weights[..., -word.shape[1] :] @ pieces * (1 - pieces)


def _strongest(weights: Weights, tokens: Tokens) -> Int[Array, "batch heads n"]:
    """A word's number, or 0 where none is seen, as by a decoder's first word."""
    words = jnp.take_along_axis(tokens.feature("word")[:, None], weights.argmax(-1), -1)
    return words * (weights.max(-1) > 0)


def partners(weights: Weights, tokens: Tokens) -> Int[Array, "batch heads n directions"]:
    words = between_words(weights, tokens)
    return jnp.stack([_strongest(words, tokens), _strongest(words.swapaxes(2, 3), tokens)], -1)


def add_arcs(
    tally: Tally,
    arcs: Sequence[tuple[int, str]],
    guesses: Int[np.ndarray, "words layers heads directions"],
) -> None:
    for word, (head, relation) in enumerate(arcs, 1):
        if head:
            tally.add(relation, guesses[word - 1] == head, [head - word])


class Mention(NamedTuple):
    word: int  # its head word's number in the passage
    spelling: str
    kind: str
    entities: set[str]


def _antecedent(weights: Weights, tokens: Tokens) -> Int[Array, "batch heads n 1"]:
    word = tokens.feature("word")
    is_candidate = (tokens.feature("is_mention")[:, None] > 0) & (word[:, None] < word[..., None])
    return _strongest(between_words(weights, tokens) * is_candidate[:, None], tokens)[..., None]


def coreference(reader: Reader, trees: Iterable[Tree], length: int) -> dict[str, dict[str, Any]]:
    """A head chooses among the passage's earlier mentions, and offsets count those.

    `same_word` is a second baseline: the latest mention with the same head word, else the latest.
    """
    tally, same_word = Tally(), Counter[str]()
    for example, guesses in reader.run(
        measure_heads, _antecedent, _passages(reader, trees, length)
    ):
        mentions, guesses = example.extra, guesses[first_pieces(example)]
        for place, mention in enumerate(mentions):
            earlier = mentions[:place]
            right = {
                n - place: m.word for n, m in enumerate(earlier) if m.entities & mention.entities
            }
            if right:
                hits = np.isin(guesses[mention.word - 1], list(right.values()))
                tally.add(mention.kind, hits, list(right))
                alike = [m for m in earlier if m.spelling == mention.spelling] or earlier
                same_word.update(["all", mention.kind] * (alike[-1].word in right.values()))
    return {k: row | {"same_word": same_word[k] / row["count"]} for k, row in tally.best().items()}


def _passages(reader: Reader, trees: Iterable[Tree], length: int) -> Iterator[Example]:
    """Whole sentences of one document, where they mention something twice."""
    passage: list[list[int]] = []
    mentions: list[Mention] = []

    def finished() -> Iterator[Example]:
        entities = [entity for mention in mentions for entity in mention.entities]
        if len(set(entities)) < len(entities):
            marks = np.isin(np.arange(len(passage)) + 1, [mention.word for mention in mentions])
            yield reader.example(passage, mentions, is_mention=marks.tolist())

    for tree in trees:
        spelled = reader.spell(tree.words)
        size = sum(map(len, passage + (spelled or []))) + reader.single.overhead
        if tree.opens_document or not spelled or size > length:
            yield from finished()
            passage, mentions = [], []
        for n, entities in enumerate(tree.entities if spelled else []):
            if entities:
                kind = _KINDS.get(tree.table.rows[n][1][CONLLU.index("upos")], "other")
                mentions.append(
                    Mention(len(passage) + n + 1, tree.words[n].lower(), kind, entities)
                )
        passage += spelled or []
    yield from finished()
