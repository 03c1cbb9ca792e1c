import collections

import numpy as np
import pytest

from pretrain_jax import export
from pretrain_jax.data.items import Item
from pretrain_jax.errors import UserError
from pretrain_jax.tasks.augment import Augmentation, augmented
from tests.support import small_model, small_tokenizer

PAIRS = [("heron", "otter"), ("paints", "draws"), ("the", "a"), ("猫", "狗"), ("river", "brook")]


@pytest.fixture
def vectors(tmp_path):
    """Each word's nearest is the other of its pair."""
    rows = [
        f"{w} {' '.join(map(str, row))}"
        for pair, row in zip(PAIRS, np.eye(5), strict=True)
        for w in pair
    ]
    (path := tmp_path / "vectors.txt").write_text("\n".join(rows), "utf-8")
    return str(path)


def copies(items, seed=0, **fields):
    return augmented(items, Augmentation(**fields), small_tokenizer(), seed, print)


def test_vectors_replace_whole_words_and_leave_the_rest_as_it_was(vectors):
    items = [
        Item("", "Heron  paints the river's 小猫, heron2.", "river", label="yes"),
        Item("", words=["the", "heron", "New York"], label=["O"] * 3),
        Item("", "nothing to replace"),
    ]
    found = copies(items, file=vectors, rate=1.0, candidates=1)
    assert sorted(found, key=lambda item: item.text) == [
        Item("", words=["the", "otter", "New York"]),
        Item("", "Otter  draws the river's 小狗, heron2.", "brook"),
    ]


def test_the_rate_the_limit_and_the_seed(vectors):
    items = [Item("", f"{n} " + "heron " * 20) for n in range(10)]
    fields = dict(file=vectors, candidates=1)
    found = copies(items, **fields)
    assert np.mean([item.text.count("otter") for item in found]) == pytest.approx(8, abs=0.4)
    assert found == copies(items, **fields) != copies(items, seed=1, **fields)
    few = copies(items, max_tokens=1000, **fields)
    assert 900 < sum(map(len, small_tokenizer().ids([item.text for item in few]))) <= 1000
    counts = collections.Counter(item.text[0] for item in few).values()
    assert len(counts) == 10 and max(counts) - min(counts) <= 1


def test_a_masked_lm_takes_the_words_of_one_token_and_vectors_the_others(vectors, tmp_path):
    model, params, tokenizer = small_model("bert")
    (cat,), (heron,), otter = tokenizer.ids(["cat", "heron", "otter"])
    assert len(otter) > 1 and heron != cat
    head = params["params"]["lm"] | {"bias": 99 * np.eye(tokenizer.vocab_size, dtype="f")[cat]}
    export((model, {"params": params["params"] | {"lm": head}}, tokenizer), tmp_path / "lm")
    items = [Item("", "the heron, the otter" + " ." * 40), Item("", "[MASK] heron")]
    found = copies(items, model=str(tmp_path / "lm"), file=vectors, rate=1.0, candidates=1)
    assert {item.text for item in found} == {"the cat, the heron" + " ." * 40, "[MASK] otter"}


@pytest.mark.parametrize(
    "fields", [{"rate": 0}, {"copies": 0}, {"max_tokens": -1}, {"file": "none"}]
)
def test_bad_fields_are_named(fields):
    with pytest.raises(UserError, match=f"augment.{next(iter(fields))}"):
        Augmentation(**fields)
