"""DistilBERT (Sanh et al., 2019): half of BERT's layers, without segments."""

from dataclasses import replace

from pretrain_jax.models.bert import BERT

DISTILBERT = replace(
    BERT,
    name="distilbert",
    config=replace(BERT.config, layers=6, segments=0, activation="gelu"),
    pooler="relu",
)
