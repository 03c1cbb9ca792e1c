"""Fine-tunes on English XNLI alone, and scores the Chinese and German files.

    python benchmarks/zero_shot.py XNLI_FOLDER [MODEL]

The three files are translations of each other, line by line. Every fourth premise is held out with
all its hypotheses, so no test item was trained on in any language.
"""

import sys
import tempfile
from pathlib import Path

from pretrain_jax import evaluate, finetune

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

if __name__ == "__main__":
    source, model = [*sys.argv[1:], MODEL][:2]
    lines = {
        x: Path(source, f"dev-{x}.tsv").read_text("utf-8").splitlines() for x in ("en", "zh", "de")
    }
    premises = [line.split("\t")[0] for line in lines["en"]]
    held_out = set(list(dict.fromkeys(premises))[::4])
    with tempfile.TemporaryDirectory() as folder:

        def part(language, is_test):
            path = Path(folder, f"{language}-{is_test}.tsv")
            rows = zip(lines[language], premises, strict=True)
            kept = [line for line, premise in rows if (premise in held_out) == is_test]
            path.write_text("\n".join(["premise\thypothesis\tlabel", *kept]), "utf-8")
            return path

        run, fields = Path(folder, "run"), {"epochs": 1, "least_steps": 1, "batch_size": 16}
        finetune("classify", model, part("en", False), run, overrides=fields)
        for language in lines:
            scores = evaluate(run, part(language, True))
            print(
                f"{language}: accuracy {scores['accuracy']:.3f} on {scores['examples']}", flush=True
            )
