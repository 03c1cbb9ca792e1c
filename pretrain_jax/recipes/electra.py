"""ELECTRA (Clark et al., 2020): a small masked LM fills the masks, and the model finds fakes."""

import dataclasses

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float
from ml_collections import ConfigDict

from pretrain_jax.declared import declare
from pretrain_jax.decoding.scores import draw
from pretrain_jax.errors import require
from pretrain_jax.models import Model, Params
from pretrain_jax.objectives.losses import Term, cross_entropy
from pretrain_jax.recipes.masked import PAIRS, masked_lm, mlm_terms
from pretrain_jax.recipes.recipe import Recipe, row_keys, tokens_of
from pretrain_jax.text.tokenizer import Tokenizer
from pretrain_jax.training.step import Batch, Terms


def detect(
    bound: Model, batch: Batch, keys: Array | None
) -> tuple[Float[Array, "batch k"], Float[Array, "batch n"], Bool[Array, "batch n"]]:
    """The generator's losses, the discriminator's logits, and which tokens were replaced."""
    tokens, slots, targets = tokens_of(batch), batch["slots"], batch["targets"]
    logits = bound.propose(batch["ids"], tokens, slots, keys)
    points = jax.vmap(lambda key: jax.random.uniform(key, slots.shape[1:]))(row_keys(batch, 1))
    shown = jnp.where(batch["is_target"], draw(jax.lax.stop_gradient(logits), points), targets)
    put = jax.vmap(lambda row, slots, values: row.at[slots].set(values))
    # A sample that happens to be right counts as original.
    is_replaced = put(jnp.zeros_like(tokens.valid), slots, shown != targets)
    states = bound(put(batch["ids"], slots, shown), tokens, key=keys).states
    return cross_entropy(logits, targets), bound.detector(states), is_replaced


@declare("recipe")
def electra(config: ConfigDict, model: Model, tokenizer: Tokenizer) -> Recipe:
    require(config.inputs not in PAIRS, "ELECTRA has no loss for pairs. Use doc_sentences.")
    recipe, model = masked_lm(config, model, tokenizer), model.with_heads("detector", "generator")

    def loss(params: Params, batch: Batch, keys: Array | None) -> Terms:
        losses, logits, is_replaced = detect(model.bind(params), batch, keys)
        errors = optax.sigmoid_binary_cross_entropy(logits, is_replaced)
        valid = batch["document"] > 0
        return mlm_terms(losses, batch) | {
            "detector_loss": Term.of(errors, valid, config.detector_weight),
            "replaced": Term.of(is_replaced, valid, scale=0),
        }

    objective = dataclasses.replace(recipe.objective, loss=loss)
    return dataclasses.replace(recipe, model=model, objective=objective)
