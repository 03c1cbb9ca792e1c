"""The two searches. They know a model only as a function from a token to the next one's logits."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key, PyTree

from pretrain_jax.decoding.scores import History, Scores, draw, narrow, penalise
from pretrain_jax.decoding.settings import Decoding
from pretrain_jax.layers import Cache

# (cache, the token in `slot`, slot) -> (the logits for the slot after it, cache)
Step = Callable[[PyTree, Int[Array, " batch"], Int[Array, ""]], tuple[Scores, PyTree]]
_LOW = -1e9


class Start(NamedTuple):
    """After the prompts, which all end at the same slot. Every array has a row per prompt."""

    prompts: History
    logits: Scores
    cache: PyTree


def _with_room(prompts: History, how: Decoding) -> History:
    return jnp.pad(prompts, [(0, 0), (0, how.max_new_tokens)], constant_values=-1)


def sample(
    step: Step, start: Start, end_id: int, how: Decoding, keys: Key[Array, " batch"]
) -> Int[Array, "batch new"]:
    """Greedy search or sampling. A row holds -1 after its end token."""
    first = start.prompts.shape[1]

    def write(history: History, slot: Array, logits: Scores, done: Array) -> tuple[History, Array]:
        scores = penalise(logits, history, slot, how, end_id)
        if how.samples:
            now = jax.vmap(jax.random.fold_in, (0, None))(keys, slot - first)
            token = draw(narrow(scores, how), jax.vmap(jax.random.uniform)(now))
        else:
            token = jnp.argmax(scores, axis=-1)
        return history.at[:, slot].set(jnp.where(done, -1, token)), done | (token == end_id)

    def advance(state: PyTree) -> PyTree:
        slot, cache, history, done = state
        logits, cache = step(cache, jnp.maximum(history[:, slot], 0), slot)
        return slot + 1, cache, *write(history, slot + 1, logits, done)

    def goes_on(state: PyTree) -> Array:
        slot, _, history, done = state
        return (slot + 1 < history.shape[1]) & ~done.all()

    slot, is_filler = jnp.array(first), start.prompts[:, -1] < 0
    state = slot, start.cache, *write(_with_room(start.prompts, how), slot, start.logits, is_filler)
    return jax.lax.while_loop(goes_on, advance, state)[2][:, first:]


class _Beams(NamedTuple):
    slot: Int[Array, ""]  # the last that is filled
    parents: Int[Array, "batch beams"]  # the beams that the live ones grew from
    live: Int[Array, "batch beams slots"]
    live_scores: Float[Array, "batch beams"]
    ended: Int[Array, "batch beams slots"]
    ended_scores: Float[Array, "batch beams"]
    is_open: Bool[Array, " batch"]


def beam_search(step: Step, start: Start, end_id: int, how: Decoding) -> Int[Array, "batch new"]:
    """The best hypothesis of each row.

    As in transformers, a row stops once it has `beams` ended hypotheses and no live one scores
    above the worst of them at its present length.
    """
    (batch, first), width = start.prompts.shape, how.beams
    rows, last = jnp.arange(batch)[:, None], first + how.max_new_tokens - 1

    def widen(x: Array) -> Array:
        return jnp.repeat(x, width, axis=0)

    def grow(beams: _Beams, logits: Scores) -> _Beams:
        slot, vocab = beams.slot + 1, logits.shape[1]
        scores = penalise(
            jax.nn.log_softmax(logits), beams.live.reshape(len(logits), -1), slot, how, end_id
        )
        scores = scores.reshape(batch, width, vocab) + beams.live_scores[..., None]
        # Each beam can end only once, so twice their number leaves enough that go on.
        scores, best = jax.lax.top_k(scores.reshape(batch, -1), 2 * width)
        parents, tokens = jnp.divmod(best, vocab)
        grown = beams.live[rows, parents].at[..., slot].set(tokens)
        ends = (tokens == end_id) | (slot == last)
        live_scores, kept = jax.lax.top_k(jnp.where(ends, _LOW, scores), width)

        length = (slot + 1.0 - first) ** how.length_penalty
        counts = ends & (jnp.arange(2 * width) < width) & (scores > _LOW / 2)
        final = jnp.where(counts & beams.is_open[:, None], scores / length, _LOW)
        ended_scores, top = jax.lax.top_k(jnp.hstack([beams.ended_scores, final]), width)
        ended = jnp.hstack([beams.ended, grown])[rows, top]
        is_open = beams.is_open & (live_scores[:, 0] / length > ended_scores[:, -1])
        is_open &= (ended_scores[:, -1] < _LOW / 2) | (not how.early_stopping)
        return _Beams(
            slot, parents[rows, kept], grown[rows, kept], live_scores, ended, ended_scores, is_open
        )

    def advance(state: tuple[_Beams, PyTree]) -> tuple[_Beams, PyTree]:
        beams, cache = state
        parents = (rows * width + beams.parents).ravel()
        if isinstance(cache, Cache):
            cache = cache.reordered(parents, first, beams.slot)
        else:
            cache = jax.tree.map(lambda x: x[parents], cache)
        logits, cache = step(cache, beams.live[..., beams.slot].ravel(), beams.slot)
        return grow(beams, logits), cache

    history = widen(_with_room(start.prompts, how)).reshape(batch, width, -1)
    low = jnp.full((batch, width), _LOW)
    parents, is_real = jnp.zeros((batch, width), int), start.prompts[:, -1] >= 0
    beams = _Beams(
        jnp.array(first - 1), parents, history, low.at[:, 0].set(0), history, low, is_real
    )
    beams, _ = jax.lax.while_loop(
        lambda state: (state[0].slot < last) & state[0].is_open.any(),
        advance,
        (grow(beams, widen(start.logits)), jax.tree.map(widen, start.cache)),
    )
    return beams.ended[:, 0, first:]
