"""Transformer-XL (Dai et al., 2019) and XLNet (Yang et al., 2019).

Positions are relative and lie inside attention, so that layers can also see a memory of the text
before. XLNet sees both ways, scores segments in the same manner, and has a second stream.
"""

from dataclasses import replace

from pretrain_jax.models.family import Family
from pretrain_jax.models.gpt import GPT

TRANSFORMER_XL = replace(
    GPT,
    name="transformer_xl",
    config=replace(
        GPT.config,
        width=512,
        heads=8,
        positions="relative",
        memory=512,
        embed_scale=True,
        activation="relu",
        biases="mlp",
        attention_dropout=0.0,
        drop_inner=True,
    ),
    lm_bias=True,
)

XLNET = Family(
    "xlnet",
    replace(
        TRANSFORMER_XL.config,
        vocab_size=32_000,
        width=768,
        heads=12,
        masks=("full()",),
        segments=2,
        query_stream=True,
        memory=384,
        embed_scale=False,
        activation="gelu",
        norm_epsilon=1e-12,
        attention_dropout=0.1,
    ),
    single="A end start:2",
    pair="A end B end start:2",
    summary=-1,
    scored_by="xlnet:base",
    pooler="tanh",
    lm_bias=True,
)
