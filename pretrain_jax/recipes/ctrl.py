"""CTRL (Keskar et al., 2019): predict the next token, after codes that name the text's kind."""

import dataclasses

from ml_collections import ConfigDict

from pretrain_jax.data import samplers
from pretrain_jax.data.rows import Draw, Row
from pretrain_jax.declared import declare
from pretrain_jax.errors import require
from pretrain_jax.models import Model
from pretrain_jax.recipes.gpt import gpt
from pretrain_jax.recipes.recipe import Recipe, needs_tokens
from pretrain_jax.tasks.fitting import control_ids
from pretrain_jax.text.template import codes
from pretrain_jax.text.tokenizer import Tokenizer

ALONE = 0.25  # of the rows of a part with several codes, the share that show only one


@needs_tokens(lambda config: [code for part in config.mixture.parts for code in codes(part)])
@declare("recipe")
def ctrl(config: ConfigDict, model: Model, tokenizer: Tokenizer) -> Recipe:
    known: dict[str, list[int]] = {}

    def sampler(draw: Draw) -> Row:
        require(
            draw.part, "CTRL needs codes. Use folders, config.mixture.by=FIELD or --data CODE=PATH."
        )
        ids = known[draw.part] = known.get(draw.part) or control_ids(tokenizer, draw.part.split())
        ids = [draw.rng.choice(ids)] if draw.rng.random() < ALONE else ids
        return samplers.after_codes(draw, codes=ids, end_id=tokenizer.special_id("end"))

    return dataclasses.replace(gpt(config, model, tokenizer), sampler=sampler)
