"""Packed batches for `seq2seq`. A decoder's rows hold the targets of the encoder's rows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from pretrain_jax.tasks import packing
from pretrain_jax.tasks.batches import Batches, Shape


class TextBatches(Batches):
    """An example is one piece, whose `extra` holds the decoder's ids, if any, and its labels."""

    def _sizes(self, groups: Sequence[list[int]], length: int) -> dict[str, tuple[int, ...]]:
        """The longest row of a decoder, and the most labels in a group."""
        longest = most = 0
        for group in groups:
            extras = [self.pieces[member][0].extra for member in group]
            rows = self._pack(group, length)
            longest = max(longest, 0, *(sum(len(extras[n][0] or ()) for n in row) for row in rows))
            most = max(most, sum(label >= 0 for _, labels in extras for label in labels))
        return {"decoder": (-(-longest // 8) * 8,), "labels": (-(-most // 8) * 8,)}

    def _group(self, members: list[int], shape: Shape) -> dict[str, Any]:
        pieces, rows = [self.pieces[n][0] for n in members], self._pack(members, shape.length)
        (ids, tokens), places = packing.lay_out(pieces, rows, (shape.rows, shape.length))
        decoder, (length,), (count,) = None, shape.arrays["decoder"], shape.arrays["labels"]
        if length:
            targets = [packing.Example(piece.extra[0]) for piece in pieces]
            decoder, places = packing.lay_out(targets, rows, (shape.rows, length))
        labels = np.full((shape.rows, length or shape.length), -1, np.int32)
        for member, place in places.items():
            labels[place] = pieces[member].extra[1]
        slots = np.argsort(labels.ravel() < 0, kind="stable").astype(np.int32)[:count]
        labels = labels.ravel()[slots]
        scored = {"slots": slots, "labels": np.maximum(labels, 0), "weights": labels >= 0}
        return {"ids": ids, "tokens": tokens, "decoder": decoder, **scored}
