"""`evaluate` of a published model, beside transformers under the standard scorer.

    python benchmarks/published_heads.py qa distilbert/distilbert-base-cased-distilled-squad SQUAD
    python benchmarks/published_heads.py tag dslim/bert-base-NER CONLL   # needs seqeval

`qa` takes 1,000 questions, evenly spaced through the file.
"""

import json
import sys
import tempfile
from pathlib import Path

import torch
import transformers

from pretrain_jax import evaluate
from pretrain_jax.data.items import Reading
from pretrain_jax.data.questions import read_questions
from pretrain_jax.data.sentences import read_tagged


def qa(name, data):
    from torchmetrics.functional.text import squad

    items = list(read_questions(data, Reading()))
    items = items[:: max(1, len(items) // 1000)][:1000]
    with tempfile.TemporaryDirectory() as folder:
        records = [{"question": i.text, "context": i.pair, "answers": i.label.texts} for i in items]
        (path := Path(folder, "questions.json")).write_text(json.dumps(records))
        ours = evaluate(name, path)

    model, answers = transformers.AutoModelForQuestionAnswering.from_pretrained(name), []
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    for item in items:
        windows = tokenizer(
            item.text,
            item.pair,
            truncation="only_second",
            max_length=384,
            stride=128,
            return_overflowing_tokens=True,
            return_offsets_mapping=True,
        )
        spans = []
        for n, (ids, offsets) in enumerate(
            zip(windows.input_ids, windows.offset_mapping, strict=True)
        ):
            output = model(torch.tensor([ids]))
            inside = torch.tensor([part == 1 for part in windows.sequence_ids(n)])
            allowed = (inside[:, None] & inside).triu().tril(29)
            sums = (output.start_logits.T + output.end_logits).masked_fill(~allowed, -1e9)
            first, last = divmod(int(sums.argmax()), len(ids))
            spans.append((float(sums.max()), item.pair[offsets[first][0] : offsets[last][1]]))
        answers.append({"id": item.where, "prediction_text": max(spans)[1]})
    gold = [{"id": item.where, "answers": {"text": item.label.texts}} for item in items]
    return ours, {metric: value.item() / 100 for metric, value in squad(answers, gold).items()}


def tag(name, data):
    from seqeval.metrics import f1_score

    model, found = transformers.AutoModelForTokenClassification.from_pretrained(name), []
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    items = sorted(read_tagged(data, Reading()), key=lambda item: len(item.words))
    for start in range(0, len(items), 16):
        words = [item.words for item in items[start : start + 16]]
        batch = tokenizer(words, is_split_into_words=True, padding=True, return_tensors="pt")
        for n, row in enumerate(model(**batch).logits.argmax(-1).tolist()):
            firsts = map(batch.word_ids(n).index, range(len(words[n])))
            found.append([model.config.id2label[row[slot]] for slot in firsts])
    return evaluate(name, data), {"f1": f1_score([item.label for item in items], found)}


if __name__ == "__main__":
    with torch.inference_mode():
        ours, theirs = {"qa": qa, "tag": tag}[sys.argv[1]](*sys.argv[2:])
    for metric, value in theirs.items():
        print(f"{metric}: {ours[metric]:.4f}, and with transformers {value:.4f}")
