"""XLM (Lample and Conneau, 2019): BERT with embeddings for languages, and none for segments."""

from dataclasses import replace

from pretrain_jax.models.bert import BERT

XLM = replace(
    BERT,
    name="xlm",
    config=replace(
        BERT.config, vocab_size=95_000, width=1024, heads=8, segments=0, activation="gelu"
    ),
    pooler=None,
    scored_by="xlm:base",
    lm_transform=False,
)
