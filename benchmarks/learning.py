"""Whether a run has learned from context, and not only how common each token is.

    python benchmarks/learning.py WORKDIR...

Prints three held-out losses on hidden tokens (for a masked LM, the mask tokens alone): the
model's, that of token frequencies, and the model's when the text's order is shuffled. Then the
accuracy on pairs or the AUC of ELECTRA's discriminator, where there is one.
"""

import sys

import jax
import numpy as np
from ml_collections import ConfigDict
from sklearn.metrics import roc_auc_score

from pretrain_jax import load, runtime, sharding
from pretrain_jax.data.corpus import Corpus
from pretrain_jax.data.parts import Mixture
from pretrain_jax.recipes import electra, feeding
from pretrain_jax.recipes.pretrain_data import streams
from pretrain_jax.recipes.recipe import find_recipe
from pretrain_jax.workdir import Workdir

TOKENS, BATCH = 1 << 16, 16


def measure(folder):
    record, mesh = Workdir(folder).record(), sharding.make_mesh()
    config = ConfigDict(record["config"])
    corpora = {name: Corpus(path) for name, path in record["paths"]["corpora"].items()}
    text, held_out = (streams(corpora, Mixture(**config.mixture), h) for h in (False, True))
    model, params, tokenizer = load(folder, mesh=mesh)
    recipe = find_recipe(config.recipe)(config, model, tokenizer)
    length = recipe.stages[-1][1]
    rows, jumbled = (feeding.rows_of(recipe, held_out, length, BATCH) for _ in range(2))
    examples = min(TOKENS // length, 2 * rows.per_epoch) // BATCH * BATCH

    def shuffled(draw):
        ids = draw.passage.ids.tolist()
        draw.rng.shuffle(ids)
        return recipe.sampler(draw._replace(passage=draw.passage._replace(ids=np.int32(ids))))

    for part in jumbled.parts:
        part.sampler = shuffled
    scores, worse = (
        feeding.evaluator(recipe, r, mesh, BATCH, examples)(params) for r in (rows, jumbled)
    )
    corrupt = jax.jit(recipe.objective.corrupt_held_out or recipe.objective.corrupt)
    batch = jax.device_get(corrupt(rows.batch(range(examples))))
    scored = next(batch[name] for name in ("is_hidden", "is_target", "document") if name in batch)

    frequencies = 0
    for name, (stream, share) in text.items():
        counts = 1 + np.bincount(stream.read(0, len(stream)).ids, minlength=tokenizer.vocab_size)
        counts[tokenizer.special_id("end")] += corpora[name].manifest["documents"]
        frequencies += share * counts / counts.sum()
    term = "hidden_loss" if "hidden_loss" in scores else recipe.main_term
    unigram = -np.log(frequencies[batch["targets"][scored > 0]]).mean()
    found = {"model": scores[term], "unigram": unigram, "shuffled": worse[term]}
    found |= {name: value for name, value in scores.items() if name.endswith("accuracy")}
    if "detector" in model.heads:
        _, logits, is_replaced = jax.jit(lambda p, b: electra.detect(model.bind(p), b, None))(
            params, batch
        )
        valid = batch["document"] > 0
        found["auc"] = roc_auc_score(is_replaced[valid], logits[valid])
    return found


if __name__ == "__main__":
    runtime.start()
    for folder in sys.argv[1:]:
        print(
            f"{folder}:", ", ".join(f"{k} {v:.3f}" for k, v in measure(folder).items()), flush=True
        )
