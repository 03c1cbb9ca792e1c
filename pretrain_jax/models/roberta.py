"""RoBERTa (Liu et al., 2019) and XLM-R (Conneau et al., 2020).

BERT with one segment, two separators between texts, and positions that count from 2.
"""

from dataclasses import replace

from pretrain_jax.models.bert import BERT

ROBERTA = replace(
    BERT,
    name="roberta",
    config=replace(
        BERT.config,
        vocab_size=50_265,
        segments=1,
        position_offset=2,
        activation="gelu",
        norm_epsilon=1e-5,
    ),
    pair="start A end end B end",
    positions_follow_pad=True,
)

XLM_R = replace(ROBERTA, name="xlm-r", config=replace(ROBERTA.config, vocab_size=250_002))
