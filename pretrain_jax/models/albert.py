"""ALBERT (Lan et al., 2020): BERT with narrow embeddings and one layer used over and over."""

from dataclasses import replace

from pretrain_jax.models.bert import BERT

ALBERT = replace(
    BERT,
    name="albert",
    config=replace(
        BERT.config,
        vocab_size=30_000,
        embed_width=128,
        share_layers=True,
        dropout=0.0,
        attention_dropout=0.0,
    ),
)
