"""`embed` and `generate` beside transformers, with start-up reported apart.

    python benchmarks/inference.py embed SENTENCES.txt
    python benchmarks/inference.py generate

Start-up is the import, the loading, and whatever the first pass takes over the second. For `embed`,
transformers gets batches of 32 sorted by length, as sentence-transformers makes them. Both sides
use float32 on a CPU and bfloat16 on a GPU.
"""

import argparse
import functools
import itertools
import time
from pathlib import Path

import numpy as np
from pretraining import HAS_GPU, apart

PROMPT, NEW_TOKENS = "The history of the city begins in the year of the great flood, when", 64


def ours(task, name, texts):
    import pretrain_jax
    from pretrain_jax import runtime

    runtime.start()
    loaded = pretrain_jax.load(name, dtype="auto")
    if task == "embed":
        return lambda: np.stack(list(pretrain_jax.embed(loaded, texts)))
    return lambda: list(pretrain_jax.generate(loaded, texts, max_new_tokens=NEW_TOKENS))


def theirs(task, name, texts):
    import torch
    import transformers

    device, dtype = ("cuda", torch.bfloat16) if HAS_GPU else ("cpu", torch.float32)
    kind = transformers.AutoModel if task == "embed" else transformers.AutoModelForCausalLM
    model = kind.from_pretrained(name, dtype=dtype).to(device).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)

    @torch.inference_mode()
    def embed():
        ids = tokenizer(texts, truncation=True).input_ids
        order, parts = np.argsort([-len(row) for row in ids]), []
        for start in range(0, len(order), 32):
            rows = {"input_ids": [ids[n] for n in order[start : start + 32]]}
            batch = tokenizer.pad(rows, return_tensors="pt").to(device)
            mask = batch.attention_mask[..., None]
            parts.append((model(**batch).last_hidden_state * mask).sum(1) / mask.sum(1))
        return torch.cat(parts).float().cpu().numpy()[np.argsort(order)]

    @torch.inference_mode()
    def generate():
        batch = tokenizer(texts, return_tensors="pt").to(device)
        rows = model.generate(**batch, max_new_tokens=NEW_TOKENS, pad_token_id=0)
        assert rows.shape[1] == batch.input_ids.shape[1] + NEW_TOKENS
        return tokenizer.batch_decode(rows[:, -NEW_TOKENS:])

    return embed if task == "embed" else generate


def timed(build, passes):
    marks = [time.perf_counter()]
    run = build()
    for _ in range(passes):
        marks.append(time.perf_counter())
        result = run()
    loading, first, *later = (b - a for a, b in itertools.pairwise([*marks, time.perf_counter()]))
    seconds = float(np.median(later))
    return loading + max(0, first - seconds), seconds, result


def compare(label, work, task, name, texts, passes):
    a, b = (
        apart(timed, functools.partial(side, task, name, texts), passes) for side in (ours, theirs)
    )
    same = (
        f"gap {np.abs(a[2] - b[2]).max():.0e}" if task == "embed" else f"same text: {a[2] == b[2]}"
    )
    print(
        f"{label}: {work / a[1]:,.1f} against {work / b[1]:,.1f} a second, {b[1] / a[1]:.2f}x; "
        f"start-up {a[0]:.1f} against {b[0]:.1f} s; {same}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["embed", "generate"])
    parser.add_argument("sentences", nargs="?", type=Path, help="one a line; 10,000 are used")
    parser.add_argument("--model")
    options = parser.parse_args()
    if options.task == "embed":
        name = options.model or "sentence-transformers/all-MiniLM-L6-v2"
        texts = options.sentences.read_text("utf-8").splitlines()[:10_000]
        compare(f"{len(texts):,} sentences", len(texts), "embed", name, texts, passes=2)
    else:
        for batch in (1, 32):
            name, work = options.model or "openai-community/gpt2", batch * NEW_TOKENS
            compare(f"tokens at batch {batch}", work, "generate", name, [PROMPT] * batch, passes=4)
