"""T5 (Raffel et al., 2020): an encoder-decoder with no biases, and positions only as buckets.

Version 1.1 gates the MLP and unties the output.
"""

from pretrain_jax.layers import TransformerConfig
from pretrain_jax.models.family import Family

T5 = Family(
    "t5",
    TransformerConfig(
        vocab_size=32_128,
        layers=6,
        encoder_layers=6,
        width=512,
        heads=8,
        head_width=64,
        masks=("causal()",),
        embed_norm=False,
        segments=0,
        positions="bucketed",
        max_distance=128,
        scale_scores=False,
        activation="relu",
        biases="none",
        norm="rms",
        norm_place="pre",
        norm_epsilon=1e-6,
        drop_inner=True,
        init_std=0.0,
    ),
    single="A end",
    pair="A end B end",
    target="pad A end",
    is_decoder=True,
    summary=-1,
    scored_by="t5:small",
    pooler="tanh",
    scales_tied_output=True,
)
