"""T5's and BART's corruptions of one row, at fixed shapes. `jax.vmap` makes it a batch."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, Key

from pretrain_jax.errors import require

MASK, NOTHING = -1, -2  # in place of a token's place in the original


def _cut_spans(
    key: Key[Array, ""], sizes: Int[Array, " spans"], is_span: Array, n: int, lost: int
) -> tuple[Int[Array, " kept_and_spans"], Int[Array, " spans"]]:
    """Puts one MASK for each span, at least a token apart. The sizes sum to `lost`.

    Returns the place in the original of each slot that is left, and where each span began.
    """
    kept = n - lost
    gaps = jax.random.permutation(key, kept + 1)[: len(sizes)]
    gaps = jnp.sort(jnp.where(is_span, gaps, kept + 1))
    taken, masks = (
        jnp.cumsum(jnp.zeros(kept + 1, int).at[gaps].set(x, mode="drop"))[:kept] for x in (sizes, 1)
    )
    places = jnp.where(jnp.arange(kept + len(sizes)) < kept + is_span.sum(), MASK, NOTHING)
    return places.at[jnp.arange(kept) + masks].set(jnp.arange(kept) + taken), gaps + jnp.cumsum(
        sizes
    ) - sizes


@dataclasses.dataclass(frozen=True)
class Spans:
    """T5's span corruption."""

    rate: float = 0.15
    mean: float = 3.0

    def __post_init__(self) -> None:
        require(
            0 < self.rate <= 0.5 and self.mean >= 1,
            "spans needs a rate in (0, 0.5] and a mean >= 1.",
        )

    def counts(self, n: int) -> tuple[int, int]:
        """Of n tokens, how many are lost, and in how many spans."""
        lost = max(1, round(n * self.rate))
        return lost, max(1, round(lost / self.mean))

    def raw_length(self, length: int) -> int:
        """The most tokens whose corrupted form fits `length`, with its end token."""
        fitting = range(length - 1, 3 * length)
        return max(n for n in fitting if n - self.counts(n)[0] + self.counts(n)[1] < length)


class Denoising(NamedTuple):
    source: Int[Array, " k"]
    source_valid: Bool[Array, " k"]
    targets: Int[Array, " n"]
    is_hidden: Bool[Array, " n"]  # the targets that the source does not show


def corrupt_spans(
    key: Key[Array, ""], ids: Int[Array, " n"], spans: Spans, sentinels: Sequence[int], end_id: int
) -> Denoising:
    """a b c d e  ->  a X d Y <end>  and  X b c Y e <end>"""
    (lost, count), (size_key, place_key) = spans.counts(len(ids)), jax.random.split(key)
    cuts = jnp.sort(jax.random.permutation(size_key, lost - 1)[: count - 1]) + 1
    sizes, marks = jnp.diff(cuts, prepend=0, append=lost), jnp.array(sentinels[:count])
    places, starts = _cut_spans(place_key, sizes, jnp.ones(count, bool), len(ids), lost)
    source = jnp.where(places == MASK, marks[jnp.cumsum(places == MASK) - 1], ids[places])
    heads, slots = jnp.cumsum(sizes + 1) - sizes - 1, jnp.arange(lost + count)
    span = jnp.searchsorted(heads, slots, side="right", method="compare_all") - 1
    is_text = slots > heads[span]
    targets = jnp.where(is_text, ids[starts[span] + slots - heads[span] - 1], marks[span])
    source, targets = (jnp.append(x, end_id) for x in (source, targets))
    return Denoising(source, jnp.ones(len(source), bool), targets, jnp.append(is_text, False))


@dataclasses.dataclass(frozen=True)
class Noises:
    """BART's five, in the order in which they apply. The rates are shares of the tokens."""

    permute: bool = True  # the sentences
    infill: float = 0.3  # spans of Poisson length, 0 included, become one mask each
    span_mean: float = 3.0
    mask: float = 0.0
    delete: float = 0.0
    rotate: bool = False

    def __post_init__(self) -> None:
        rates = self.infill, self.mask, self.delete
        require(min(rates) >= 0 and max(rates) <= 0.7, "The rates in noise must lie in [0, 0.7].")
        require(self.span_mean >= 1, "noise.span_mean must be at least 1.")


def add_noise(
    key: Key[Array, ""], sentence_start: Bool[Array, " n"], noises: Noises
) -> Int[Array, " k"]:
    """For each slot of the noisy text, its place in the original, or MASK; then NOTHINGs."""
    n, keys = len(sentence_start), jax.random.split(key, 6)
    places = jnp.arange(n)
    if noises.permute:
        order = jax.random.permutation(keys[0], n + 1)[jnp.cumsum(sentence_start)]
        places = jnp.argsort(order, stable=True)
    if lost := round(noises.infill * n):
        # Room for four deviations more spans than usual. The last takes what is left to lose.
        usual = lost / noises.span_mean
        most = min(
            lost, n - lost + 1, math.ceil(usual + 4 * math.sqrt(usual / noises.span_mean) + 1)
        )
        ends = jnp.cumsum(jax.random.poisson(keys[1], noises.span_mean, (most,)))
        ends = jnp.minimum(ends, lost).at[-1].set(lost)
        sizes = jnp.diff(ends, prepend=0)
        left, _ = _cut_spans(keys[2], sizes, ends - sizes < lost, n, lost)
        places = jnp.where(left < 0, left, places[left])
    if noises.mask:
        is_masked = jax.random.bernoulli(keys[3], noises.mask, places.shape) & (places >= 0)
        places = jnp.where(is_masked, MASK, places)
    if noises.delete:
        is_deleted = jax.random.bernoulli(keys[4], noises.delete, places.shape) & (places >= 0)
        places = jnp.where(is_deleted, NOTHING, places)
        places = places[jnp.argsort(places == NOTHING, stable=True)]
    if noises.rotate:
        size, slots = jnp.maximum(1, (places != NOTHING).sum()), jnp.arange(len(places))
        turned = (slots + jax.random.randint(keys[5], (), 0, size)) % size
        places = jnp.where(slots < size, places[turned], NOTHING)
    return places


def denoise(
    key: Key[Array, ""],
    ids: Int[Array, " n"],
    sentence_start: Bool[Array, " n"],
    noises: Noises,
    special: Sequence[int],
) -> Denoising:
    """The noisy text and the whole one, each between a start and an end token."""
    (start_id, end_id, mask_id), places = special, add_noise(key, sentence_start, noises)
    size = (places != NOTHING).sum()
    source = (
        jnp.r_[start_id, jnp.where(places < 0, mask_id, ids[places]), 0].at[size + 1].set(end_id)
    )
    shown = jnp.where(places < 0, len(ids), places)
    is_hidden = jnp.ones(len(ids), bool).at[shown].set(False, mode="drop")
    valid = jnp.arange(len(source)) < size + 2
    return Denoising(source, valid, jnp.r_[start_id, ids, end_id], jnp.pad(is_hidden, 1))
