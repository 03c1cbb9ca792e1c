"""Transformer-XL (Dai et al., 2019): predict the next token, remembering the row before."""

import dataclasses
import functools

import jax
from ml_collections import ConfigDict

from pretrain_jax.data import samplers
from pretrain_jax.declared import declare
from pretrain_jax.layers import Memory
from pretrain_jax.models import Model, Params
from pretrain_jax.objectives.losses import Term
from pretrain_jax.recipes.gpt import gpt
from pretrain_jax.recipes.recipe import Recipe, tokens_of
from pretrain_jax.text.tokenizer import Tokenizer
from pretrain_jax.training.step import Batch, Objective, Terms


@declare("recipe")
def transformer_xl(config: ConfigDict, model: Model, tokenizer: Tokenizer) -> Recipe:
    recipe = gpt(config, model, tokenizer)
    sampler = functools.partial(samplers.contiguous, end_id=tokenizer.special_id("end"))
    recipe = dataclasses.replace(recipe, sampler=sampler, advance=1.0)
    if not model.config.memory:
        return recipe

    def loss(params: Params, batch: Batch, keys: jax.Array | None) -> tuple[Terms, Memory]:
        bound, tokens, memory = recipe.model.bind(params), tokens_of(batch), batch["carried"]
        output = bound(batch["ids"], tokens, key=keys, memory=memory)
        losses = bound.token_losses(output.states, batch["targets"])
        return {"lm_loss": Term.of(losses, tokens.valid)}, memory.after(tokens, output.layers[:-1])

    carry = functools.partial(Memory.empty, model.config)
    return dataclasses.replace(recipe, objective=Objective(loss, carry=carry))
