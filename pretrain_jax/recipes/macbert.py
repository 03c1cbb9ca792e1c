"""MacBERT (Cui et al., 2020): a similar word hides each chosen word, and not the mask token."""

import functools
from pathlib import Path

from ml_collections import ConfigDict

from pretrain_jax.data import substitutes
from pretrain_jax.data.rows import Draw, Row
from pretrain_jax.declared import declare
from pretrain_jax.errors import require
from pretrain_jax.models import Model
from pretrain_jax.recipes.masked import masked_lm, sampler_of
from pretrain_jax.recipes.recipe import Recipe
from pretrain_jax.text.tokenizer import Tokenizer


@declare("recipe")
def macbert(config: ConfigDict, model: Model, tokenizer: Tokenizer) -> Recipe:
    require(config.masking.whole_words, "MacBERT replaces words, so it needs masking.whole_words.")
    plain = sampler_of(config, model.family, tokenizer)
    thesaurus = config.thesaurus
    vectors = config.vectors

    @functools.cache
    def similar() -> substitutes.Substitutes:
        path = Path(thesaurus.file or vectors.file)
        if thesaurus.file:
            groups = substitutes.thesaurus(path, thesaurus.encoding)
        else:
            groups = substitutes.neighbours(path, vectors.encoding, tokenizer)
        return substitutes.spell(groups, tokenizer, path, same_length=True)

    def sampler(draw: Draw) -> Row:
        row = plain(draw)
        starts = row["word_start"] | ~row["maskable"]
        return row | {"stand_ins": substitutes.stand_ins(row["ids"], starts, similar(), draw.rng)}

    return masked_lm(config, model, tokenizer, sampler)
