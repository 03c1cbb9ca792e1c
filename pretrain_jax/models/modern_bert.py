"""ModernBERT's architecture (Warner et al., 2024).

Pre-norm layers without biases, rotary positions and a gated MLP. Two layers in three see a window.
"""

from pretrain_jax.layers import TransformerConfig
from pretrain_jax.models.family import Family

MODERN_BERT = Family(
    "modern_bert",
    TransformerConfig(
        vocab_size=50_368,
        max_length=8192,
        layers=22,
        mlp_ratio=1.5,
        masks=("full()", "sliding_window(64)", "sliding_window(64)"),
        segments=0,
        positions="rotary",
        rotary_bases=(160_000.0, 10_000.0, 10_000.0),
        activation="gelu",
        gated=True,
        biases="none",
        norm="unbiased",
        norm_place="pre",
        norm_epsilon=1e-5,
        dropout=0.0,
        attention_dropout=0.0,
        scale_residual_init=True,
    ),
    single="start A end",
    pair="start A end B end",
    lm_bias=True,
    shared_transform=True,
)
