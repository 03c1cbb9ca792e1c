"""ELECTRA (Clark et al., 2020): BERT's layers, trained to find the tokens that were replaced."""

from dataclasses import replace

from pretrain_jax.models.bert import BERT

ELECTRA = replace(
    BERT,
    name="electra",
    config=replace(BERT.config, width=256, heads=4, embed_width=128, activation="gelu"),
    pooler="gelu",
)
