"""BART (Lewis et al., 2020): BERT's encoder under GPT's decoder."""

from pretrain_jax.layers import TransformerConfig
from pretrain_jax.models.family import Family

BART = Family(
    "bart",
    TransformerConfig(
        vocab_size=50_265,
        max_length=1024,
        layers=6,
        encoder_layers=6,
        masks=("causal()",),
        segments=0,
        position_offset=2,
        activation="gelu",
        norm_epsilon=1e-5,
    ),
    single="start A end",
    pair="start A end end B end",
    target="end start A end",
    is_decoder=True,
    summary=-1,
    scored_by="bart:base",
    pooler="tanh",
    lm_bias=True,
)
