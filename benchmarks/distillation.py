"""What students keep of their teachers, and what the teacher adds to the labels.

    python benchmarks/distillation.py student SST2 RUNS   a student's dev accuracy
    python benchmarks/distillation.py speed SST2 RUNS     its speed and the teacher's in `predict`
    python benchmarks/distillation.py labels SST2 RUNS    2,000 labels, with and without a teacher
    python benchmarks/distillation.py recipes TEXT RUNS   each `tiny`, with and without a teacher

SST2 is GLUE's folder. Runs are kept under RUNS, and resume. Their own dev set is a slice of the
training file, so GLUE's is read only for the figures that are printed.
"""

import argparse
import json
import random
import statistics
import time
from pathlib import Path

import jax
import numpy as np
from scipy.special import rel_entr, softmax

from pretrain_jax import distill, evaluate, load, runtime, sharding
from pretrain_jax.data.columns import read_items
from pretrain_jax.data.corpus import Corpus
from pretrain_jax.data.items import Reading
from pretrain_jax.hub.checkpoint import open_checkpoint
from pretrain_jax.recipes.distillation.settings import LOSSES
from pretrain_jax.recipes.distillation.table import as_text
from pretrain_jax.tasks.registry import open_task
from pretrain_jax.tasks.running import Runner
from pretrain_jax.workdir import Workdir

TUNED = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
MASKED = "google/bert_uncased_L-2_H-128_A-2"
LABELS, SEEDS, MORE = 2000, 3, 8192
# Two layers of six would be just under three times as fast, so their MLPs lose a quarter.
STUDENT = {"model.mlp_ratio": 3.0, "epochs": 1.0, "batch_size": 64, "eval_every": 10**6}
STUDENT |= {"model.dropout": 0.0, "model.attention_dropout": 0.0}
ALONE = {f"distill.losses.{name}": float(name == "hard") for name in LOSSES}
SOFT = ALONE | {"distill.losses.soft": 1.0, "distill.temperature": 2.0}


def split(options):
    """The first examples in a fixed random order, and 300 long ones from the rest."""
    items = list(read_items(str(next(options.data.glob("train.tsv*"))), Reading()))
    random.Random(0).shuffle(items)
    used, long = items[: options.examples], [i for i in items[::-1] if len(i.text.split()) > 14]
    parts = {"all": used, "few": used[:LABELS], "rest": used[LABELS:], "slice": long[:300]}
    parts["more"] = items[options.examples : options.examples + MORE]
    for name, part in parts.items():
        lines = (json.dumps({"text": item.text, "label": item.label}) for item in part)
        (options.runs / f"{name}.jsonl").write_text("\n".join(lines))
    return {name: options.runs / f"{name}.jsonl" for name in parts}


def on_task(config, workdir, data, files, fields, **more):
    return distill(
        config, TUNED, workdir, data, task="classify", dev=files["slice"], overrides=fields, **more
    )


def accuracy(model, options):
    return evaluate(model, options.data / "dev.tsv")["accuracy"]


def student(options):
    """One pass over the first examples, and then one over some more at half the rate."""
    files, first, workdir = split(options), options.runs / "first", options.runs / "student"
    on_task("distilbert", first, files["all"], files, STUDENT)
    slower = STUDENT | {"optimizer.learning_rate": 5e-5}
    print(as_text(on_task("distilbert", workdir, files["more"], files, slower, start=first)))
    theirs, ours = accuracy(TUNED, options), accuracy(workdir, options)
    print(f"dev accuracy: teacher {theirs:.4f}, student {ours:.4f}, {ours / theirs:.1%} kept")


def speed(options):
    """From texts to answers, once all is loaded and compiled."""
    texts = [item.text for item in read_items(str(options.data / "dev.tsv"), Reading())]
    for model in (TUNED, options.runs / "student"):
        checkpoint, mesh = open_checkpoint(model), sharding.make_mesh()
        runner = Runner(open_task(checkpoint, None, {}, "auto"), mesh)
        params = checkpoint.read_params(mesh)
        items = [runner.task.from_text(text, "") for text in texts]
        list(runner.predict(params, items))
        began = time.perf_counter()
        list(runner.predict(params, items))
        print(f"{model}: {len(texts) / (time.perf_counter() - began):.0f} sentences/s")


def labels(options):
    """Each run keeps the best of five checkpoints on the slice."""
    files, steps = split(options), options.examples // 64
    runs = {
        "labels alone, 5 epochs": (ALONE | {"steps": 5 * LABELS // 64}, None),
        "distilled": (SOFT | {"steps": steps}, files["rest"]),
    }
    for name, (fields, unlabelled) in runs.items():
        scores = []
        for seed in range(SEEDS):
            workdir = options.runs / f"{name} {seed}"
            own = fields | {"seed": seed, "batch_size": 64, "eval_every": fields["steps"] // 5}
            on_task("tinybert", workdir, files["few"], files, own, unlabelled=unlabelled)
            scores.append(round(accuracy(workdir, options), 4))
        print(f"{name}: mean {statistics.mean(scores):.4f} of {scores}", flush=True)


def recipes(options):
    for name in ("distilbert", "tinybert", "mobilebert"):
        for how, fields in {"alone": ALONE, "taught": {}}.items():
            workdir = options.runs / f"{name} {how}"
            distill(name, MASKED, workdir, options.data, overrides=fields)
            found = ", ".join(f"{k} {v:.3f}" for k, v in distances(workdir).items())
            print(f"{name} {how}: {found}", flush=True)


def distances(workdir, rows=128, length=64):
    """From the teacher on held-out text, by measures that have no weights of their own."""
    (folder,) = Workdir(workdir).record()["paths"]["corpora"].values()
    text, tokenizer = Corpus(folder).held_out, load(MASKED).tokenizer
    start, end, mask = map(tokenizer.special_id, ("start", "end", "mask"))
    places = np.linspace(0, len(text) - length, rows).astype(int).tolist()
    ids = np.array([[start, *text.read(place, length - 2).ids, end] for place in places])
    masked = np.arange(4, length - 1, 7)
    targets, ids[:, masked] = ids[:, masked], mask

    def read(name):
        model, params, _ = load(name)

        def run(params):
            bound = model.bind(params)
            output = bound(ids, keep_attention=True)
            return bound.logits(output.states[:, masked]), output.attention[-1], output.states

        logits, attention, states = jax.device_get(jax.jit(run)(params))
        states = states.reshape(rows * length, -1)
        return softmax(logits, -1), attention, states - states.mean(0)

    (p, a, x), (q, b, y) = read(MASKED), read(workdir)
    norm = np.linalg.norm
    return {
        "KL of predictions": rel_entr(p, q + 1e-20).sum(-1).mean(),
        "KL of last attention": rel_entr(a, b + 1e-20).sum(-1).mean(),
        "CKA of last states": norm(x.T @ y) ** 2 / norm(x.T @ x) / norm(y.T @ y),
        "loss": -np.log(np.take_along_axis(q, targets[..., None], -1)).mean(),
    }


if __name__ == "__main__":
    works = {work.__name__: work for work in (student, speed, labels, recipes)}
    parser = argparse.ArgumentParser()
    parser.add_argument("work", choices=works)
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--examples", type=int, default=20_480, help="of SST-2's 67,349")
    options = parser.parse_args()
    options.runs.mkdir(parents=True, exist_ok=True)
    runtime.start()
    works[options.work](options)
