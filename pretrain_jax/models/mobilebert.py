"""MobileBERT (Sun et al., 2020): deep and thin, with bottlenecks, stacked MLPs and no true norm.

Its teacher, IB-BERT, is as wide as it between layers and wider inside them.
"""

from dataclasses import replace

from pretrain_jax.models.bert import BERT

MOBILEBERT = replace(
    BERT,
    name="mobilebert",
    config=replace(
        BERT.config,
        layers=24,
        width=512,
        heads=4,
        embed_width=128,
        trigrams=True,
        bottleneck=128,
        narrow_queries=True,
        mlps=4,
        activation="relu",
        norm="affine",
        dropout=0.0,
    ),
    pooler=None,
)
# The published student has no pooler. Its teacher has BERT's, as has transformers' default.
POOLED_MOBILEBERT = replace(MOBILEBERT, name="pooled_mobilebert", pooler=BERT.pooler)
TEACHER = dict(
    bottleneck=1024, narrow_queries=False, mlps=1, activation="gelu_tanh", norm="layer", dropout=0.1
)
