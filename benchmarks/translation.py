"""BLEU and speed of batched beam search with t5-small, beside transformers.

    python benchmarks/translation.py ENGLISH GERMAN

Both sides get batches of 32, sorted by length, and 4 beams. Times include loading and compiling.
"""

import sys
import time
from pathlib import Path

from pretraining import HAS_GPU, apart

from pretrain_jax.data.readers import read_lines
from pretrain_jax.metrics.generation import bleu

MODEL, BATCH, BEAMS, TOKENS = "google-t5/t5-small", 32, 4, 64


def ours(prompts):
    from pretrain_jax import generate, load

    loaded = load(MODEL, dtype="auto")
    return list(generate(loaded, prompts, batch_size=BATCH, beams=BEAMS, max_new_tokens=TOKENS))


def theirs(prompts):
    import torch
    import transformers

    device, dtype = ("cuda", torch.bfloat16) if HAS_GPU else ("cpu", torch.float32)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(MODEL, dtype=dtype).to(device)
    tokenizer, texts = transformers.AutoTokenizer.from_pretrained(MODEL), {}
    ordered = sorted(prompts, key=lambda text: len(tokenizer(text).input_ids))
    for start in range(0, len(ordered), BATCH):
        batch = ordered[start : start + BATCH]
        inputs = tokenizer(batch, padding=True, return_tensors="pt").to(device)
        ids = model.generate(**inputs, num_beams=BEAMS, max_new_tokens=TOKENS)
        texts |= zip(batch, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True)
    return [texts[prompt] for prompt in prompts]


if __name__ == "__main__":
    english, german = (list(read_lines(Path(name))) for name in sys.argv[1:])
    prompts = [f"translate English to German: {line}" for line in english]
    for name, side in (("pretrain_jax", ours), ("transformers", theirs)):
        start = time.perf_counter()
        texts = apart(side, prompts)
        seconds = time.perf_counter() - start
        print(
            f"{name}: BLEU {bleu(texts, [[line] for line in german]):.2f}, {seconds:.0f} s",
            flush=True,
        )
