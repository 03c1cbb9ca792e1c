"""Each sparse update against the gradient of its paper's loss, written pair by pair."""

import collections
import functools

import jax
import numpy as np
import pytest
from scipy import sparse, special

from pretrain_jax.classic import glove, word2vec
from pretrain_jax.classic.windows import Runs, Windows, keep_rates
from pretrain_jax.data.lexicons import Splitting
from pretrain_jax.data.word_stream import count_words

RATE = 1e-3  # too low for any damping


def windows(documents, **fields):
    stream = count_words(documents, Splitting())
    usual = dict(seed=0, batch_size=4096, update_size=8, run=4, shared=3, window=2, subsample=0)
    return Windows(stream, **usual | fields)


def seen(runs):
    """Each word with its neighbours and its negatives."""
    for words, before, after, noise in zip(
        *(x.reshape(-1, x.shape[-1]) for x in runs), strict=True
    ):
        for at, (left, right) in enumerate(zip(before, after, strict=True), runs.window):
            if near := [*words[at - left : at], *words[at + 1 : at + 1 + right]]:
                yield words[at], near, noise


def pairs(batches, steps):
    names = batches.stream.words
    found = (example for step in steps for example in seen(batches(step)[0]))
    return collections.Counter((names[a], names[b]) for a, near, _ in found for b in near)


@pytest.mark.parametrize("negatives", [5, 0])
@pytest.mark.parametrize("name", ["skipgram", "cbow"])
def test_word2vec_follows_the_gradient(name, negatives):
    batch, _ = windows(["a b c a d e\nb a e e c d a"], update_size=16)(0)
    runs = Runs(*(x[0] for x in batch))
    x, y = np.random.default_rng(0).normal(0, 0.5, (2, 5, 6)).astype(np.float32)
    loss, of_x, of_y = 0, np.zeros(x.shape), np.zeros(y.shape)
    for word, near, noise in seen(runs):
        examples = [(near, word)] if name == "cbow" else [([word], other) for other in near]
        for inputs, target in examples:
            h, errors = x[inputs].mean(0), np.zeros(len(y))
            if negatives:
                for other, sign, weight in [
                    (target, 1, 1),
                    *((n, -1, 5 / 3 * (n != target)) for n in noise),
                ]:
                    loss -= weight * special.log_expit(sign * h @ y[other])
                    errors[other] -= weight * sign * special.expit(-sign * h @ y[other])
            else:
                loss -= special.log_softmax(y @ h)[target]
                errors = special.softmax(y @ h) - np.eye(len(y))[target]
            np.add.at(of_x, inputs, errors @ y)  # undivided, as in word2vec
            of_y += np.outer(errors, h)

    update = jax.jit(functools.partial(getattr(word2vec, name), negatives=negatives))
    new = update(x, y, runs, RATE)
    # CBOW's own word is fetched after the negatives have moved, which is of the order of the rate.
    np.testing.assert_allclose(new.loss, loss, rtol=2e-3)
    np.testing.assert_allclose((x - new.input) / RATE, of_x, atol=0.02)
    np.testing.assert_allclose((y - new.output) / RATE, of_y, atol=0.02)
    assert min(abs(of_x).max(), abs(of_y).max()) > 1


def test_glove_follows_adagrad():
    rng = np.random.default_rng(0)
    x, y = rng.normal(0, 0.5, (2, 3, 4)).astype(np.float32)
    sums = rng.uniform(1, 2, (3, 1)).astype(np.float32)
    cells = [(0, 1, 2.0, 1.0), (0, 2, -1.0, 0.5), (2, 2, 0.5, 0.25), (0, 0, 0.0, 0.0)]
    loss, steps, squares = 0, np.zeros((2, 3, 4)), np.zeros((2, 3, 1))
    for i, j, log, weight in cells:
        error = x[i, :3] @ y[j, :3] + x[i, 3] + y[j, 3] - log
        loss += weight * error**2 / 2
        for side, row, other in ((0, i, y[j]), (1, j, x[i])):
            step = 0.05 * weight * error * np.append(other[:3], 1)
            steps[side, row] += step / np.sqrt(sums[row])
            squares[side, row] += step[3] ** 2
    batch = glove.Cells(*map(np.array, zip(*cells, strict=True)))
    new = jax.jit(glove.glove)(np.hstack([x, sums]), np.hstack([y, sums]), batch, 0.05)
    np.testing.assert_allclose(new.loss, loss, rtol=1e-5)
    np.testing.assert_allclose(new[:2], np.dstack([[x, y] - steps, sums + squares]), atol=1e-6)


def test_no_pair_crosses_a_line_and_none_is_lost_between_runs():
    found = pairs(windows(["a b\nc d", "e f g h i j k l"], window=1, run=2), range(40))
    near = {*zip("acefghijk", "bdfghijkl", strict=True)}
    assert set(found) == near | {(b, a) for a, b in near}
    assert min(found.values()) > 30  # only an epoch's one cut may part two words


def test_an_epoch_reads_each_word_once_in_a_fresh_order():
    batches = windows([" ".join(f"w{n}" for n in range(5000))], batch_size=2000)

    def epoch(number):
        steps = range(number * batches.steps_per_epoch, (number + 1) * batches.steps_per_epoch)
        return [word for step in steps for word, *_ in seen(batches(step)[0])]

    assert sorted(epoch(0)) == sorted(epoch(1)) == list(range(5000)) and epoch(0) != epoch(1)


def test_radii_subsampling_and_negatives_are_word2vecs():
    found = pairs(windows([" ".join("abcdefghij" * 300)], window=3), range(2))
    shares = [found["a", other] / 600 for other in "bcde"]
    np.testing.assert_allclose(shares, [1, 2 / 3, 1 / 3, 0], atol=0.05)

    np.testing.assert_allclose(keep_rates(np.array([900, 99, 1]), 0.009), [0.11, 0.392, 1], 0.01)
    batches = windows(
        [" ".join(("a" * 81 + "b" * 16 + "c") * 200)], subsample=0.01, batch_size=10**5
    )
    runs, _ = batches(0)
    kept = np.bincount([word for word, *_ in seen(runs)]) / batches.stream.counts
    np.testing.assert_allclose(kept, [0.122, 0.309, 1], rtol=0.1)
    np.testing.assert_allclose(
        np.bincount(runs.noise.ravel()) / runs.noise.size, np.array([27, 8, 1]) / 36, atol=0.015
    )


@pytest.mark.parametrize(("least", "epochs", "tolerance"), [(0.0, 1, 1e-6), (0.5, 300, 0.25)])
def test_gloves_cells_keep_their_expected_weights(least, epochs, tolerance):
    counts = np.random.default_rng(0).choice([0, 1, 4, 30], (9, 9)).astype(np.float32)
    sampler = glove.Sampler(sparse.csr_array(counts), 0, 32, 8, 10.0, 0.75, least)
    total = np.zeros((9, 9))
    for step in range(epochs * sampler.steps_per_epoch):
        cells, updates = sampler(step)
        np.add.at(total, (cells.rows[:updates], cells.columns[:updates]), cells.weights[:updates])
        real = cells.weights > 0
        assert np.allclose(np.exp(cells.logs[real]), counts[cells.rows[real], cells.columns[real]])
    np.testing.assert_allclose(total / epochs, np.minimum(1, counts / 10) ** 0.75, tolerance)
