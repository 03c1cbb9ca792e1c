"""A whole fine-tune beside transformers: its dev scores, and its time from import to those scores.

    python benchmarks/finetuning.py classify|regress|tag TRAIN DEV [--epochs N] [--model MODEL]

Both sides use the same rates, schedule and batch size. transformers pads each batch to its longest
example. Our side starts with an empty compile cache, and saves its checkpoints.
"""

import argparse
import math
import os
import tempfile
import time

from pretraining import HAS_GPU, apart

from pretrain_jax.data import columns, sentences
from pretrain_jax.data.items import Reading
from pretrain_jax.metrics import labels, structures

BATCH, HEAD_RATE = 32, 10


def ours(options):
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as workdir:
        os.environ["PRETRAIN_JAX_CACHE"] = cache
        from pretrain_jax import finetune

        fields = {
            "epochs": options.epochs,
            "optimizer.learning_rate": options.rate,
            "least_steps": 1,
        }
        return finetune(
            options.task, options.model, options.train, workdir, options.dev, overrides=fields
        )


def theirs(options):
    import torch
    import transformers

    torch.manual_seed(0)
    tags = options.task == "tag"
    numbers = options.task == "regress"
    device = "cuda" if HAS_GPU else "cpu"
    read = sentences.read_tagged if tags else columns.read_items
    train, dev = (list(read(name, Reading())) for name in (options.train, options.dev))
    names = sorted({label for item in train for label in (item.label if tags else [item.label])})
    kind = "TokenClassification" if tags else "SequenceClassification"
    model = getattr(transformers, f"AutoModelFor{kind}").from_pretrained(
        options.model, num_labels=1 if numbers else len(names)
    )
    model, tokenizer = model.to(device), transformers.AutoTokenizer.from_pretrained(options.model)

    def collate(items):
        texts = [
            item.words if tags else (item.text, item.pair) if item.pair else item.text
            for item in items
        ]
        batch = tokenizer(
            texts, is_split_into_words=tags, padding=True, truncation=True, return_tensors="pt"
        )
        if not tags:
            wanted = [float(item.label) if numbers else names.index(item.label) for item in items]
        else:
            wanted = [
                [
                    -100 if word in (None, before) else names.index(item.label[word])
                    for word, before in zip(
                        batch.word_ids(n), [None, *batch.word_ids(n)], strict=False
                    )
                ]
                for n, item in enumerate(items)
            ]
        return {**batch.to(device), "labels": torch.tensor(wanted, device=device)}

    groups = [
        {
            "params": [p],
            "lr": options.rate * (HEAD_RATE if "classifier" in name else 1),
            "weight_decay": 0.01 * (p.ndim > 1),
        }
        for name, p in model.named_parameters()
    ]
    optimizer = torch.optim.AdamW(groups, fused=True)
    steps = options.epochs * math.ceil(len(train) / BATCH)
    schedule = transformers.get_linear_schedule_with_warmup(optimizer, round(0.1 * steps), steps)
    half = torch.autocast(device, torch.bfloat16, enabled=HAS_GPU)
    for _ in range(options.epochs):
        model.train()
        for batch in torch.utils.data.DataLoader(train, BATCH, shuffle=True, collate_fn=collate):
            with half:
                loss = model(**batch).loss
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step(), schedule.step(), optimizer.zero_grad()
        gold, found = [], []
        for batch in torch.utils.data.DataLoader(dev, BATCH, collate_fn=collate):
            with half, torch.inference_mode():
                logits = model.eval()(**batch).logits
            gold += batch["labels"].tolist()
            found += (logits[:, 0] if numbers else logits.argmax(-1)).tolist()

    if not tags:
        return (
            labels.regression(gold, found) if numbers else labels.classification(gold, found, names)
        )
    spans = (
        [
            structures.spans([names[n] for n, g in zip(row, wanted, strict=True) if g >= 0])
            for row, wanted in zip(rows, gold, strict=True)
        ]
        for rows in (gold, found)
    )
    return structures.f_score(*spans)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("task", choices=["classify", "regress", "tag"])
    parser.add_argument("train")
    parser.add_argument("dev")
    parser.add_argument("--model", default="sentence-transformers/all-MiniLM-L6-v2")
    parser.add_argument("--epochs", type=int, default=1)
    parser.add_argument("--rate", type=float, default=1e-4)
    options = parser.parse_args()
    for name, side in (("pretrain_jax", ours), ("transformers", theirs)):
        start = time.perf_counter()
        scores = apart(side, options)
        shown = ", ".join(f"{k} {v:.3f}" for k, v in scores.items() if isinstance(v, float))
        print(f"{name}: {time.perf_counter() - start:.0f} s; {shown}", flush=True)
