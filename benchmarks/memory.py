"""A Transformer-XL's held-out loss and speed: with memory, without, and by a sliding window.

    python benchmarks/memory.py WORKDIR TEXT

The window is as long as a segment and the memory together, and moves by one token.
"""

import sys
import time

from pretrain_jax import perplexity, runtime
from pretrain_jax.data.sources import Source
from pretrain_jax.hub.checkpoint import load_checkpoint, open_checkpoint


def measure(name, memory, texts, **window):
    loaded = load_checkpoint(checkpoint.configured(memory=memory), None, "auto")
    perplexity(loaded, texts, **window)  # compiles
    start = time.perf_counter()
    found = perplexity(loaded, texts, **window)
    speed = found["tokens"] / (time.perf_counter() - start)
    print(f"{name}: loss {found['loss']:.3f}, {speed:,.0f} tokens/s", flush=True)


if __name__ == "__main__":
    runtime.start()
    checkpoint = open_checkpoint(sys.argv[1])
    length, longest = checkpoint.record["config"]["length"], checkpoint.model.config.max_length
    documents = (text[:3000] for text in Source.find(sys.argv[2]).documents() if len(text) >= 3000)
    texts = list(documents)[:64]
    measure("no memory", 0, texts, length=length, stride=length)
    for memory in (length, longest - length):
        measure(f"memory of {memory}", memory, texts, length=length)
    measure(f"window of {longest}, on two texts", 0, texts[:2], length=longest, stride=1)
