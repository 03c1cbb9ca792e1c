"""UniLM's fine-tuning of a small BERT on SciTLDR, beside each abstract's first sentence.

    python benchmarks/summaries.py TRAIN.jsonl DEV.jsonl [MODEL]

Both are scored on the first 200 dev abstracts, by ROUGE-L against the best of their references.
"""

import itertools
import json
import sys
import tempfile
from pathlib import Path

from pretrain_jax import finetune
from pretrain_jax.data.readers import read_lines
from pretrain_jax.metrics.generation import rouge

MODEL = "distilbert/distilbert-base-uncased"
FIELDS = {"epochs": 1, "batch_size": 8, "length": 96, "target_length": 32, "eval_every": 10**6}
FIELDS |= {"optimizer.learning_rate": 2e-4, "decoding.no_repeat_ngram": 2}

if __name__ == "__main__":
    train, dev, model = [*sys.argv[1:], MODEL][:3]
    lines = list(itertools.islice(read_lines(Path(dev)), 200))
    records = list(map(json.loads, lines))
    first = rouge([r["source"][0] for r in records], [r["target"] for r in records])
    print(f"first sentence: {first['rougeL']:.3f}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "dev.jsonl").write_text("\n".join(lines), "utf-8")
        scores = finetune(
            "seq2seq", model, train, f"{folder}/run", f"{folder}/dev.jsonl", overrides=FIELDS
        )
    print(f"UniLM: {scores['rougeL']:.3f}")
