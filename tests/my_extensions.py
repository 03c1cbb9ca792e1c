"""A user's own mask and recipe, as the tests' configs name them."""

import dataclasses

import jax.numpy as jnp

from pretrain_jax.attention import Mask
from pretrain_jax.declared import declare
from pretrain_jax.objectives.losses import Term
from pretrain_jax.recipes.gpt import gpt
from pretrain_jax.training.step import Objective


@declare("mask")
def stripes(period):
    return Mask(lambda query, key: (query.index - key.index) % period == query.head % period)


@declare("mask")
def nearby(radius):
    def visible(query, key):
        return (abs(query.index - key.index) <= radius) & (query.index % 2 >= key.index % 2)

    return Mask(visible)


def undeclared():
    raise AssertionError("a config must not be able to call this")


@declare("recipe")
def diverging(config, model, tokenizer):
    """GPT, with a loss that turns NaN once the final norm's bias has grown."""
    recipe = gpt(config, model, tokenizer)

    def loss(params, batch, keys):
        size = jnp.abs(params["params"]["transformer"]["final_norm"]["bias"]).max()
        bomb = Term(jnp.where(size > 0.045, jnp.nan, 0.0), jnp.ones(()))
        return recipe.objective.loss(params, batch, keys) | {"bomb": bomb}

    return dataclasses.replace(recipe, objective=Objective(loss))
