import dataclasses
import functools

import numpy as np
import pytest

from pretrain_jax.data import rows as rows_module
from pretrain_jax.data import samplers
from pretrain_jax.data.corpus import CHUNK, Stream
from pretrain_jax.data.mixing import MixedRows
from pretrain_jax.data.pairs import segment_pairs
from pretrain_jax.data.rows import Lanes, Rows
from pretrain_jax.text.boundaries import Begins
from pretrain_jax.text.template import Template

START, END, FIRST = 1, 2, 10
PAIR = Template(((START, 0), ("A", 0), (END, 0), ("B", 1), (END, 1)), 3)
SINGLE = Template(((START, 0), ("A", 0), (END, 0)), 2)
pairs = functools.partial(segment_pairs, template=PAIR, short_share=0.1)
singles = functools.partial(samplers.single_texts, template=SINGLE)
next_tokens = functools.partial(samplers.next_tokens, end_id=END)


def stream(size, document, sentence):
    """Each id is its own place in the text, plus FIRST."""
    ids, begins = np.arange(size, dtype=np.int32) + FIRST, np.full(size, Begins.WORD, np.uint8)
    begins[::sentence], begins[::document] = Begins.SENTENCE, Begins.DOCUMENT
    starts = range(0, size, CHUNK)
    records = [{"ids": ids[n : n + CHUNK], "begins": begins[n : n + CHUNK]} for n in starts]
    return Stream(records, [0, size], [0, len(records)], 0, size)


@pytest.fixture(autouse=True)
def small_windows(monkeypatch):
    monkeypatch.setattr(rows_module, "BLOCK", 256)
    monkeypatch.setattr(rows_module, "WINDOW", 8)


def test_an_epoch_holds_each_token_once_and_the_next_is_cut_and_shuffled_afresh():
    rows = Rows(stream(10_016, 100, 10), lambda draw: {"ids": draw.passage.ids[:32]}, 32, seed=0)
    first, second = (rows.batch(range(n * 313, n * 313 + 313))["ids"] for n in (0, 1))
    for epoch in (first, second):
        assert sorted(epoch.ravel()) == list(range(FIRST, FIRST + 10_016))
        assert (np.diff(epoch[:, 0]) == 32).mean() < 0.05
    assert not set(first[:, 0]) & set(second[:, 0])


@pytest.mark.parametrize("sampler", [pairs, singles, next_tokens])
def test_a_row_depends_on_its_seed_and_number_alone(sampler):
    make = functools.partial(Rows, stream(5000, 100, 10), sampler, 32)
    whole = make(seed=0).batch(range(400))  # across windows and the end of an epoch
    host = make(seed=0).batch(range(399, 0, -2))
    assert all((host[name] == whole[name][399:0:-2]).all() for name in whole)
    assert len(np.unique(whole["key"], axis=0)) == 400
    assert (make(seed=1).batch(range(400))["ids"] != whole["ids"]).mean() > 0.5


def test_static_masks_repeat_after_their_copies():
    rows = Rows(stream(3200, 100, 10), pairs, 32, seed=0, copies=2)
    assert all((rows[5][name] == rows[205][name]).all() for name in rows[5])
    assert (rows[5]["key"] != rows[105]["key"]).all()


def test_next_tokens_shift_once_and_no_target_crosses_a_seam():
    batch = Rows(stream(5000, 20, 10), next_tokens, 32, seed=0).batch(range(200))
    ids, targets, document = batch["ids"], batch["targets"], batch["document"]
    assert (document > 0).all() and (targets[:, :-1] == ids[:, 1:]).all()
    is_last = (ids != END) & ((ids - FIRST) % 20 == 19)
    assert ((targets == END) == is_last).all()
    assert (np.diff(document) == is_last[:, :-1]).all()
    assert (targets == ids + 1)[(ids != END) & ~is_last].all()


@pytest.mark.parametrize(
    ("document", "sentence"),
    [(200, 10), (20_000, 10), (12, 12), (20_000, 20_000)],
    ids=["usual", "one document", "one-sentence documents", "one sentence"],
)
def test_pair_labels_are_true_and_balanced_and_rows_are_full(document, sentence):
    batch = Rows(stream(20_000, document, sentence), pairs, 64, seed=0).batch(range(600))
    assert (batch["document"] == 0).mean() < 0.02
    assert batch["pair_label"][batch["is_pair"] == 1].mean() == pytest.approx(0.5, abs=0.06)
    assert (batch["maskable"] == (batch["ids"] >= FIRST)).all()
    for row, number in np.argwhere(batch["is_pair"]):
        mine = batch["document"][row] == number + 1
        assert mine.argmax() == batch["pair_slot"][row, number]
        a, b = (batch["ids"][row, mine & (batch["segment"][row] == n)].tolist() for n in (0, 1))
        assert (a[0], a[-1], b[-1]) == (START, END, END)
        a, b = a[1:-1], b[:-1]
        assert (b[0] == a[-1] + 1) == (batch["pair_label"][row, number] == 0)
        assert not set(a) & set(b)
        for text in (a, b):
            assert (np.diff(text) == 1).all()
            assert (text[0] - FIRST) // document == (text[-1] - FIRST) // document


def test_how_b_ends_does_not_give_its_label_away():
    batch = Rows(stream(40_000, 40, 8), pairs, 64, seed=0).batch(range(600))
    ids = batch["ids"]
    last = ids[:, :-1][(ids[:, 1:] == END) & (batch["segment"][:, 1:] == 1)]
    is_whole, labels = (last - FIRST) % 8 == 7, batch["pair_label"][batch["is_pair"] == 1]
    assert is_whole[labels == 1].mean() == pytest.approx(is_whole[labels == 0].mean(), abs=0.12)


def test_single_texts_fill_the_row_with_whole_templates():
    batch = Rows(stream(5000, 20, 10), singles, 64, seed=0).batch(range(100))
    assert (batch["document"] == 0).mean() < 0.01
    for ids, document in zip(batch["ids"], batch["document"], strict=True):
        for number in range(1, document.max() + 1):
            start, *text, end = ids[document == number]
            assert (start, end) == (START, END) and len({(n - FIRST) // 20 for n in text}) == 1


def test_lanes_run_on_from_batch_to_batch_and_share_out_every_row():
    text = stream(320, 100, 10)
    rows = Lanes(
        text, functools.partial(samplers.contiguous, end_id=END), 32, 0, lanes=4, advance=1
    )
    batch, ids = rows.batch(range(10)), text.read(0, 320).ids
    np.testing.assert_array_equal(batch["ids"][[0, 4, 8, 1, 5, 9, 2, 6, 3, 7]].ravel(), ids)
    is_last = batch["targets"] == END
    assert is_last.sum() == len(text.read(0, 320).find(Begins.DOCUMENT))
    assert (batch["targets"][:, :-1] == batch["ids"][:, 1:])[~is_last[:, :-1]].all()


@pytest.mark.parametrize(
    ("size", "batch_size"), [(10_016, 8), (10_016, 7), (160, 8), (32_000, 300)]
)
def test_regions_still_give_each_token_once_an_epoch(size, batch_size):
    text, count = stream(size, 100, 10), size // 32
    rows = Rows(text, lambda draw: {"ids": draw.passage.ids[:32]}, 32, 0, batch_size=batch_size)
    for epoch in range(3):
        ids = rows.batch(range(epoch * count, (epoch + 1) * count))["ids"]
        assert sorted(ids.ravel()) == list(range(FIRST, FIRST + size))


@pytest.mark.parametrize("parts", [1, 2])
def test_a_host_reads_only_its_share_of_each_part(parts):
    read = set()

    class Records(list):
        def __getitem__(self, number):
            read.add((id(self), number))
            return super().__getitem__(number)

    def make(name, lanes):
        text = stream(100 * CHUNK, 1000, 10)
        text = dataclasses.replace(text, records=Records(text.records))
        return Rows(text, pairs, 128, seed=0, part=name, batch_size=8)

    rows = MixedRows(make, dict.fromkeys("ab"[:parts], 1.0))
    # The second of four hosts, through two epochs.
    rows.batch([step * 8 + place for step in range(800 * parts) for place in (2, 3)])
    assert 25 * parts <= len(read) <= 28 * parts


def test_a_mixture_takes_each_part_once_an_epoch_and_in_its_share_of_each_batch():
    def make(name, lanes):
        def sampler(draw):
            return {"first": draw.passage.ids[0], "is_large": name == "large"}

        return Rows(stream(32 * 400, 100, 10), sampler, 32, seed=0, part=name, batch_size=8)

    batch = MixedRows(make, {"large": 3.0, "small": 1.0}).batch(range(8 * 64))
    assert (batch["is_large"].reshape(-1, 8).sum(1) == 6).all()
    for firsts in (batch["first"][batch["is_large"]], batch["first"][~batch["is_large"]]):
        assert len(set(firsts)) == len(firsts)
