"""Each task's encoding, packed loss and decoding, on a small model with random weights."""

import jax
import numpy as np
import pytest

from pretrain_jax import export, sharding
from pretrain_jax.config import get_config
from pretrain_jax.data.items import Item
from pretrain_jax.data.questions import Answers
from pretrain_jax.errors import UserError
from pretrain_jax.hub.checkpoint import open_checkpoint
from pretrain_jax.tasks import packing
from pretrain_jax.tasks.batches import Batches
from pretrain_jax.tasks.fitting import CutTextWarning
from pretrain_jax.tasks.registry import TASKS, open_task
from pretrain_jax.tasks.running import Runner, objective
from pretrain_jax.training.step import add_terms, summarise
from tests.support import small_model, stories

TEXTS = stories(10, seed=2)
WORDS = [text.split()[: 2 + 3 * n] for n, text in enumerate(TEXTS)]
NAMES = "no", "maybe", "yes"
ITEMS = {
    "classify": [
        Item("", t, "a heron" * (n % 2) or None, label=NAMES[n % 3]) for n, t in enumerate(TEXTS)
    ],
    "choose": [
        Item("", t[:20], choices=w[:4], label=np.eye(len(w[:4]))[1])
        for t, w in zip(TEXTS, WORDS, strict=True)
    ],
    "tag": [Item("", words=w, label=[NAMES[len(x) % 3] for x in w]) for w in WORDS],
    "parse": [Item("", words=w, label=[(n, NAMES[n % 3]) for n in range(len(w))]) for w in WORDS],
    "qa": [Item("", "Who?", t, label=Answers([t[4:9]], (4, 9))) for t in TEXTS],
}


def make(name, *heads, family="bert", **fields):
    model, params, tokenizer = small_model(family, *heads, layers=1)
    return TASKS[name](model, tokenizer, get_config("finetune", fields)), params


@pytest.mark.parametrize(
    ("name", "family", "heads"),
    [
        ("classify", "bert", ["classifier"]),
        ("classify", "gpt2", ["classifier"]),
        ("choose", "roberta", ["classifier"]),
        ("tag", "bert", ["tagger"]),
        ("tag", "gpt2", ["tagger", "crf"]),
        ("parse", "bert", ["biaffine"]),
        ("parse", "bert", ["transitions"]),
        ("qa", "roberta", ["span"]),
    ],
)
def test_a_packed_batch_has_the_loss_of_its_examples_alone(name, family, heads):
    task, params = make(name, *heads, family=family)
    examples = [(e := task.encode(item), task.targets(item, e)) for item in ITEMS[name]]
    batch = Batches(examples, batch_size=12, groups=3, steps=1, seed=0)[0]
    packed = summarise(jax.jit(objective(task).evaluate)(params, batch)[0])

    bound, loss, alone = task.model.bind(params), jax.jit(task.loss), []
    run = jax.jit(lambda ids, tokens: task.outputs(bound, bound(ids, tokens).states, None))
    for encoded, targets in examples[:10]:
        outputs = [
            np.asarray(run(*packing.lay_out([piece], [[0]], (1, 40))[0]))[0, : len(piece.ids)]
            for piece in encoded.pieces
        ]
        picked = np.concatenate(outputs)[encoded.slots]
        one = jax.tree.map(lambda x: x[None], (picked, np.ones(encoded.slots.shape, bool), targets))
        alone.append(loss(params, *one))
    assert packed == pytest.approx(summarise(add_terms(alone)), rel=1e-4)
    if name in ("tag", "qa"):
        scores = Runner(task, sharding.make_mesh()).evaluate(params, ITEMS[name])
        assert scores["loss"] == pytest.approx(packed["loss"], rel=1e-4)


def test_an_epoch_has_each_example_once_in_batches_of_one_shape():
    task, _ = make("classify", "classifier")
    items = [Item("", text[:90], label="no") for text in stories(103)]
    batches = Batches([(e := task.encode(i), task.targets(i, e)) for i in items], 8, 2, 26, seed=0)
    first, second = ([batches.members(step) for step in range(n, n + 13)] for n in (0, 13))
    assert first != second and max(map(len, first)) == 8
    assert sorted(np.concatenate(first)) == sorted(np.concatenate(second)) == list(range(103))
    assert len({batches[step]["ids"].shape for step in range(26)}) == 1


def test_the_batch_changes_neither_the_metric_nor_the_order(monkeypatch):
    task, params = make("classify", "classifier")
    runner, results = Runner(task, sharding.make_mesh()), []
    for tokens in (64, 192, 1024):
        monkeypatch.setattr(packing, "batch_tokens", lambda tokens=tokens: tokens)
        items, answers = zip(*runner.predict(params, ITEMS["classify"]), strict=True)
        scores = runner.evaluate(params, items)
        assert list(items) == ITEMS["classify"] and scores["examples"] == 10
        results.append([scores["accuracy"], scores["loss"], *(a["score"] for a in answers)])
    np.testing.assert_allclose(results[1:], [results[0]] * 2, rtol=1e-4)


def test_a_long_text_is_split_whole_or_cut_with_a_count():
    task, _ = make("classify", "classifier")
    text = " ".join(TEXTS[:3])
    (ids,) = task.tokenizer.ids([text])
    pieces = task.encode(Item("", text)).pieces
    assert len(pieces) > 1 and [id_ for piece in pieces for id_ in piece.ids[1:-1]] == ids
    task, _ = make("classify", "classifier", windows=1)
    assert task.encode(Item("", text)).pieces[0].ids[1:-1] == ids[:38]
    with pytest.warns(CutTextWarning, match=f"lost {len(ids) - 38} token"):
        task.cuts.warn()


def test_labels_match_by_name():
    task, _ = make("classify", "classifier")
    assert [task.label_number(name, "") for name in ("YES", "maybe", "no")] == [2, 1, 0]
    for label in ("never", "1"):
        with pytest.raises(UserError, match=f"a.tsv, line 3: .* '{label}'"):
            task.label_number(label, "a.tsv, line 3")


@pytest.mark.parametrize("family", ["bert", "gpt2"])
def test_each_word_gets_one_tag_whatever_its_pieces(family):
    task, _ = make("tag", "tagger", family=family)
    words = ["cat", "\u200b", "x" * 90, *TEXTS[0].split() * 20]
    pieces, slots, _ = task.encode(Item("", words=words, predicate=3))
    assert len(pieces) > 2 and max(len(piece.ids) for piece in pieces) <= 40
    ids = np.concatenate([piece.ids for piece in pieces])[slots].tolist()
    spelled = task.tokenizer.ids([f" {word}" for word in words])
    assert ids[3:] == [word[0 if family == "bert" else -1] for word in spelled[3:]]
    assert len(ids) == len(words) and (np.diff(slots) > 0).all()


def pointing(task, item):
    """Logits that are sure of the item's own targets."""
    encoded = task.encode(item)
    ends = task.targets(item, encoded)["ends"]
    return encoded, 9.0 * (np.arange(encoded.slots.shape[1])[None, :, None] == ends[:, None])


@pytest.mark.parametrize("family", ["bert", "roberta"])
@pytest.mark.parametrize(
    ("passage", "answer"),
    [("他生于1963年，在北京。", "1963年"), ("The  cat  ☃ watches  the river.", "cat  ☃ watches")],
)
def test_an_answer_is_a_slice_of_the_passage(family, passage, answer):
    task, _ = make("qa", "span", family=family, stride=4)
    passage = f"{TEXTS[0]} {passage} {TEXTS[1]}"
    start = passage.index(answer)
    item = Item("", "When?", passage, label=Answers([answer], (start, start + len(answer))))
    found = task.answer({}, item, *pointing(task, item))
    assert found["answer"] == answer and found["start"] == start


def test_windows_cover_the_passage_and_the_least_sure_one_abstains():
    task, _ = make("qa", "span", stride=500, abstain=True)
    passage = " ".join(TEXTS)
    item = Item(
        "", TEXTS[0], passage, label=Answers([passage[-3:]], (len(passage) - 3, len(passage)))
    )
    encoded, logits = pointing(task, item)
    ids = np.concatenate([piece.ids for piece in encoded.pieces])
    (wanted,), seen = task.tokenizer.ids([passage]), {}
    for start, slots in zip(encoded.extra[0], encoded.slots, strict=True):
        seen |= dict(enumerate(ids[slots[1:]], start))
    assert seen == dict(enumerate(wanted))  # and so no slot lies in the question
    logits[:-1] *= 2  # the windows without the answer are the surest
    assert task.answer({}, item, encoded, logits)["answer"] == passage[-3:]
    logits[-1, 0] = 10
    assert task.answer({}, item, encoded, logits)["answer"] == ""


def test_a_pair_can_vote_in_both_orders_and_a_lone_text_is_no_pair():
    task, _ = make("classify", "classifier", both_orders=True, needs="pair")
    (cat, heron) = task.tokenizer.ids(["cat", "heron"])
    pieces = task.encode(Item("", "cat", "heron")).pieces
    assert [piece.ids for piece in pieces] == [[2, *cat, 3, *heron, 3], [2, *heron, 3, *cat, 3]]
    with pytest.raises(UserError, match="trained on pairs"):
        task.encode(Item("", "cat"))


def test_a_reader_still_abstains_after_export(tmp_path):
    model, params, tokenizer = small_model("bert", "span")
    export((model.clone(labels=("unanswerable",)), params, tokenizer), tmp_path)
    assert open_task(open_checkpoint(tmp_path), None, {}, "float32").abstains
