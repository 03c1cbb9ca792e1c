"""Rows as a pure function of (seed, example number).

An epoch cuts the stream into rows at a fresh offset, and groups neighbouring rows into blocks. It
shuffles the blocks, reads a window of them at a time, and shuffles the rows within the window.
Nothing depends on what was read before, so the count of examples is the whole data position.
"""

import abc
import functools
import random
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from pretrain_jax.data.corpus import Stream
from pretrain_jax.text.boundaries import Passage

BLOCK = 1 << 14  # tokens that are read together
WINDOW = 512  # blocks that are shuffled together
REACH = 2  # a sampler sees this many row lengths of text

Row = dict[str, np.ndarray]


class Draw(NamedTuple):
    """What a sampler makes one row from."""

    length: int
    passage: Passage
    elsewhere: Callable[[], Passage | None]  # unrelated text, unless the stream is too short
    rng: random.Random
    part: str = ""  # of the corpus


Sampler = Callable[[Draw], Row]


class Examples(abc.ABC):
    length: int
    per_epoch: int

    @abc.abstractmethod
    def __getitem__(self, example: int) -> Row: ...

    def batch(self, examples: Sequence[int]) -> Row:
        rows = [self[example] for example in examples]
        return {name: np.stack([row[name] for row in rows]) for name in rows[0]}


class Rows(Examples):
    """`rows[n]` is example n. Each has a `key`, from which the device corrupts it.

    With `copies`, rows and their keys repeat after that many epochs: BERT's static masks.
    """

    def __init__(
        self,
        stream: Stream,
        sampler: Sampler,
        length: int,
        seed: int,
        copies: int = 0,
        part: str = "",
    ) -> None:
        self.stream, self.sampler, self.length = stream, sampler, length
        self.seed, self.copies, self.part = seed, copies, part
        self.per_epoch = -(-len(stream) // length)
        self.per_block = max(1, BLOCK // length)
        self.per_window = self.per_block * WINDOW
        self._epoch = functools.lru_cache(2)(self._plan_epoch)
        self._window = functools.lru_cache(2)(self._plan_window)
        self._block = functools.lru_cache(2 * WINDOW)(self._read_block)

    def __getitem__(self, example: int) -> Row:
        if self.copies:
            example %= self.copies * self.per_epoch
        epoch, place = divmod(example, self.per_epoch)
        window, place = divmod(place, self.per_window)
        rows = self._window(epoch, window)
        rng = self._rng(example)

        def elsewhere() -> Passage | None:
            for _ in range(20):
                other = rows[rng.randrange(len(rows))]
                if REACH < abs(other - rows[place]) < self.per_epoch - REACH - 1:
                    return self._passage(epoch, other)
            return None

        return self._sample(self._passage(epoch, rows[place]), elsewhere, rng)

    def _rng(self, example: int) -> random.Random:
        return random.Random(f"{self.seed} {self.length} {example}{self.part and ' ' + self.part}")

    def _sample(
        self, passage: Passage, elsewhere: Callable[[], Passage | None], rng: random.Random
    ) -> Row:
        row = self.sampler(Draw(self.length, passage, elsewhere, rng, self.part))
        return row | {"key": np.array([rng.getrandbits(32), rng.getrandbits(32)], np.uint32)}

    def _plan_epoch(self, epoch: int) -> tuple[int, np.ndarray]:
        rng = np.random.default_rng([self.seed, self.length, epoch])
        whole = self.per_epoch // self.per_block  # the short block, if there is one, stays last
        return int(rng.integers(len(self.stream))), np.append(rng.permutation(whole), whole)

    def _plan_window(self, epoch: int, window: int) -> list[int]:
        blocks = self._epoch(epoch)[1][window * WINDOW : (window + 1) * WINDOW]
        rows = (blocks[:, None] * self.per_block + np.arange(self.per_block)).ravel()
        rng = np.random.default_rng([self.seed, self.length, epoch, window + 1])
        return rng.permutation(rows[rows < self.per_epoch]).tolist()

    def _read_block(self, epoch: int, block: int) -> Passage:
        start = self._epoch(epoch)[0] + block * self.per_block * self.length
        rows = min(self.per_block, self.per_epoch - block * self.per_block)
        return self.stream.read(start, (rows + REACH) * self.length)

    def _passage(self, epoch: int, row: int) -> Passage:
        block, place = divmod(row, self.per_block)
        return self._block(epoch, block).cut(place * self.length, (place + REACH) * self.length)


class Lanes(Rows):
    """Rows in the stream's order. Example n goes on from example n - `lanes`, `advance` rows on."""

    def __init__(
        self,
        stream: Stream,
        sampler: Sampler,
        length: int,
        seed: int,
        lanes: int,
        advance: float,
        part: str = "",
    ) -> None:
        super().__init__(stream, sampler, length, seed, part=part)
        self.lanes, self.stride = lanes, round(advance * length)
        self.per_epoch = -(-len(stream) // self.stride)
        self.first = random.Random(seed).randrange(len(stream)) if seed else 0
        self._stretch = functools.lru_cache(2 * lanes)(self._read_stretch)

    def __getitem__(self, example: int) -> Row:
        (turn, lane), rng = divmod(example, self.lanes), self._rng(example)
        block, place = divmod(turn, self.per_block)
        start, size = place * self.stride, REACH * self.length
        passage = self._stretch(lane, block).cut(start, start + size)
        return self._sample(
            passage, lambda: self.stream.read(rng.randrange(len(self.stream)), size), rng
        )

    def _read_stretch(self, lane: int, block: int) -> Passage:
        each, longer = divmod(self.per_epoch, self.lanes)
        row = lane * each + min(lane, longer) + block * self.per_block
        size = self.per_block * self.stride + REACH * self.length
        return self.stream.read(self.first + row * self.stride, size)


def prefetch(make_batch: Callable[[int], Row], start: int, stop: int) -> Iterator[Row]:
    """Batches `start` to `stop`, made ahead on one thread. More would fight over the GIL."""
    import grain

    batches = grain.MapDataset.range(start, stop).map(make_batch)
    return iter(batches.to_iter_dataset(grain.ReadOptions(num_threads=1, prefetch_buffer_size=4)))
