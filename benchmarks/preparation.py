"""Time and peak memory of `corpus prepare` on a corpus, and on a tenth of its files.

python benchmarks/preparation.py FOLDER TOKENIZER
"""

import contextlib
import json
import subprocess
import sys
import tempfile
import time

import psutil

from pretrain_jax.data.sources import find_files


def measure(paths, tokenizer):
    with tempfile.TemporaryDirectory() as folder:
        command = ["corpus", "prepare", "--tokenizer", tokenizer, "--to", folder, "--data", *paths]
        start, peak = time.perf_counter(), 0
        process = psutil.Popen(
            [sys.executable, "-m", "pretrain_jax", *command], stdout=subprocess.PIPE
        )
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.1)
        seconds, counts = time.perf_counter() - start, json.load(process.stdout)
    tokens = counts["train_tokens"] + counts["held_out_tokens"]
    print(f"{len(paths)} files, {tokens:,} tokens: {seconds:.1f} s, {peak / 2**20:.0f} MiB in all")


if __name__ == "__main__":
    paths = find_files(sys.argv[1])
    measure(paths[::10], sys.argv[2])
    measure(paths, sys.argv[2])
