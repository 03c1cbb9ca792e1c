"""What ELMo, CoVe and word vectors give a small model, and an LSTM's speed beside torch's.

    python benchmarks/before_bert.py tag TRAIN DEV TEST --elmo WORKDIR
    python benchmarks/before_bert.py classify TRAIN TEST --vectors FILE [--cove WORKDIR]
    python benchmarks/before_bert.py speed

`tag` trains a BiLSTM on 1,000 sentences of a CoNLL-U file, and `classify` a CNN on 2,000 rows of a
table; without a dev file, 1,000 other rows serve. Dev data picks each run's checkpoint. Every
variant has the default training settings, the same examples and the same seeds.
"""

import argparse
import json
import random
import statistics
import tempfile
import time
from pathlib import Path

from pretrain_jax import evaluate, finetune, pretrain
from pretrain_jax.data.items import Reading
from pretrain_jax.tasks.registry import TASKS, read_items
from pretrain_jax.workdir import Workdir

ROWS, LENGTH, WIDTH, LAYERS, WORDS = 32, 64, 256, 2, 4096


def sample(task, source, path, start, count):
    items = list(read_items(TASKS[task], source, Reading()))
    random.Random(0).shuffle(items)
    records = (
        {"tokens": i.words, "tags": i.label} if i.words else {"text": i.text, "label": i.label}
        for i in items[start : start + count]
    )
    path.write_text("\n".join(map(json.dumps, records)), "utf-8")
    return path


def untrained(elmo, folder):
    """An ELMo of the same shape, before its first step."""
    (folder / "text.txt").write_text("Its weights do not depend on this text. " * 99)
    shape = Workdir(elmo).record()["config"]["model"]
    fields = {f"model.{name}": value for name, value in shape.items()}
    fields |= {"steps": 1, "optimizer.learning_rate": 0.0, "eval_examples": 0}
    pretrain("elmo", folder / "untrained", folder / "text.txt", overrides=fields)
    return str(folder / "untrained")


def compare(options, folder):
    tags, variants = options.what == "tag", {"alone": {}}
    train, *dev, test = options.files
    if options.elmo:
        variants["random ELMo"] = {"elmo.file": untrained(options.elmo, folder)}
        variants["ELMo"] = {"elmo.file": options.elmo}
    if options.vectors:
        for name, tuned in (("frozen vectors", False), ("tuned vectors", True)):
            variants[name] = {"vectors.file": options.vectors, "vectors.tuned": tuned}
    if options.cove:
        variants["CoVe"] = {"cove.file": options.cove}
    size = 1000 if tags else 2000
    dev = sample(options.what, (dev or [train])[0], folder / "dev.jsonl", 0 if dev else size, 1000)
    train = sample(options.what, train, folder / "train.jsonl", 0, size)
    for name in options.only or variants:
        scores = []
        for seed in range(options.seeds):
            run, fields = (
                folder / f"{name} {seed}",
                variants[name] | {"seed": seed, "eval_every": 160},
            )
            model = options.model or ("new:bilstm" if tags else "new:cnn")
            best = finetune(options.what, model, train, run, dev, overrides=fields)
            scores.append((best["accuracy"], evaluate(run, test)["accuracy"]))
        on_dev, on_test = map(statistics.fmean, zip(*scores, strict=True))
        each = ", ".join(f"{score:.3f}" for _, score in scores)
        print(f"{name:15} dev {on_dev:.3f}  test {on_test:.3f} ({each})", flush=True)


def our_step(ids):
    import jax
    import numpy as np
    import optax

    from pretrain_jax import config as configs
    from pretrain_jax.recipes.gpt import gpt
    from pretrain_jax.recipes.pretrain_setup import make_model
    from pretrain_jax.text.training import train_tokenizer
    from pretrain_jax.training.step import State, train_step

    shape = {"model.layers": LAYERS, "model.width": WIDTH, "model.embed_width": WIDTH}
    config = configs.get_config("lstm", shape)
    recipe = gpt(config, make_model(config, WORDS), train_tokenizer(["a"], "split_words", 32))
    optimizer = optax.chain(optax.clip_by_global_norm(1.0), optax.adam(1e-3))
    params = jax.jit(recipe.model.init_params)(jax.random.key(0))
    state = State(params, jax.jit(optimizer.init)(params))
    batch = {"ids": ids[:, :-1], "targets": ids[:, 1:], "document": np.ones_like(ids[:, 1:])}
    fixed = dict(objective=recipe.objective, optimizer=optimizer, accumulate=1)
    update = jax.jit(lambda state, batch: train_step(state, batch, 0, 0, **fixed), donate_argnums=0)

    def step():
        nonlocal state
        state, _ = jax.block_until_ready(update(state, batch))

    return step


def torch_step(ids):
    import torch
    from torch import nn

    ids, lstm = torch.tensor(ids), nn.LSTM(WIDTH, WIDTH, LAYERS, batch_first=True)
    table, _, output = model = nn.ModuleList(
        [nn.Embedding(WORDS, WIDTH), lstm, nn.Linear(WIDTH, WORDS)]
    )
    optimizer = torch.optim.Adam(model.parameters(), fused=True)

    def step():
        logits = output(lstm(table(ids[:, :-1]))[0])
        optimizer.zero_grad()
        nn.functional.cross_entropy(logits.flatten(0, 1), ids[:, 1:].flatten()).backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()

    return step


def speed():
    import numpy as np

    ids = np.random.default_rng(0).integers(WORDS, size=(ROWS, LENGTH + 1))
    steps = {"ours": our_step(ids), "torch": torch_step(ids)}
    seconds = {name: [] for name in steps}
    for name, step in [*steps.items()] * 3:
        step()
        for _ in range(6):
            start = time.perf_counter()
            step()
            seconds[name].append(time.perf_counter() - start)
    for name, times in seconds.items():
        print(f"{name:6} {ROWS * LENGTH / statistics.median(times):,.0f} tokens/s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("what", choices=["tag", "classify", "speed"])
    parser.add_argument("files", nargs="*")
    for option in ("--elmo", "--cove", "--vectors", "--model"):
        parser.add_argument(option)
    parser.add_argument("--only", nargs="+", metavar="VARIANT")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        speed() if options.what == "speed" else compare(options, Path(folder))
