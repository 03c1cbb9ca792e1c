import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pretrain_jax.objectives.denoising import (
    MASK,
    NOTHING,
    Noises,
    Spans,
    add_noise,
    corrupt_spans,
    denoise,
)
from pretrain_jax.text.boundaries import Begins, mark_document
from pretrain_jax.text.training import train_tokenizer
from pretrain_jax.text.words import by_jieba

KEYS = jax.random.split(jax.random.key(0), 500)
SENTINELS, END = list(range(32_099, 31_999, -1)), 9999
QUIET = {"permute": False, "infill": 0.0}


def many(function, *arguments, **options):
    return jax.device_get(jax.jit(jax.vmap(lambda key: function(key, *arguments, **options)))(KEYS))


@pytest.mark.parametrize("n", [7, 20, 568])
def test_t5s_input_and_target_rebuild_the_text(n):
    drawn = many(corrupt_spans, jnp.arange(n), Spans(), SENTINELS, END)
    for source, target in zip(drawn.source.tolist(), drawn.targets.tolist(), strict=True):
        marks = [id_ for id_ in source if id_ > END]
        assert marks == SENTINELS[: len(marks)] and source[-1] == target[-1] == END
        starts = [*map(target.index, marks), len(target) - 1]
        spans = {target[a]: target[a + 1 : b] for a, b in itertools.pairwise(starts)}
        assert all(spans.values()) and not any(
            min(pair) > END for pair in itertools.pairwise(source)
        )
        assert [x for id_ in source[:-1] for x in spans.get(id_, [id_])] == list(range(n))
    np.testing.assert_array_equal(drawn.is_hidden, drawn.targets < END)
    assert 0 < (drawn.source[:, -2] > END).mean() < 0.25  # a span is not always last


def test_t5_has_the_papers_lengths():
    drawn = many(corrupt_spans, jnp.arange(Spans().raw_length(512)), Spans(), SENTINELS, END)
    assert (drawn.source.shape[1], drawn.targets.shape[1], drawn.is_hidden[0].sum()) == (
        512,
        114,
        85,
    )


def noisy(n=200, starts=(), **fields):
    places = many(add_noise, np.isin(np.arange(n), starts), Noises(**QUIET | fields))
    assert (np.diff(places == NOTHING, axis=1).sum(1) <= 1).all()
    return [row[row != NOTHING] for row in places]


def test_infilling_loses_its_share_in_spans_of_poisson_length():
    sizes = []
    for row in noisy(600, infill=0.3):
        kept = np.r_[-1, row[row >= 0], 600]
        assert len(kept) - 2 == 420 and (np.diff(kept) > 0).all()
        gaps = np.cumsum(row >= 0)[row == MASK]
        assert (np.delete(np.diff(kept), gaps) == 1).all()
        sizes += (np.diff(kept)[gaps] - 1).tolist()
    poisson = np.exp(-3) * np.array([1, 3, 4.5, 4.5, 3.375])
    np.testing.assert_allclose(np.bincount(sizes)[:5] / len(sizes), poisson, atol=0.01)


def test_masking_deleting_and_rotating():
    masked = np.array(noisy(mask=0.2))
    assert (masked == MASK).mean() == pytest.approx(0.2, abs=0.01)
    assert ((masked == MASK) | (masked == np.arange(200))).all()
    deleted = noisy(delete=0.2)
    assert np.mean(list(map(len, deleted))) == pytest.approx(160, abs=1)
    assert all((np.diff(row) > 0).all() for row in deleted)
    rotated = noisy(20, rotate=True)
    assert all((np.roll(row, row[0]) == np.arange(20)).all() for row in rotated)
    assert len({row[0] for row in rotated}) == 20


@pytest.mark.parametrize(
    "text", ["One cat. Two old dogs. Then none!", "今天下雨。我们不出门。明天再说！"]
)
def test_sentences_change_places_and_stay_whole(text):
    passage = mark_document(text, train_tokenizer([text], "wordpiece", 99), by_jieba)[0]
    starts, n = passage.find(Begins.SENTENCE), len(passage.ids)
    sentences = np.split(np.arange(n), starts[1:])
    orders = {tuple(np.concatenate(order)) for order in itertools.permutations(sentences)}
    assert len(orders) == 6 and set(map(tuple, noisy(n, starts, permute=True))) == orders


def test_all_five_compose_between_the_start_and_end_tokens():
    noises = Noises(mask=0.1, delete=0.1, rotate=True)
    row = functools.partial(denoise, noises=noises, special=(1, 2, 3))
    drawn = many(row, 10 + jnp.arange(100), np.arange(100) % 10 == 0)
    assert (drawn.targets == np.r_[1, 10:110, 2]).all()
    assert drawn.is_hidden.sum(1).mean() == pytest.approx(100 - 70 * 0.81, abs=1)
    for source, valid, hidden in zip(
        drawn.source, drawn.source_valid, drawn.is_hidden, strict=True
    ):
        first, *text, last = source[valid]
        assert (first, last) == (1, 2)
        assert sorted([*(x for x in text if x != 3), *drawn.targets[0][hidden]]) == list(
            range(10, 110)
        )
