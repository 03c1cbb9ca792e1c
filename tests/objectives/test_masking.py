import functools

import jax
import numpy as np
import pytest

from pretrain_jax.objectives.masking import Masking, mask_tokens

SPECIAL, MASK, DRAWS = (0, 1, 2, 7, 19), 19, 2000


def corrupt(masking, maskable, word_start):
    ids = np.where(maskable, 10, 1)
    row = functools.partial(
        mask_tokens, masking=masking, mask_id=MASK, vocab_size=20, special_ids=SPECIAL
    )
    keys = jax.random.split(jax.random.key(0), DRAWS)
    masked = jax.device_get(
        jax.jit(jax.vmap(lambda k: row(k, jax.numpy.array(ids), maskable, word_start)))(keys)
    )
    chosen = np.zeros((DRAWS, len(ids)), bool)
    np.put_along_axis(chosen, masked.slots, masked.is_target, axis=1)
    assert (masked.ids[~chosen] == np.broadcast_to(ids, chosen.shape)[~chosen]).all()
    assert (masked.targets[masked.is_target] == 10).all()
    return masked, chosen


def test_rates_and_special_tokens():
    maskable = np.array([0] + [1] * 40 + [0] + [1] * 20 + [0, 0], bool)
    masked, chosen = corrupt(Masking(), maskable, np.ones(64, bool))
    assert not chosen[:, ~maskable].any()
    assert (chosen.sum(1) == 9).all()
    np.testing.assert_allclose(chosen.mean(0)[maskable], 0.15, atol=0.03)
    shown = masked.ids[chosen]
    assert set(shown) == set(range(20)) - set(SPECIAL) | {MASK}
    assert (shown == MASK).sum() == masked.is_hidden.sum()
    # One random token in 15 happens to be the original.
    shares = (shown == MASK).mean(), (shown == 10).mean()
    np.testing.assert_allclose(shares, [0.8, 0.1 + 0.1 / 15], atol=0.01)


def test_whole_words_are_masked_whole_and_the_budget_is_met():
    word = np.repeat(np.arange(50), [1, 2, 1, 4, 2] * 10)
    _, chosen = corrupt(
        Masking(whole_words=True), np.ones(100, bool), np.diff(word, prepend=-1) > 0
    )
    assert (chosen[:, 1:] == chosen[:, :-1])[:, word[1:] == word[:-1]].all()
    assert chosen.sum(1).max() == 15 and chosen.mean() > 0.148
    assert chosen.mean(0).min() > 0.1


def test_ngram_lengths_follow_their_shares():
    shares = (0.4, 0.3, 0.2, 0.1)
    # A low rate, so that spans seldom touch.
    _, chosen = corrupt(Masking(rate=0.03, ngrams=shares), *np.ones((2, 1500), bool))
    edges = np.flatnonzero(np.diff(np.pad(chosen, [(0, 0), (1, 1)]).ravel()))
    lengths = edges[1::2] - edges[::2]
    np.testing.assert_allclose(np.bincount(lengths)[1:5] / len(lengths), shares, atol=0.03)


@pytest.mark.parametrize(("maskable", "targets"), [([0, 1, 1, 0, 0], 1), ([0] * 5, 0)])
def test_a_short_row_has_one_target_and_filler_has_none(maskable, targets):
    _, chosen = corrupt(Masking(), np.array(maskable, bool), np.ones(5, bool))
    assert (chosen.sum(1) == targets).all()
