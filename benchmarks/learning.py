"""Whether a run has learned from context, and not only how common each token is.

    python benchmarks/learning.py WORKDIR...

Prints three held-out losses on hidden tokens (for a masked LM, the mask tokens alone): the
model's, that of token frequencies, and the model's when the text's order is shuffled.
"""

import sys

import jax
import numpy as np
from ml_collections import ConfigDict

from pretrain_jax import load, sharding
from pretrain_jax.data.corpus import Corpus
from pretrain_jax.data.rows import Rows
from pretrain_jax.recipes import feeding
from pretrain_jax.recipes.recipe import find_recipe
from pretrain_jax.workdir import Workdir

EXAMPLES = 512


def measure(folder):
    record, mesh = Workdir(folder).record(), sharding.make_mesh()
    config, corpus = ConfigDict(record["config"]), Corpus(record["paths"]["corpus"])
    model, params, tokenizer = load(folder, mesh=mesh)
    recipe = find_recipe(config.recipe)(config, model, tokenizer)

    def shuffled(draw):
        ids = draw.passage.ids.tolist()
        draw.rng.shuffle(ids)
        return recipe.sampler(draw._replace(passage=draw.passage._replace(ids=np.int32(ids))))

    def loss(sampler):
        rows = Rows(corpus.held_out, sampler, config.length, seed=0)
        scores = feeding.evaluator(recipe, rows, mesh, 16, EXAMPLES)(params)
        return scores.get("hidden_loss", scores[recipe.main_term])

    rows = Rows(corpus.held_out, recipe.sampler, config.length, seed=0)
    batch = jax.device_get(jax.jit(recipe.objective.corrupt)(rows.batch(range(EXAMPLES))))
    targets = batch["targets"][batch.get("is_hidden", batch["document"] > 0)]
    text = corpus.train.read(0, min(len(corpus.train), 10**8))
    counts = 1 + np.bincount(text.ids, minlength=tokenizer.vocab_size)
    if model.family.is_decoder:
        counts[tokenizer.special_id("end")] += corpus.manifest["documents"]
    unigram = -np.log(counts[targets] / counts.sum()).mean()
    return loss(recipe.sampler), unigram, loss(shuffled)


if __name__ == "__main__":
    for folder in sys.argv[1:]:
        print("{}: model {:.2f}, unigram {:.2f}, shuffled {:.2f}".format(folder, *measure(folder)))
