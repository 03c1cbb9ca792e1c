"""Fills one row from a passage. Documents that share a row get different numbers."""

import bisect
from collections.abc import Mapping, Sequence

import numpy as np

from pretrain_jax.data.rows import Draw, Row
from pretrain_jax.text.boundaries import Begins, Passage
from pretrain_jax.text.template import Template


def next_tokens(draw: Draw, *, end_id: int) -> Row:
    """A row for a left-to-right LM. The end token closes a document and opens the next.

    ids       b  c  <e> d  e
    targets   c <e>  d  e  f
    document  1  1   2  2  2
    """
    length = draw.length
    ids, begins = draw.passage.cut(0, length + 1)
    seams = np.flatnonzero(begins == Begins.DOCUMENT)
    stream = np.insert(ids, seams, end_id)
    opens = np.insert(np.zeros(len(ids), np.int32), seams, 1)
    document = 1 + np.cumsum(opens[:length], dtype=np.int32)
    return {"ids": stream[:length], "targets": stream[1 : length + 1], "document": document}


def single_texts(draw: Draw, *, template: Template) -> Row:
    """A row of running text for a masked LM, each document's part in its own template."""
    reader, examples = _Reader(draw.passage), []
    room = draw.length
    while (text := reader.take(room - template.overhead, 1, template.overhead + 1)) is not None:
        examples.append({"A": text})
        room -= len(text.ids) + template.overhead
    return _lay_out(examples, template, draw.length)


def sentence_pairs(draw: Draw, *, template: Template, short_share: float) -> Row:
    """A row of BERT's pairs. In half of them B follows A (label 0); else it is unrelated (1)."""
    reader, rng = _Reader(draw.passage), draw.rng
    room, capacity = draw.length, max(1, draw.length // 8)
    examples: list[dict[str, Passage]] = []
    pairs = np.zeros((capacity, 3), np.int32)
    can_differ = draw.elsewhere() is not None  # else every label would be 0, so none is scored
    while len(examples) < capacity and (most := room - template.overhead) >= 2:
        wanted = rng.randint(2, most) if rng.random() < short_share else most
        text = reader.take(most, 2, template.overhead + 2, wanted)
        if text is None:
            break
        # One sentence is cut between words, for both labels, so that the cut gives nothing away.
        inside = text.cut(1, len(text.ids))
        cut = 1 + rng.choice(inside.find(Begins.SENTENCE) or inside.find(Begins.WORD) or [0])
        first, second, label = text.cut(0, cut), text.cut(cut, len(text.ids)), 0
        if rng.random() < 0.5:
            other = _lookalike(draw, second, reader.at_sentence_end, most - cut)
            if other is not None:
                second, label = other, 1
        pairs[len(examples)] = draw.length - room, label, can_differ
        examples.append({"A": first, "B": second})
        room -= cut + len(second.ids) + template.overhead
    row = _lay_out(examples, template, draw.length)
    return row | dict(zip(("pair_slot", "pair_label", "is_pair"), pairs.T, strict=True))


def _lookalike(draw: Draw, true: Passage, is_whole: bool, room: int) -> Passage | None:
    """Unrelated text that starts and ends as `true` does, so that only meaning tells them apart."""
    size, best = len(true.ids), None
    for _ in range(8):
        if (passage := draw.elsewhere()) is None:
            break
        starts = (passage.begins[: draw.length] == true.begins[0]).nonzero()[0]
        start = int(starts[draw.rng.randrange(len(starts))]) if len(starts) else 0
        after = passage.cut(start + 1, start + 1 + room)
        limit = 1 + [*after.find(Begins.DOCUMENT), len(after.ids) - 1][0]
        stops = [n + 1 for n in after.cut(0, limit).find(Begins.SENTENCE)] if is_whole else []
        stop = min(stops, key=lambda n: abs(n - size)) if stops else min(size, limit)
        best = passage.cut(start, start + max(stop, 1))
        if stops or (not is_whole and limit >= size):
            break
    return best


class _Reader:
    """Hands out stretches of a passage that begin at a sentence and stay within a document."""

    def __init__(self, passage: Passage) -> None:
        self.passage, self.position, self.size = passage, 0, len(passage.ids)
        self.sentences = [*passage.find(Begins.SENTENCE), self.size]
        self.documents = [*passage.find(Begins.DOCUMENT), self.size]

    @property
    def at_sentence_end(self) -> bool:
        return self.position in self.sentences

    def take(self, room: int, least: int, useful: int, wanted: int | None = None) -> Passage | None:
        """At least `least` tokens. It tries to leave none of `room`, or `useful` tokens of it."""
        while room >= least and self.position < self.size:
            start = self.sentences[bisect.bisect_left(self.sentences, self.position)]
            if start - self.position > self.size // 4 or start == self.size:  # a long sentence
                start = self.position
            available = self.documents[bisect.bisect(self.documents, start)] - start
            size = min(available, wanted or room)
            if 0 < room - size < useful:
                size = room if available >= room else max(room - useful, min(size, least))
            self.position = start + size
            if size >= least:
                return self.passage.cut(start, start + size)
        return None


def _lay_out(examples: Sequence[Mapping[str, Passage]], template: Template, length: int) -> Row:
    ids, document, segment = np.zeros((3, length), np.int32)
    maskable, word_start = np.zeros((2, length), bool)
    slot = 0
    for number, texts in enumerate(examples, 1):
        first = slot
        for item, item_segment in template.items:
            stop = slot + (len(texts[item].ids) if isinstance(item, str) else 1)
            if isinstance(item, str):
                ids[slot:stop], word_start[slot:stop] = texts[item]
                maskable[slot:stop] = True
            else:
                ids[slot] = item
            segment[slot:stop], slot = item_segment, stop
        document[first:slot] = number
    return {
        "ids": ids,
        "document": document,
        "segment": segment,
        "maskable": maskable,
        "word_start": word_start,
    }
