"""GPT and GPT-2 (Radford et al., 2018 and 2019): predict the next token."""

import functools

import jax
from ml_collections import ConfigDict

from pretrain_jax.attention import Tokens
from pretrain_jax.data import samplers
from pretrain_jax.declared import declare
from pretrain_jax.errors import require
from pretrain_jax.models import Model, Params
from pretrain_jax.objectives.losses import Term
from pretrain_jax.recipes.recipe import Recipe
from pretrain_jax.text.tokenizer import Tokenizer
from pretrain_jax.training.step import Batch, Objective, Terms


@declare("recipe")
def gpt(config: ConfigDict, model: Model, tokenizer: Tokenizer) -> Recipe:
    family = model.family
    require(family.is_decoder, f"{family.name} is an encoder. Use --config bert for it.")
    require(not model.config.encoder_layers, f"{family.name} has an encoder. Use its own config.")
    model = model.with_heads("lm")

    def loss(params: Params, batch: Batch, keys: jax.Array | None) -> Terms:
        bound, tokens = model.bind(params), Tokens.of(batch["document"])
        states = bound(batch["ids"], tokens, key=keys).states
        return {"lm_loss": Term.of(bound.token_losses(states, batch["targets"]), tokens.valid)}

    sampler = functools.partial(samplers.next_tokens, end_id=tokenizer.special_id("end"))
    return Recipe(model, Objective(loss), sampler, [(config.steps, config.length)], "lm_loss")
