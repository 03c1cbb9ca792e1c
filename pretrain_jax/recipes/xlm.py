"""XLM (Lample and Conneau, 2019): a masked LM that is told each token's language.

In parallel text a sentence sees its translation, whose positions start again from 0.
"""

import numpy as np
from ml_collections import ConfigDict

from pretrain_jax.data import pairs
from pretrain_jax.data.parts import languages
from pretrain_jax.data.rows import Draw, Row
from pretrain_jax.declared import declare
from pretrain_jax.errors import choose, require
from pretrain_jax.models import Model
from pretrain_jax.recipes.masked import PAIRS, masked_lm, sampler_of
from pretrain_jax.recipes.recipe import Recipe
from pretrain_jax.text.template import Template
from pretrain_jax.text.tokenizer import Tokenizer


@declare("recipe")
def xlm(config: ConfigDict, model: Model, tokenizer: Tokenizer) -> Recipe:
    require(config.inputs not in PAIRS, "XLM has no loss for pairs. Use doc_sentences.")
    named = tuple(dict.fromkeys(name for part in config.mixture.parts for name in languages(part)))
    known = model.config.languages or (named if len(named) > 1 else ())
    model = model.clone(config=model.config.replace(languages=known))
    numbers = {name: n for n, name in enumerate(known)}
    one, both = sampler_of(config, model.family, tokenizer), "start A end start:1 B end"
    template = Template.of(both, tokenizer)

    def sampler(draw: Draw) -> Row:
        names = languages(draw.part or model.config.language)
        require(names[0] or not known, "Name the text's language, as in --data en=corpus.txt.")
        row = pairs.translations(draw, template=template) if len(names) > 1 else one(draw)
        side, slots = row.pop("segment"), np.arange(draw.length, dtype=np.int32)
        starts = np.diff(2 * row["document"] + side, prepend=0) != 0
        row["position"] = slots - np.maximum.accumulate(slots * starts)
        if known:
            row["language"] = np.array([choose("language", n, numbers) for n in names], np.int32)[
                side
            ]
        return row

    return masked_lm(config, model, tokenizer, sampler)
