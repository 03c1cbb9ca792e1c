"""Tokens a second of the real `pretrain` loop, input included, beside transformers.

    python benchmarks/pretraining.py --data CORPUS

A CPU trains a BERT of 4 layers of 256, and a GPU trains BERT-base. Both sides use the same shape,
vocabulary, batch, dropout, AdamW and clipping. transformers is fed from memory, in each precision
and then compiled in the better; every contender has a process of its own.
"""

import argparse
import multiprocessing
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor

HAS_GPU = shutil.which("nvidia-smi") is not None
LAYERS, WIDTH, HEADS, BATCH, LENGTH = (12, 768, 12, 64, 512) if HAS_GPU else (4, 256, 4, 32, 128)
INTERVAL = 20 if HAS_GPU else 3  # steps; the median of five intervals is reported


def ours(data, vocab_size):
    from pretrain_jax import load, pretrain
    from pretrain_jax.workdir import Workdir

    overrides = {"model.layers": LAYERS, "model.width": WIDTH, "model.heads": HEADS}
    overrides |= {"batch_size": BATCH, "length": LENGTH, "short_steps": 0, "eval_examples": 0}
    overrides |= {"steps": 6 * INTERVAL, "log_every": INTERVAL, "tokenizer.vocab_size": vocab_size}
    with tempfile.TemporaryDirectory() as folder:
        pretrain("bert:base", folder, data, overrides=overrides)
        lines = Workdir(folder).logged()[-5:]
        vocab_size = load(folder).model.config.vocab_size
    speed, wait = (
        statistics.median(x[k] for x in lines) for k in ("tokens_per_second", "input_wait")
    )
    return speed, wait, vocab_size


def theirs(vocab_size, bfloat16, compiled):
    import torch
    import transformers

    device = "cuda" if HAS_GPU else "cpu"
    config = transformers.BertConfig(
        vocab_size=vocab_size,
        num_hidden_layers=LAYERS,
        hidden_size=WIDTH,
        num_attention_heads=HEADS,
        intermediate_size=4 * WIDTH,
    )
    model = transformers.BertForPreTraining(config).to(device).train()
    forward = torch.compile(model) if compiled else model
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    ids = torch.randint(vocab_size, (BATCH, LENGTH), device=device)
    labels = torch.where(torch.rand(ids.shape, device=device) < 0.15, ids, -100)

    def speed(steps):
        start = time.perf_counter()
        for _ in range(steps):
            with torch.autocast(device, torch.bfloat16, enabled=bfloat16):
                loss = forward(ids, labels=labels, next_sentence_label=ids[:, 0] % 2).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            optimizer.zero_grad()
        loss.item()
        return steps * BATCH * LENGTH / (time.perf_counter() - start)

    speed(1)
    speeds, deadline = [], time.perf_counter() + 20  # a CPU that emulates bfloat16 is very slow
    while len(speeds) < 7 and time.perf_counter() < deadline:
        speeds.append(speed(INTERVAL if HAS_GPU else 1))
    return statistics.median(speeds)


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+")
    parser.add_argument("--vocab-size", type=int, default=30_522)
    parser.add_argument("--float32", action="store_true", help="for a CPU without bfloat16")
    options = parser.parse_args()
    speed, wait, vocab_size = apart(ours, options.data, options.vocab_size)
    print(f"pretrain_jax: {speed:,.0f} tokens/s, waiting for input {wait:.2%} of the time")

    def race(bfloat16, compiled=False):
        peer = apart(theirs, vocab_size, bfloat16, compiled)
        name = ("bfloat16" if bfloat16 else "float32") + ", compiled" * compiled
        print(
            f"transformers, {name}: {peer:,.0f} tokens/s; ours is {speed / peer:.2f}x", flush=True
        )
        return peer

    race(max([False] if options.float32 else [False, True], key=race), compiled=True)
