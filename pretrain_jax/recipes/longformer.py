"""Longformer (Beltagy et al., 2020): RoBERTa's objective on long rows."""

from ml_collections import ConfigDict

from pretrain_jax.data.rows import Draw, Row
from pretrain_jax.declared import declare
from pretrain_jax.models import Model
from pretrain_jax.recipes.masked import masked_lm, sampler_of
from pretrain_jax.recipes.recipe import Recipe
from pretrain_jax.text.tokenizer import Tokenizer


@declare("recipe")
def longformer(config: ConfigDict, model: Model, tokenizer: Tokenizer) -> Recipe:
    plain = sampler_of(config, model.family, tokenizer)

    def sampler(draw: Draw) -> Row:
        """Some tasks have global tokens and some have none, so half the rows have one."""
        row = plain(draw)
        is_global = row["document"] * 0
        is_global[0] = draw.rng.randrange(2)
        return row | {"is_global": is_global}

    return masked_lm(config, model, tokenizer, sampler)
