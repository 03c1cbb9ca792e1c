"""`study_heads` on a treebank, beside a plain script on transformers that finds the same figures.

    python benchmarks/heads.py TREEBANK.conllu

The script gets batches of 32 sentences sorted by length, and works on all heads at once. Start-up
is the import and the loading. The study is run once, so our time includes tracing, and compiling
or reading the compile cache.
"""

import argparse
import time
import unicodedata
from collections import Counter, defaultdict
from pathlib import Path

import numpy as np
from pretraining import HAS_GPU, apart


def ours(name, path):
    from pretrain_jax import load, runtime
    from pretrain_jax.analysis.heads import study_heads

    runtime.start()
    loaded = load(name, dtype="auto")

    def run():
        study = study_heads(loaded, path)
        habits = ["entropy", "previous", "self", "next", "first", "separator", "punctuation"]
        relations = {name: row["accuracies"] for name, row in study["relations"].items()}
        return np.stack([study[name] for name in habits], -1), relations

    return run


def theirs(name, path):
    import torch
    import transformers

    device, dtype = ("cuda", torch.bfloat16) if HAS_GPU else ("cpu", torch.float32)
    model = transformers.AutoModel.from_pretrained(name, dtype=dtype, attn_implementation="eager")
    model, tokenizer = model.to(device).eval(), transformers.AutoTokenizer.from_pretrained(name)

    def is_punctuation(piece):
        return all(unicodedata.category(letter)[0] == "P" for letter in piece.removeprefix("##"))

    @torch.inference_mode()
    def run():
        blocks = [block.splitlines() for block in path.read_text("utf-8").strip().split("\n\n")]
        rows = [[line.split("\t") for line in block] for block in blocks]
        trees = [[row for row in tree if row[0].isdigit()] for tree in rows]
        trees.sort(key=lambda tree: len(tokenizer.tokenize(" ".join(row[1] for row in tree))))
        totals, tokens, hits, counts = 0, 0, defaultdict(int), Counter()
        for part in (trees[start : start + 32] for start in range(0, len(trees), 32)):
            words = [[row[1] for row in tree] for tree in part]
            batch = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
            maps = torch.stack(model(**batch.to(device), output_attentions=True).attentions, 1)
            for number, tree in enumerate(part):
                n = int(batch.attention_mask[number].sum())
                own = maps[number, ..., :n, :n].float().cpu()
                marks = torch.tensor(list(map(is_punctuation, batch.tokens(number)[:n])))
                sums = [torch.special.entr(own).sum((2, 3))]
                sums += [own.diagonal(offset, 2, 3).sum(2) for offset in (-1, 0, 1)]
                sums += [own.sum(2)[..., 0], own.sum(2)[..., -1], own.sum(2) @ marks.float()]
                totals, tokens = totals + torch.stack(sums, -1).double(), tokens + n
                owners = batch.word_ids(number)[:n]
                pieces = torch.tensor([[float(o == w) for o in owners] for w in range(len(tree))])
                by_word = pieces / pieces.sum(1, keepdim=True) @ own @ pieces.T
                by_word.diagonal(0, 2, 3).zero_()
                guesses = 1 + torch.stack([by_word.argmax(3), by_word.argmax(2)], -1).numpy()
                for word, row in enumerate(tree):
                    for relation in ["all", row[7]] * (row[6] != "0"):
                        hits[relation] += guesses[:, :, word] == int(row[6])
                        counts[relation] += 1
        return (totals / tokens).numpy(), {name: hits[name] / counts[name] for name in hits}

    return run


def timed(side, name, path):
    start = time.perf_counter()
    run = side(name, path)
    loaded, result = time.perf_counter(), run()
    return loaded - start, time.perf_counter() - loaded, *result


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("treebank", type=Path, help="not compressed, and without coreference")
    parser.add_argument("--model", default="google-bert/bert-base-uncased", help="a BERT")
    options = parser.parse_args()
    a, b = (apart(timed, side, options.model, options.treebank) for side in (ours, theirs))
    print(f"{a[1]:.1f} against {b[1]:.1f} s, {b[1] / a[1]:.2f}x")
    print(f"start-up {a[0]:.1f} against {b[0]:.1f} s")
    gap = max(np.abs(np.subtract(a[3][name], b[3][name])).max() for name in b[3])
    print(f"largest gaps: habits {np.abs(a[2] - b[2]).max():.0e}, accuracies {gap:.0e}")
