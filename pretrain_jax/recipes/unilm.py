"""UniLM (Dong et al., 2019): one masked LM under four masks, which a row's segment ids choose."""

import numpy as np
from ml_collections import ConfigDict

from pretrain_jax.attention.patterns import BACKWARD, FORWARD, SOURCE, TARGET, unified
from pretrain_jax.data.rows import Draw, Row
from pretrain_jax.data.samplers import single_texts
from pretrain_jax.declared import declare
from pretrain_jax.errors import require
from pretrain_jax.models import Model
from pretrain_jax.recipes.masked import masked_lm, sampler_of
from pretrain_jax.recipes.recipe import Recipe
from pretrain_jax.text.template import Template
from pretrain_jax.text.tokenizer import Tokenizer


@declare("recipe")
def unilm(config: ConfigDict, model: Model, tokenizer: Tokenizer) -> Recipe:
    require(model.config.segments > TARGET, "UniLM needs model.segments=6.")
    require(config.inputs == "segment_pairs", "UniLM needs config.inputs=segment_pairs.")
    kinds = ("bidirectional", "seq2seq", "forward", "backward")
    shares = [config.objectives[kind] for kind in kinds]
    require(min(shares) >= 0 < sum(shares), "config.objectives must be shares, not all 0.")
    pairs = sampler_of(config, model.family, tokenizer)
    one = Template.of(model.family.single, tokenizer)

    def sampler(draw: Draw) -> Row:
        (kind,) = draw.rng.choices(kinds, shares)
        if kind == "bidirectional":
            return pairs(draw)
        row = pairs(draw._replace(elsewhere=lambda: None))  # B follows A, and that is not scored
        if kind != "seq2seq":
            row |= single_texts(draw, template=one)
            return row | {
                "segment": np.full_like(row["segment"], FORWARD if kind == "forward" else BACKWARD)
            }
        is_end = np.diff(row["document"], append=0) != 0  # a target has to learn where to stop
        ends = {name: row[name] | is_end for name in ("maskable", "word_start")}
        return row | ends | {"segment": SOURCE + row["segment"]}

    return masked_lm(config, model, tokenizer, sampler, unified(), has_pairs=shares[0] > 0)
