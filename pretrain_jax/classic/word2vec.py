"""Skip-gram and CBOW (Mikolov et al., 2013): one update of SGD on the summed loss.

The words of a run share their negatives, each weighted so that a pair still has `negatives` in
expectation. That turns many small dot products into a few matrix products, and each vector is
fetched and written back once for all its pairs. The gradients are written out, since XLA runs
those that autodiff gives for CBOW's window eight times slower.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.nn import log_sigmoid, sigmoid
from jaxtyping import Array, Float, Int

from pretrain_jax.classic.sparse import Table, Update, damped, fetch, move
from pretrain_jax.classic.windows import Runs

Rows = Float[Array, "runs n width"]


def skipgram(input: Table, output: Table, runs: Runs, rate: Array, negatives: int) -> Update:
    """Each word predicts each of its neighbours. Without `negatives`, by the full softmax."""
    gap = np.arange(runs.words.shape[1]) - runs.window - np.arange(runs.before.shape[1])[:, None]
    sees = _sees(runs.before[..., None], runs.after[..., None], gap)  # [runs, n, n + 2 * window]
    pairs, x = (runs.before + runs.after).astype(jnp.float32), fetch(input, runs.centres)
    if negatives:
        ids = jnp.hstack([runs.words, runs.noise])
        y, share = fetch(output, ids), negatives / runs.noise.shape[1]
        others = sees @ (runs.words[:, :, None] != runs.noise[:, None]).astype(jnp.float32)
        weights = jnp.dstack([sees, share * others])  # a pair's own word is no negative for it
        signs = np.where(np.arange(ids.shape[1]) < runs.words.shape[1], 1.0, -1.0)
        scores = signs * (x @ y.mT)
        loss, errors = -(weights * log_sigmoid(scores)).sum(), signs * weights * sigmoid(-scores)
        output, towards = move(output, ids, errors.mT @ x, abs(errors).sum(1), rate), errors @ y
    else:
        output, towards, loss = _softmax(output, x, runs.words, sees, rate)
    input = move(input, runs.centres, towards, pairs, rate)
    return Update(input, output, loss, pairs.sum(), -towards)


def cbow(input: Table, output: Table, runs: Runs, rate: Array, negatives: int) -> Update:
    """The mean of its neighbours predicts each word. Each of them gets the undivided gradient."""
    n, window, size = runs.before.shape[1], runs.window, runs.before + runs.after
    gaps = np.array([gap for gap in range(-window, window + 1) if gap])
    sees = jnp.stack([_sees(runs.before, runs.after, gap) for gap in gaps])  # [gaps, runs, n]
    pairs, x = (size > 0).astype(jnp.float32), fetch(input, runs.words)
    h = sum(sees[k, :, :, None] * x[:, at : at + n] for k, at in enumerate(window + gaps))
    h *= (1 / size.clip(1))[..., None]
    if negatives:
        noise, share = fetch(output, runs.noise), negatives / runs.noise.shape[1]
        weights = share * pairs[..., None] * (runs.centres[..., None] != runs.noise[:, None])
        wrong = h @ noise.mT
        push = -weights * sigmoid(wrong)
        output = move(output, runs.noise, push.mT @ h, -push.sum(1), rate)
        y = fetch(output, runs.centres)
        right = (h * y).sum(-1)
        pull = (pairs * sigmoid(-right))[..., None]
        output, towards = (
            move(output, runs.centres, pull * h, pull[..., 0], rate),
            pull * y + push @ noise,
        )
        loss = -(pairs * log_sigmoid(right)).sum() - (weights * log_sigmoid(-wrong)).sum()
    else:
        itself = pairs[..., None] * np.eye(n)
        output, towards, loss = _softmax(output, h, runs.centres, itself, rate)

    # The same window turned around: each neighbour collects from the words that saw it.
    margin = 2 * window, 2 * window
    wide, sees = jnp.pad(towards, [(0, 0), margin, (0, 0)]), jnp.pad(sees, [(0, 0), (0, 0), margin])
    seers = [np.s_[at : at + n + 2 * window] for at in window - gaps]
    spread: Any = sum(sees[k, :, at, None] * wide[:, at] for k, at in enumerate(seers))
    load: Any = sum(sees[k, :, at] for k, at in enumerate(seers))
    return Update(move(input, runs.words, spread, load, rate), output, loss, pairs.sum(), -towards)


def _sees(before: Array, after: Array, gap: np.ndarray) -> Array:
    return ((-before <= gap) & (gap <= after) & (gap != 0)).astype(jnp.float32)


def _softmax(
    output: Table, h: Rows, ids: Int[Array, "runs m"], sees: Float[Array, "runs n m"], rate: Array
) -> tuple[Table, Rows, Array]:
    """The new output table, the direction for `h`, and the loss of predicting what it `sees`."""

    def loss(output: Table, h: Rows) -> Array:
        totals = jax.nn.logsumexp(h @ output.T, axis=-1, keepdims=True)
        return (sees * (totals - h @ output[ids].mT)).sum()

    total, (of_output, of_h) = jax.value_and_grad(loss, (0, 1))(output, h)
    pairs = jnp.zeros(len(output)).at[ids].add(sees.sum(1))
    return output - damped(rate, pairs) * of_output, -of_h, total
