"""word2vec's examples: runs of neighbouring words, as a pure function of (seed, step)."""

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Int

from pretrain_jax.data.word_stream import LINE_END, WordStream

CHUNK = 1024  # ids that are shuffled as one
REPEATS = 24  # of the most frequent word in one update, at most; more would need damping


class Runs(NamedTuple):
    """Each run has a margin of one window on either side, so no pair is lost between runs."""

    words: Int[Array, "*runs window+n+window"]
    before: Int[Array, "*runs n"]  # how many neighbours each word sees on this side
    after: Int[Array, "*runs n"]
    noise: Int[Array, "*runs shared"]  # negatives for all words of the run

    @property
    def window(self) -> int:
        return (self.words.shape[-1] - self.before.shape[-1]) // 2

    @property
    def centres(self) -> Int[Array, "*runs n"]:
        return self.words[..., self.window : -self.window]


def keep_rates(counts: np.ndarray, threshold: float) -> np.ndarray:
    """The chance that subsampling keeps each word, by word2vec's code and not its paper."""
    ratio = threshold * counts.sum() / counts
    return np.minimum(1, np.sqrt(ratio) + ratio) if threshold else np.ones(len(counts))


@dataclasses.dataclass
class Windows:
    """Each epoch cuts the stream into chunks at a fresh offset, and shuffles them."""

    stream: WordStream
    seed: int
    batch_size: int  # ids that a step reads
    update_size: int  # words that are left of them, in one update
    run: int
    shared: int
    window: int
    subsample: float

    def __post_init__(self) -> None:
        size, counts = len(self.stream.ids), self.stream.counts
        self.steps_per_epoch = math.ceil(size / self.batch_size)
        self.chunks = self.steps_per_epoch * math.ceil(size / self.steps_per_epoch / CHUNK)
        self.words_per_step = counts.sum() / self.steps_per_epoch
        self.order = functools.lru_cache(2)(self._plan_epoch)
        keep = keep_rates(counts, self.subsample)
        # The last three entries are for the ids below zero. Ends stay, and unknown words go.
        self.keep = np.append(keep, [1, 1, 0]).astype(np.float32)
        most = min(self.update_size, REPEATS * (keep @ counts) / (keep * counts).max())
        self.run = min(self.run, int(most))
        self.runs = int(most) // self.run
        shares = np.cumsum(counts**0.75)
        self.noise = shares / shares[-1]

    def _plan_epoch(self, epoch: int) -> Int[np.ndarray, "steps chunks 2"]:
        """Where each chunk starts and stops."""
        rng, size = np.random.default_rng([self.seed, epoch]), len(self.stream.ids)
        edges = rng.integers(size) + np.arange(self.chunks + 1) * size // self.chunks
        spans = np.stack([edges[:-1], edges[1:]], axis=1)[rng.permutation(self.chunks)]
        return spans.reshape(self.steps_per_epoch, -1, 2)

    def __call__(self, step: int) -> tuple[Runs, np.int32]:
        """The runs of each update, and how many of the updates are not filler."""
        epoch, place = divmod(step, self.steps_per_epoch)
        rng, spans = np.random.default_rng([self.seed, epoch, place + 1]), self.order(epoch)[place]
        places = spans[:, :1] + np.arange(math.ceil(len(self.stream.ids) / self.chunks) + 1)
        ids = np.where(places < spans[:, 1:], self.stream.ids.take(places, mode="wrap"), LINE_END)
        ids = ids[rng.random(ids.shape, np.float32) < self.keep[ids]]

        words, lengths = ids[ids >= 0], np.diff(np.flatnonzero(ids < 0), prepend=-1) - 1
        to_end = np.repeat(lengths.cumsum(), lengths) - np.arange(1, len(words) + 1)
        from_start = np.repeat(lengths, lengths) - 1 - to_end
        radius = rng.integers(1, self.window + 1, len(words), np.int16)

        size = self.runs * self.run
        updates, room = (math.ceil(n / size) for n in (len(words), places.size))
        # An update takes its runs from all over, or else an article's own words would fill it.
        order = np.arange(room * self.runs).reshape(room, self.runs)
        rng.shuffle(order.ravel()[: math.ceil(len(words) / self.run)])
        spare = room * size - len(words)
        padded = np.pad(words, (self.window, spare + self.window))
        margins = np.lib.stride_tricks.sliding_window_view(padded, self.run + 2 * self.window)
        before, after = (
            np.pad(np.minimum(radius, reach).astype(np.int16), (0, spare)).reshape(-1, self.run)
            for reach in (from_start, to_end)
        )
        draws = np.sort(rng.random(order.size * self.shared))  # to be found faster
        noise = rng.permutation(self.noise.searchsorted(draws)).astype(np.int32)
        parts: Any = margins[:: self.run], before, after, noise.reshape(-1, self.shared)
        return Runs(*(part[order] for part in parts)), np.int32(updates)
