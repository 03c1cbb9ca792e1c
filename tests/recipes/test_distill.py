import functools
import json
import shutil

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict

from pretrain_jax import checkpoints, distill, evaluate, export, load, pretrain, sharding
from pretrain_jax import config as configs
from pretrain_jax.cli.main import main
from pretrain_jax.errors import UserError
from pretrain_jax.hub.checkpoint import open_checkpoint
from pretrain_jax.recipes.distillation.corpus import MaskedLoss
from pretrain_jax.recipes.distillation.lessons import Lesson, Teaching, lessons
from pretrain_jax.recipes.distillation.settings import LOSSES, Distillation, for_command
from pretrain_jax.recipes.distillation.student import new_student, spread, with_student
from pretrain_jax.recipes.pretrain_setup import make_model
from pretrain_jax.tasks.running import Runner
from pretrain_jax.tasks.soft_labels import soft_term
from pretrain_jax.training.step import summarise
from tests.processes import Command
from tests.support import (
    assert_trees_close,
    finish,
    flags,
    logged,
    small_model,
    stories,
)

RUN = {"steps": 6, "batch_size": 8, "length": 32, "log_every": 1}
ON_CORPUS = RUN | {"eval_examples": 8, "keep_checkpoints": 3}
MOBILE = ON_CORPUS | {"model.width": 8, "model.embed_width": 4, "model.bottleneck": 4}
MOBILE |= {"model.mlps": 1, "distill.transfer": 0.7, "distill.start": "embeddings"}
SENTENCES = [story.partition(". ")[0] for story in stories(60)]
LABELS = [("yes" if "cat" in text or "heron" in text else "no") for text in SENTENCES]


@pytest.fixture(scope="module")
def teacher(tmp_path_factory):
    """The folder of a small model with large random weights."""

    @functools.cache
    def folder(family="bert", *heads, **fields):
        to = tmp_path_factory.mktemp("teacher")
        return export(small_model(family, *heads, **fields), to)["folder"]

    return folder


@pytest.fixture(scope="module")
def reviews(tmp_path_factory):
    path = tmp_path_factory.mktemp("reviews") / "train.tsv"
    rows = [f"{text}\t{label}" for text, label in zip(SENTENCES[:30], LABELS, strict=False)]
    path.write_text("\n".join(["text\tlabel", *rows]))
    path.with_name("more.txt").write_text("\n".join(SENTENCES[30:]))
    return path


@pytest.fixture(scope="module")
def progressive(teacher, corpus_file, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("progressive")
    return workdir, distill("mobilebert", teacher(), workdir, corpus_file, overrides=MOBILE)


def student_of(name, folder, overrides=None):
    big = open_checkpoint(folder)
    config = with_student(for_command(name, None), overrides or {}, big.model, None)
    model = make_model(config, big.model.config.vocab_size).with_heads("lm")
    return config, big, new_student(config, model, big)


@pytest.mark.parametrize(
    ("spec", "millions"),
    [
        ("distilbert:base", 66.4),
        ("tinybert:4", 14.5),
        ("mobilebert:base", 25.3),
        ("ib_bert:large", 293),
    ],
)
def test_the_papers_models_have_the_papers_sizes(spec, millions):
    model = make_model(configs.get_config(spec), 30_522)
    assert model.count_params() == pytest.approx(millions * 1e6, rel=0.03)


def test_distilbert_starts_as_layers_of_its_teacher(teacher):
    assert spread(6, 12) == [0, 2, 4, 7, 9, 11]
    _, big, small = student_of("distilbert:base", teacher(layers=6, width=4))
    ours, theirs = (model.read_params(None)["params"] for model in (small, big))
    assert small.model.family.name == "distilbert" and small.model.config.layers == 3
    assert_trees_close(ours["lm"], theirs["lm"])
    ours, theirs = ours["transformer"], theirs["transformer"]
    for n, source in enumerate([0, 2, 5]):
        assert_trees_close(ours[f"layer_{n}"], theirs[f"layer_{source}"])
    tables = theirs["embeddings"]
    wanted = tables["positions"] + tables["segments"][0]
    np.testing.assert_allclose(ours["embeddings"]["positions"], wanted)


def test_a_narrower_student_keeps_the_strongest_units_and_the_principal_components(teacher):
    _, big, small = student_of("distilbert", teacher(), {"model.mlp_ratio": 1})
    ours, theirs = (m.read_params(None)["params"]["transformer"] for m in (small, big))
    mlp = jax.device_get(theirs["layer_0"]["mlp"])
    kept = np.argsort(-np.linalg.norm(mlp["down"]["weight"], axis=0))[:16]
    up = {name: array[kept] for name, array in mlp["up"].items()}
    down = mlp["down"] | {"weight": mlp["down"]["weight"][:, kept]}
    assert_trees_close(ours["layer_0"]["mlp"], {"up": up, "down": down})

    _, _, small = student_of("tinybert", teacher(), {"model.width": 4, "model.layers": 1})
    table = np.array(small.read_params(None)["params"]["transformer"]["embeddings"]["tokens"])
    whole = np.array(theirs["embeddings"]["tokens"])
    ours, theirs = (np.linalg.svd(x - x.mean(0), compute_uv=False) for x in (table, whole))
    np.testing.assert_allclose(ours, theirs[:4], rtol=1e-4)


def test_the_three_schedules():
    def planned(schedule, **losses):
        plan = Distillation(dict(hard=1, soft=1) | losses, schedule=schedule, transfer=0.6)
        return [(until, list(layers), *rest) for until, layers, *rest in lessons(plan, 2, 10)]

    last = 10, [], True, False
    assert planned("auxiliary", states=1) == [(10, [0, 1], True, False)]
    assert planned("joint", states=1) == [(6, [0, 1], False, False), last]
    assert planned("progressive", states=1) == [(3, [0], False, True), (6, [1], False, True), last]
    assert planned("progressive") == [last]


def masked_loss(folder, overrides):
    """Every loss of a student, as a function of its padding, and of whether dropout is on."""
    every = {f"distill.losses.{name}": 1.0 for name in LOSSES}
    config, big, small = student_of("distilbert:base", folder, every | overrides)
    loss = MaskedLoss(Teaching(config, big, small.model), None)
    loss.model, params = small.model, small.read_params(None) | {"fixed": big.read_params(None)}
    lesson = Lesson(0, range(config.model.layers), True)

    def means(padding, keys=None):
        ids = np.pad(np.arange(10, 22).reshape(2, 6), [(0, 0), (0, padding)], constant_values=7)
        document = np.pad([[1, 1, 1, 2, 2, 2], [1, 1, 1, 1, 0, 0]], [(0, 0), (0, padding)])
        slots, counted = np.array([[1, 4], [2, 5]]), np.array([[1, 1], [1, 0]])
        batch = dict(ids=ids, document=document, slots=slots, targets=slots + 30)
        batch |= dict(is_target=counted, is_hidden=counted)
        return summarise(jax.jit(functools.partial(loss, lesson))(params, batch, keys))

    return means


def test_padding_changes_no_loss(teacher):
    means = masked_loss(teacher(), {})
    plain = means(0)
    assert len(plain) == len(LOSSES) + 4 and plain["soft_loss"] > 0.01
    assert means(5) == pytest.approx(plain, rel=1e-4, abs=1e-9)


def test_the_teacher_has_no_dropout(teacher):
    twin = {"model.layers": 1, "model.dropout": 0.0, "model.attention_dropout": 0.0}
    means = masked_loss(teacher(layers=1, dropout=0.5, attention_dropout=0.5), twin)
    losses = means(0, jax.random.split(jax.random.key(0)))
    assert max(abs(losses[f"{name}_loss"]) for name in LOSSES[1:]) < 1e-5


@pytest.mark.parametrize(
    ("task", "shape", "ours", "theirs"),
    [
        ("classify", (1, 2, 2), [[[0, 2], [2, 2]]], [[[0, 0], [0, 0]]]),  # the windows' mean
        ("tag", (1, 1, 2), [[[1, 2]]], [[[0, 0]]]),
        ("choose", (1, 2, 1), [[[1], [2]]], [[[0], [0]]]),
        ("qa", (1, 1, 2, 2), [[[[1, 1], [2, 2]]]], [[[[0, 0], [0, 0]]]]),
    ],
)
def test_a_tasks_soft_loss_is_over_its_own_softmax_whatever_the_padding(task, shape, ours, theirs):
    more = [(0, 1)] * (len(shape) - 1)
    ours, theirs = (
        np.pad(np.float32(x), [*more, (0, 0)], constant_values=v)
        for x, v in ((ours, 9), (theirs, -4))
    )
    present = np.pad(np.ones(shape[:-1], bool), more)
    term = jax.jit(soft_term, static_argnums=(0, 4))(task, ours, theirs, present, 2.0)
    # At a temperature of 2, even odds against logits half a nat apart.
    assert term.total / term.weight == pytest.approx(4 * np.log(np.cosh(0.25)), rel=1e-4)


@pytest.mark.slow
def test_frozen_layers_do_not_move_in_progressive_transfer(progressive, teacher):
    workdir, _ = progressive
    like = sharding.place(None, load(workdir).model.shapes())
    saved = [checkpoints.restore(workdir / "checkpoints", n, "params", like) for n in (2, 4, 6)]
    first = student_of("mobilebert", teacher(), MOBILE)[2].read_params(None)

    def moved(before, after):
        before, after = (flatten_dict(tree["params"]) for tree in (before, after))
        paths = [path for path in before if not np.array_equal(before[path], after[path])]
        return {path[path[0] == "transformer"] for path in paths}

    assert moved(first, saved[0]) == {"embeddings", "layer_0"}
    assert moved(*saved[:2]) == {"layer_1"}
    assert moved(*saved[1:]) == {"embeddings", "layer_0", "layer_1", "lm", "pair"}
    assert len(logged(workdir, "attention_loss")) == 4 and len(logged(workdir, "soft_loss")) == 2


@pytest.mark.slow
def test_a_student_is_an_ordinary_model(progressive, teacher, corpus_file, tmp_path):
    workdir, table = progressive
    assert table["student"]["parameters"] == load(workdir).model.count_params()
    assert table["teacher"]["parameters"] == load(teacher()).model.count_params()
    assert table["student"]["perplexity"] == pytest.approx(logged(workdir, "eval_perplexity")[-1])
    assert export(workdir, tmp_path / "out")["class"] == "MobileBertForPreTraining"
    assert_trees_close(load(tmp_path / "out").params, load(workdir).params)
    with pytest.raises(UserError, match="different run"):
        distill("mobilebert", teacher(layers=3), workdir, corpus_file, overrides=MOBILE)


@pytest.mark.slow
def test_a_run_resumes_between_stages_on_another_mesh(progressive, teacher, corpus_file, tmp_path):
    unbroken, _ = progressive
    copy = shutil.copytree(unbroken, tmp_path / "copy")
    for step in (4, 6):
        shutil.rmtree(copy / "checkpoints" / str(step))
    layout = {"mesh.fsdp": 2, "mesh.tensor": 2, "accumulate": 2}
    command = ["--config", "mobilebert", "--teacher", teacher(), "--data", corpus_file]
    command += ["--workdir", copy, *flags(MOBILE | layout)]
    assert "perplexity" in finish(Command("distill", *command, JAX_NUM_CPU_DEVICES=8))
    for metric in ("loss", "eval_loss", "gradient_norm"):
        np.testing.assert_allclose(logged(copy, metric), logged(unbroken, metric), rtol=1e-4)
    assert evaluate(copy)["loss"] == pytest.approx(evaluate(unbroken)["loss"], rel=1e-3)


@pytest.mark.slow
def test_tinyberts_two_stages(teacher, corpus_file, reviews, tmp_path):
    general, narrow = tmp_path / "general", {"model.width": 8, "model.layers": 1}
    distill("tinybert", teacher(), general, corpus_file, overrides=ON_CORPUS | narrow)
    for name in ("embedding", "states", "scores"):
        before, after = logged(general, f"eval_{name}_loss")
        assert after < before
    task = dict(task="classify", start=general, overrides=RUN)
    distill("tinybert", teacher("bert", "classifier"), tmp_path / "task", reviews, **task)
    assert load(tmp_path / "task").model.config.width == 8
    counts = [len(logged(tmp_path / "task", name)) for name in ("states_loss", "soft_loss")]
    assert counts == [2, 4]


@pytest.mark.slow
def test_without_a_loss_on_predictions_the_head_changes_nothing_below_it(teacher):
    config, big, small = student_of("tinybert", teacher(), {"model.width": 16, "model.layers": 1})
    loss, ones = MaskedLoss(Teaching(config, big, small.model), None), np.ones((1, 2), int)
    batch = dict.fromkeys("ids document slots targets is_target is_hidden".split(), ones)
    loss.model, fixed = small.model, {"fixed": big.read_params(None)}

    def head_loss(params):
        return loss(Lesson(0, (), True), params | fixed, batch, None)["mlm_loss"].total

    gradient = jax.jit(jax.grad(head_loss))(small.read_params(None))["params"]
    moves = {name: any(map(np.any, jax.tree.leaves(part))) for name, part in gradient.items()}
    assert moves == {"transformer": False, "lm": True}


def test_on_a_task_the_teacher_labels_the_rest_once(
    teacher, reviews, tmp_path, capsys, monkeypatch
):
    big, workdir = teacher("bert", "classifier"), tmp_path / "run"
    command = ["distill", "--config", "distilbert", "--teacher", big, "--task", "classify"]
    command += ["--data", reviews, "--dev", reviews, "--unlabelled", reviews.with_name("more.txt")]
    fields = RUN | {"steps": 30, "eval_every": 30, "optimizer.learning_rate": 3e-3}
    command = [*map(str, command), f"--workdir={workdir}", *flags(fields)]
    assert main(command) == 0
    out, err = capsys.readouterr()
    assert "60 examples" in err
    header, *rows, ratios = (line.split() for line in out.splitlines())
    assert header == ["parameters", "tokens/s", "accuracy"] and len(ratios) == 4
    for row, model in zip(rows, (big, workdir), strict=True):
        assert row[1] == f"{load(model).model.count_params():,}"
        assert float(row[3]) == pytest.approx(evaluate(model, reviews)["accuracy"], abs=1e-4)
    soft = logged(workdir, "soft_loss")
    assert np.mean(soft[-5:]) < np.mean(soft[:5]) / 2
    assert load(workdir).model.labels == ("no", "maybe", "yes")

    picked, sizes = Runner.picked, []
    monkeypatch.setattr(Runner, "picked", lambda *a: sizes.append(len(a[2])) or picked(*a))
    assert main(command) == 0 and sizes == [30]  # only the dev set, for the table


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "family", "head", "config"),
    [("qa", "distilbert", "span", "distilbert"), ("seq2seq", "t5", "lm", "distilbert")],
)
def test_other_tasks_and_families_of_teachers(task, family, head, config, teacher, tmp_path):
    def record(text):
        if task == "qa":
            return {"question": "Who?", "context": text, "answers": [text.split()[1]]}
        return {"source": text, "target": text.split()[1]}

    (data := tmp_path / "data.jsonl").write_text(
        "\n".join(json.dumps(record(t)) for t in SENTENCES[:8])
    )
    fields = RUN | {
        "steps": 2,
        "target_length": 4,
        "model.layers": 1,
        "distill.schedule": "auxiliary",
    }
    options = dict(task=task, unlabelled=data, dev=data, overrides=fields)
    table = distill(config, teacher(family, head), tmp_path / "run", data, **options)
    *_, (metric, score) = table["student"].items()
    assert evaluate(tmp_path / "run", data)[metric] == pytest.approx(score)
    assert load(tmp_path / "run").model.family.name == family


@pytest.mark.parametrize(
    ("config", "overrides", "message"),
    [
        ("tinybert:4", {"model.layers": 2}, "student has 12 heads and the teacher 2"),
        ("tinybert", {"distill.layer_map": "0"}, r"names 1 layer\(s\), but the student has 2"),
        ("tinybert", {"distill.layer_map": "0,2"}, "teacher's layers are 0 to 1"),
        ("tinybert", {"distill.layer_map": "a,b"}, "takes layers' numbers"),
        ("distilbert", {"distill.copied_layers": "-1"}, "teacher's layers are 0 to 1"),
        ("distilbert", {"model.layers": 3}, "3 layers to fill, and the teacher 2"),
        ("distilbert", {"model.width": 8}, "16 wide.*distill.start=embeddings"),
        ("distilbert", {"distill.temperature": 0}, "temperature must be positive"),
        ("distilbert", {"distill.losses.soft": -1}, "cannot be negative"),
        ("distilbert", {"distill.losses.sft": 1}, "Did you mean 'distill.losses.soft'"),
        ("distilbert", {"tokenizer.add": "heron"}, "its teacher's vocabulary"),
        ("distilbert", {"length": 64}, "more than the 40 tokens"),
        ("distilbert", {"augment.copies": 2}, "no field 'augment.copies'"),
        ("tinybert", {"distill.schedule": "joint"}, "hard or soft, but both are 0"),
        ("mobilebert", {"steps": 4, "model.embed_width": 4}, "leaves 1 of 4 steps for 2 stage"),
        ("bert", {}, "not a distillation config"),
    ],
)
def test_a_misfit_is_named_before_anything_is_written(
    config, overrides, message, teacher, tmp_path
):
    with pytest.raises(UserError, match=message):
        distill(config, teacher(), tmp_path / "run", "no such corpus", overrides=overrides)
    assert not (tmp_path / "run").exists()


def test_a_wrong_teacher_or_file_is_named(teacher, corpus_file, reviews, tmp_path):
    def refuses(
        message, big, data=corpus_file, workdir=tmp_path / "run", config="distilbert", **options
    ):
        with pytest.raises(UserError, match=message):
            distill(config, big, workdir, data, **options)

    tuned = teacher("bert", "classifier")
    refuses("another vocabulary", teacher("albert"), start=teacher())
    refuses("must be a masked LM", teacher("gpt2"))
    refuses("no masked-LM head.*--task", tuned)
    refuses("no head for classify", teacher(), reviews, task="classify")
    refuses("need a --task", teacher(), dev=reviews)
    refuses(
        "--from fixes config.model.layers",
        teacher(),
        start=teacher(),
        overrides={"model.layers": 1},
    )
    (odd := tmp_path / "odd.tsv").write_text("text\tlabel\nA cat.\tyes\nA dog.\tnever\n")
    refuses("line 3.*not trained on the label 'never'", tuned, odd, task="classify", dev=reviews)
    (pairs := tmp_path / "pairs.tsv").write_text("sentence1\tsentence2\nA cat.\tA dog.\n")
    refuses("both be one text", tuned, reviews, task="classify", unlabelled=pairs)
    with pytest.raises(UserError, match="is for `distill"):
        pretrain("distilbert", tmp_path / "run", corpus_file)
