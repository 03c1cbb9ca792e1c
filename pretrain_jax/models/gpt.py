"""GPT and GPT-2 (Radford et al., 2018 and 2019): layers that see only the past."""

from dataclasses import replace

from pretrain_jax.layers import TransformerConfig
from pretrain_jax.models.family import Family

GPT = Family(
    "gpt",
    TransformerConfig(
        vocab_size=40_478, masks=("causal()",), embed_norm=False, segments=0, norm_epsilon=1e-5
    ),
    single="A",
    pair="A B",
    is_decoder=True,
    summary=-1,
    scored_by="gpt2:small",
    classifier_bias=False,
    tuned_single="start A extract",
    tuned_pair="start A delimiter B extract",
)

# GPT-2 moves the norms into the branches, and starts deep stacks smaller.
GPT2 = replace(
    GPT,
    name="gpt2",
    config=replace(
        GPT.config,
        vocab_size=50_257,
        max_length=1024,
        norm_place="pre",
        position_std=0.01,
        scale_residual_init=True,
    ),
)
