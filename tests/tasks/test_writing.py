"""seq2seq, UniLM's decoding, control codes, steering and few-shot prompts."""

import json

import jax
import numpy as np
import pytest
from scipy.special import log_softmax, softmax

from pretrain_jax import (
    FewShot,
    evaluate,
    export,
    finetune,
    generate,
    load,
    predict,
    pretrain,
    steer,
)
from pretrain_jax.attention import Tokens, unified
from pretrain_jax.cli.main import main
from pretrain_jax.config import get_config
from pretrain_jax.data.items import Item, Reading
from pretrain_jax.data.parts import Mixture, find_parts
from pretrain_jax.errors import UserError
from pretrain_jax.hub.checkpoint import Loaded
from pretrain_jax.tasks.registry import read_items
from pretrain_jax.tasks.seq2seq import Seq2Seq
from pretrain_jax.tasks.text_batches import TextBatches
from pretrain_jax.training.step import summarise
from tests.support import SMALL, logged, slow_but, small_model, stories

PROMPTS = ["The cat", "A heron remembers seven lanterns", "Her"]
PAIRS = [
    ("The cat", "seven lanterns"),
    ("A heron paints", "the river"),
    ("My neighbour", "a bridge 7"),
]


def greedy_without_a_cache(loaded, text, count):
    (model, params, tokenizer), new = loaded, []
    (ids,), end = tokenizer.ids([text]), tokenizer.special_id("end")
    bound = model.bind(params)

    @jax.jit
    def logits(source, ids, segment, valid):
        tokens = Tokens.of(valid[None], segment=segment[None])
        if model.config.encoder_layers:
            options = {"source": bound.encode(source[None], Tokens.plain(1, len(source)))}
        else:
            options = {"mask": unified()}
        return bound.logits(bound(ids[None], tokens, **options).states[0])

    source = [tokenizer.special_id("start")] * (model.family.name != "t5") + [*ids, end]
    while len(new) < count and end not in new:
        row = (
            [model.opener, *new]
            if model.config.encoder_layers
            else [*source, *new, tokenizer.special_id("mask")]
        )
        slots = np.arange(30)
        inputs = np.pad(row, (0, 30 - len(row))), 4 + (slots >= len(source)), slots < len(row)
        new.append(int(logits(np.array(source), *inputs)[len(row) - 1].argmax()))
    return tokenizer.decode(
        id_ for id_ in new if id_ not in map(tokenizer.special_id, ("start", "end", "pad"))
    )


@pytest.mark.parametrize(
    ("family", "fields"), [("t5", {}), ("bart", {}), ("bert", {"segments": 6})]
)
def test_batched_cached_decoding_equals_each_alone_without_a_cache(family, fields):
    loaded = small_model(family, **fields)
    found = list(generate(loaded, PROMPTS, max_new_tokens=6))
    assert found[1:] == [greedy_without_a_cache(loaded, text, 6) for text in PROMPTS[1:]]
    beams = [
        list(generate(loaded, texts, max_new_tokens=6, beams=3))
        for texts in (PROMPTS, PROMPTS[:1] * 3)
    ]
    assert beams[0][0] == beams[1][0]


def test_unilms_segments_choose_its_four_masks():
    def grid(segments):
        tokens = Tokens.plain(1, 4, segment=np.array([segments]))
        return np.asarray(unified().grid(tokens, tokens))[0, 0]

    past = np.tri(4, dtype=bool)
    assert (
        grid([0, 0, 1, 1]).all()
        and (grid([2] * 4) == past).all()
        and (grid([3] * 4) == past.T).all()
    )
    assert (grid([4, 4, 5, 5]) == past | (np.arange(4) < 2)).all()


@pytest.mark.parametrize("family", ["t5", "bart", "gpt2", "bert"])
def test_packed_pairs_give_the_loss_of_each_alone(family):
    model, params, tokenizer = small_model(family, vocab_size=310)
    config = get_config("finetune", {"target_masking": 1.0})
    task = Seq2Seq(Seq2Seq.adapt(model, config), tokenizer.extended(roles=["delimiter"]), config)
    params = small_model(family, vocab_size=310, segments=task.model.config.segments).params
    examples = [(task.encode(Item("", a, label=[b])), {}) for a, b in PAIRS]
    evaluate = jax.jit(task.objective().evaluate)

    def term(examples, shares):
        batch = TextBatches(examples, 3, 1, 1, 0, shares)[0]
        return evaluate(params, batch)[0], batch["ids"].shape[1]

    (packed, rows), (alone, more_rows) = term(examples, True), term(examples, False)
    assert rows < more_rows == 3 and summarise(packed) == pytest.approx(summarise(alone), rel=1e-5)
    tokens = sum(map(len, tokenizer.ids([target for _, target in PAIRS])))
    assert packed["lm_loss"].weight == tokens + 3 * (1 + (family == "bart"))


def write_pairs(path, pairs=PAIRS):
    path.write_text("".join(f"{a}\t{b}\n" for a, b in pairs))
    return path


FAST = {
    "steps": 120,
    "eval_every": 120,
    "batch_size": 3,
    "optimizer.learning_rate": 1e-2,
    "target_length": 12,
}
FAST |= {"model.dropout": 0.0, "model.attention_dropout": 0.0}


@pytest.mark.parametrize("name", slow_but(["t5", "gpt2", "bert"], "t5"))
def test_each_kind_of_model_learns_to_answer(tmp_path, trained, name):
    data = write_pairs(tmp_path / "pairs.tsv")
    fields = (
        FAST | {"prefix": "Her "} | ({} if name == "gpt2" else {"steps": 400, "eval_every": 400})
    )
    scores = finetune("seq2seq", trained(name), data, tmp_path / "run", data, overrides=fields)
    assert scores["exact_match"] == scores["rougeL"] == 1
    assert next(predict(tmp_path / "run", PAIRS[1][0]))["output"] == PAIRS[1][1]
    assert next(generate(load(tmp_path / "run"), PAIRS[2][0])) == PAIRS[2][1]


@pytest.mark.slow
def test_a_mixture_keeps_each_tasks_best_checkpoint(tmp_path, trained):
    first = write_pairs(tmp_path / "a.tsv")
    second = write_pairs(tmp_path / "b.tsv", [("The cat", "Her brother")])
    # No training answer has the words of the second task's dev answer, so it gets ever worse.
    unseen = write_pairs(tmp_path / "c.tsv", [("The cat", "That stranger")])
    dev = [f"paints={first}", f"carried={unseen}"]
    fields = FAST | {"steps": 400, "eval_every": 50, "metric": "loss", "task_exponent": 0.0}
    run = tmp_path / "run"
    finetune(
        "seq2seq",
        trained("t5"),
        [f"paints={first}", f"carried={second}"],
        run,
        dev,
        overrides=fields,
    )
    best = {
        task: 50 * (1 + np.argmax(logged(run, f"eval_{task}/score")))
        for task in ("paints", "carried")
    }
    assert best["carried"] < best["paints"] and all(
        (run / f"checkpoints/{n}").exists() for n in best.values()
    )
    for task, data in (("paints", first), ("carried", tmp_path / "c.tsv")):
        wanted = min(logged(run, f"eval_{task}/loss"))
        assert evaluate(f"{run}#{task}", data)["loss"] == pytest.approx(wanted, abs=1e-4)


@pytest.mark.slow
def test_barts_first_stage_trains_the_new_encoder_and_little_else(tmp_path, trained):
    data, before = write_pairs(tmp_path / "pairs.tsv"), load(trained("bart")).params["params"]

    def moved(first_stage):
        fields = {"steps": 4, "source_layers": 1, "first_stage": first_stage, "batch_size": 3}
        finetune("seq2seq", trained("bart"), data, tmp_path / str(first_stage), overrides=fields)
        after = dict(jax.tree.leaves_with_path(load(tmp_path / str(first_stage)).params["params"]))
        assert any(path[1].key == "source_encoder" for path in after)
        return {
            "/".join(p.key for p in path)
            for path, x in jax.tree.leaves_with_path(before)
            if (x != after[path]).any()
        }

    stack, parts = "transformer/encoder/", ("query", "key", "value")
    wanted = {f"{stack}layer_0/attention/{p}/{leaf}" for p in parts for leaf in ("weight", "bias")}
    assert moved(1.0) == wanted | {
        f"{stack}embeddings/positions",
        "transformer/embeddings/positions",
    }
    assert len(moved(0.5)) == len(jax.tree.leaves(before))
    with pytest.raises(UserError, match="source_layers"):
        export(tmp_path / "0.5", tmp_path / "out")


def test_every_format_gives_the_same_pairs(tmp_path):
    def read(*names, **columns):
        items = read_items(Seq2Seq, [tmp_path / name for name in names], Reading(**columns))
        return [(item.text, *item.label) for item in items]

    write_pairs(tmp_path / "bare.tsv")
    (tmp_path / "sheet.csv").write_text(
        "\ufeffMy pairs\r\nTARGET;Source\r\n" + "".join(f"{b};{a}\r\n\r\n" for a, b in PAIRS),
        "utf-8",
    )
    for name, record in {
        "lists": lambda a, b: {"id": 1, "source": a.split(), "target": [b]},
        "hub": lambda a, b: {"translation": {"en": a, "de": b}},
        "own": lambda a, b: {"x": b, "y": a, "z": ""},
    }.items():
        (tmp_path / f"{name}.jsonl").write_text("\n".join(json.dumps(record(*p)) for p in PAIRS))
    for name, side in zip("ab", zip(*PAIRS, strict=True), strict=True):
        (tmp_path / name).write_text("\n".join(side))
    assert (
        read("bare.tsv") == read("sheet.csv") == read("lists.jsonl") == read("hub.jsonl") == PAIRS
    )
    assert read("a", "b") == read("own.jsonl", text="y", label="x") == PAIRS
    (tmp_path / "nli.tsv").write_text("premise\thypothesis\tlabel\nOne cat.\tNo cat.\tno\n")
    assert read("nli.tsv") == [("One cat. No cat.", "no")]
    (tmp_path / "qa.jsonl").write_text(json.dumps({"question": "Who is there?", "answer": "A cat"}))
    assert read("qa.jsonl") == [("Who is there?", "A cat")]
    assert read("qa.jsonl", labelled=False)[0][0] == "Who is there?"
    (tmp_path / "code.jsonl").write_text(json.dumps({"source": "x", "target": '["a", "b"]'}))
    assert read("code.jsonl") == [("x", '["a", "b"]')]
    (tmp_path / "b").write_text("one\ntwo")
    with pytest.raises(UserError, match=r"a has 3 lines and .*b has 2"):
        read("a", "b")


def test_control_codes_come_from_folders_or_a_field(tmp_path):
    for folder in ("books/horror", "news"):
        (tmp_path / "text" / folder).mkdir(parents=True)
        (tmp_path / "text" / folder / "a.txt").write_text(folder)
    records = [
        {"text": "books/horror", "Kind": ["books", "horror"]},
        {"text": "news", "Kind": "news"},
    ]
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    for data, by in (("text", "folder"), ("a.jsonl", "kind")):
        parts = find_parts(tmp_path / data, "utf-8", "", Mixture(by=by))
        found = {name: list(part.documents()) for name, part in parts.items()}
        assert found == {"books horror": ["books/horror"], "news": ["news"]}


@pytest.mark.slow
def test_ctrl_follows_its_code(tmp_path, corpus_file):
    loud = corpus_file.with_name("loud.txt")
    fields = SMALL | {"steps": 150, "checkpoint_every": 150, "optimizer.learning_rate": 1e-2}
    pretrain("ctrl", tmp_path, [f"quiet={corpus_file}", f"loud={loud}"], overrides=fields)
    loaded = load(tmp_path)
    written = {
        code: next(generate(loaded, "", codes=[code], max_new_tokens=8))
        for code in ("quiet", "loud")
    }
    assert written["loud"].isupper() and not written["quiet"].isupper()
    with pytest.raises(UserError, match=r"Unknown control code 'noisy'\. Choose from: loud, quiet"):
        next(generate(loaded, "The", codes=["noisy"], max_new_tokens=4))
    with pytest.raises(UserError, match="Prompt 1 has"):
        next(generate(loaded, " ".join(stories(9)), max_new_tokens=4))


def test_steering_raises_its_words_and_without_steps_changes_nothing():
    loaded, how = small_model("gpt2"), {"max_new_tokens": 12, "temperature": 1.0}
    words = ["river", "bridge", "letter", "lanterns"]

    def count(texts):
        return sum(text.count(word) for text in texts for word in words)

    plain = list(generate(loaded, PROMPTS * 10, **how))
    assert list(steer(loaded, PROMPTS * 10, words=words, step_size=0.0, **how)) == plain
    steered = list(steer(loaded, PROMPTS * 10, words=words, step_size=1.0, gamma=1.0, **how))
    assert count(steered) > 2 * count(plain) + 5
    with pytest.raises(UserError, match="None of the words"):
        steer(loaded, PROMPTS, words=["xylophone"])


@pytest.mark.slow
def test_steering_towards_a_label_of_a_classifier_on_the_frozen_decoder(tmp_path):
    model, params, tokenizer = small_model("gpt2")
    export(Loaded(model, params, tokenizer), tmp_path / "base")
    rows = [
        (f" {a} {b} {a}", label)
        for label, own in (("thing", "river bridge letter"), ("deed", "paints carried found"))
        for a in own.split()
        for b in own.split()
    ]
    data = tmp_path / "labelled.tsv"
    data.write_text("text\tlabel\n" + "".join(f"{text}\t{label}\n" for text, label in rows))
    fields = {"optimizer.learning_rate": 1e-2}
    finetune("classify", tmp_path / "base", data, tmp_path / "run", config="pplm", overrides=fields)
    loaded = load(tmp_path / "run")
    how = {"max_new_tokens": 12, "temperature": 1.0, "step_size": 0.3}

    def judged(label):
        texts = list(steer(loaded, ["The"] * 32, label=label, **how))
        return np.mean([answer["scores"]["thing"] for answer in predict(tmp_path / "run", texts)])

    assert judged("thing") > judged("deed") + 0.1


def test_few_shot_scores_are_the_likelihoods_after_the_prompt(tmp_path, capsys):
    model, params, tokenizer = small_model("gpt2", max_length=120)
    export(Loaded(model, params, tokenizer), tmp_path / "model")
    data = tmp_path / "labelled.tsv"
    data.write_text("text\tlabel\n" + "A {pair} cat\t0\n" * 5 + "A heron\t1\n")
    options = {
        "template": "{text} is {label}.",
        "shots": 2,
        "names": ["0=river", "1=a wooden bridge"],
    }
    (answer,) = FewShot(tmp_path / "model", data, **options).predict("Her brother")
    shots = ["A {pair} cat is river.", "A heron is a wooden bridge."]

    def scores(shots):
        for word in (" river", " a wooden bridge"):
            before, ids = tokenizer.ids(["\n\n".join([*shots, "Her brother is"]), word])
            bound = model.bind(params)
            log_p = log_softmax(
                jax.jit(lambda x, b=bound: b.logits(b(x).states))(np.array([before + ids]))[0], -1
            )
            yield log_p[np.arange(len(ids)) + len(before) - 1, ids].sum()

    found = np.log(list(answer["scores"].values()))
    assert any(
        np.allclose(found, np.log(softmax(list(scores(order)))), atol=1e-3)
        for order in (shots, shots[::-1])
    )

    command = [
        "evaluate",
        "--model",
        str(tmp_path / "model"),
        "--task",
        "few-shot",
        "--data",
        str(data),
        "--examples",
        str(data),
    ]
    assert main([*command, "--shots", "1", "--by", "generation"]) == 0
    assert json.loads(capsys.readouterr().out)["examples"] == 6
    assert main([*command, "--shots", "6", "--template", "{text} " * 9 + "{label}"]) == 2
    assert "Use fewer --shots" in capsys.readouterr().err
