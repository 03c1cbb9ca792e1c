"""ELMo (Peters et al., 2018): in each sentence, predict every word from its left and its right."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from ml_collections import ConfigDict

from pretrain_jax.attention import Tokens
from pretrain_jax.data.rows import Draw, Row
from pretrain_jax.declared import declare
from pretrain_jax.errors import require
from pretrain_jax.models import Model, Params
from pretrain_jax.objectives.losses import Term, vocabulary_losses
from pretrain_jax.objectives.sampled import draw_negatives, sampled_losses
from pretrain_jax.recipes.recipe import Recipe, row_keys
from pretrain_jax.text.boundaries import Begins
from pretrain_jax.text.characters import Speller, require_words
from pretrain_jax.text.tokenizer import Tokenizer
from pretrain_jax.training.step import Batch, Objective, Terms


def sentences(draw: Draw, start_id: int, end_id: int) -> Row:
    """Each sentence is a document. One that the row's edge cuts lacks the token for that end.

    ids       c </s> <s> d  e </s> <s> f
    document  1   1   2  2  2   2   3  3
    """
    ids, begins = draw.passage.cut(0, draw.length)
    seams = np.flatnonzero(begins >= Begins.SENTENCE)
    places, first = np.repeat(seams, 2), int(begins[0] >= Begins.SENTENCE)
    opens = np.insert(np.zeros_like(ids), places, np.tile([0, 1], len(seams)))
    ids = np.insert(ids, places, np.tile([end_id, start_id], len(seams)))
    row = np.s_[first : first + draw.length]
    return {"ids": ids[row], "document": 1 + np.cumsum(opens[row], dtype=np.int32)}


def targets_of(ids: jax.Array, document: jax.Array) -> tuple[jax.Array, jax.Array]:
    """For each token, the next and the one before; and whether each lies in its sentence."""
    goes_on = jnp.pad(
        (document[:, 1:] == document[:, :-1]) & (document[:, 1:] > 0), [(0, 0), (0, 1)]
    )
    targets = jnp.stack([jnp.roll(ids, -1, 1), jnp.roll(ids, 1, 1)], -1)
    return targets, jnp.stack([goes_on, jnp.roll(goes_on, 1, 1)], -1)


@declare("recipe")
def elmo(config: ConfigDict, model: Model, tokenizer: Tokenizer) -> Recipe:
    require(model.family.directions == 2, f"{model.family.name} is not two language models.")
    require(config.negatives >= 0, "config.negatives cannot be negative.")
    model, size = model.with_heads("lm"), model.config.vocab_size
    speller = functools.cache(lambda: Speller(tokenizer))

    def sampler(draw: Draw) -> Row:
        row = sentences(draw, tokenizer.special_id("start"), tokenizer.special_id("end"))
        return row | {"spelling": speller().spelling(row["ids"])}

    def with_negatives(batch: Batch) -> Batch:
        """All rows share them, however the batch is divided."""
        keys = row_keys(batch)
        negatives = draw_negatives(keys[0], config.negatives, size)
        return (
            batch | {"negatives": jnp.tile(negatives, (len(keys), 1))}
            if config.negatives
            else batch
        )

    def loss(params: Params, batch: Batch, keys: jax.Array | None) -> Terms:
        bound, ids = model.bind(params), batch["ids"]
        tokens = Tokens.of(batch["document"]).replace(features={"spelling": batch["spelling"]})
        features, vocabulary = bound.output_layer(bound(ids, tokens, key=keys).states)
        targets, is_target = (x.reshape(len(ids), -1) for x in targets_of(ids, batch["document"]))
        inputs = vocabulary, features.reshape(*targets.shape, -1), targets
        if "negatives" in batch:
            return {"lm_loss": Term.of(sampled_losses(*inputs, batch["negatives"][0]), is_target)}
        return {"lm_loss": Term.of(vocabulary_losses(*inputs), is_target)}

    objective = Objective(loss, with_negatives, corrupt_held_out=lambda batch: batch)
    scored = 2 * (config.negatives or size) / size
    stages = [(config.steps, config.length)]
    return Recipe(
        model,
        objective,
        sampler,
        stages,
        "lm_loss",
        scored,
        check=lambda *_: require_words(tokenizer, "ELMo"),
    )
