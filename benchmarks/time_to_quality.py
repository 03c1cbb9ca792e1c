"""How soon `modern_bert` reaches the final held-out loss of `bert`, at the best of three rates.

    python benchmarks/time_to_quality.py --data CORPUS [--plot FILE.png]

Both have the same width, depth, tokenizer, rows and held-out masks. A CPU trains `tiny`, and a GPU
6 layers of 512. Seconds are those of the training steps and of making first embeddings.
Compiling, evaluating and saving are left out, and the whole call's time is printed beside them.
"""

import argparse
import shutil
import tempfile
import time

import numpy as np

from pretrain_jax import pretrain
from pretrain_jax.config import get_config
from pretrain_jax.data.corpus import Corpus
from pretrain_jax.recipes import head_start
from pretrain_jax.workdir import Workdir

HAS_GPU = shutil.which("nvidia-smi") is not None
SHARED = {"inputs": "doc_sentences", "tokenizer.kind": "wordpiece", "tokenizer.lowercase": True}
SHARED |= {"eval_at_start": False, "checkpoint_every": 10**9, "eval_examples": 1024}
if HAS_GPU:
    SHARED |= {"model.layers": 6, "model.width": 512, "model.heads": 8, "length": 128}
    SHARED |= {"batch_size": 256, "tokenizer.vocab_size": 30_522}


def curve(config, data, **fields):
    """Seconds and held-out losses."""
    config = get_config(config, SHARED | fields)
    config.log_every = config.eval_every = config.steps // 10
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        pretrain(config, folder, data)
        print(f"The whole call took {time.perf_counter() - start:.0f} s.", flush=True)
        lines, start = Workdir(folder).logged(), time.perf_counter()
        if config.head_start:
            (corpus,) = map(Corpus, Workdir(folder).record()["paths"]["corpora"].values())
            pairs = head_start.count_pairs({"": (corpus.train, 1)}, corpus.tokenizer.vocab_size)
            head_start.embeddings(pairs, config.model.width)
        setup = time.perf_counter() - start
    tokens = config.log_every * config.batch_size * config.length
    seconds = np.cumsum(
        [tokens / x["tokens_per_second"] for x in lines if "tokens_per_second" in x]
    )
    return setup + seconds, np.array([x["eval_mlm_loss"] for x in lines if "eval_mlm_loss" in x])


def plot(curves, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(6, 3.6), layout="constrained")
    for name, (seconds, losses) in curves.items():
        axes.plot(seconds, losses, ".-", label=name, linewidth=2.5 if "modern" in name else 1)
    axes.set(xlabel="seconds of training", ylabel="held-out loss at 15% masking", xlim=0)
    axes.legend(frameon=False)
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+")
    parser.add_argument("--rates", type=float, nargs=3, default=[1e-3, 1.5e-3, 2.5e-3])
    parser.add_argument("--plot")
    options = parser.parse_args()
    steps = {"steps": 8000} if HAS_GPU else {}
    curves = {
        f"bert, rate {rate:g}": curve(
            "bert", options.data, **steps, **{"optimizer.learning_rate": rate}
        )
        for rate in options.rates
    }
    seconds, losses = min(curves.values(), key=lambda curve: curve[1][-1])
    modern = ("modern_bert:small", {"steps": 2000}) if HAS_GPU else ("modern_bert", {})
    curves["modern_bert"] = ours = curve(modern[0], options.data, **modern[1])
    for name, (times, values) in curves.items():
        print(f"{name}: {values[-1]:.3f} after {times[-1]:.0f} s")
    if (reached := ours[0][ours[1] <= losses[-1]]).size:
        print(f"It passes bert by {reached[0]:.0f} s: {seconds[-1] / reached[0]:.2f}x sooner")
    if options.plot:
        plot(curves, options.plot)
