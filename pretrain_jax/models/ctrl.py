"""CTRL (Keskar et al., 2019): a pre-norm decoder with sinusoids, whose texts open with a code."""

from dataclasses import replace

from pretrain_jax.models.gpt import GPT

CTRL = replace(
    GPT,
    name="ctrl",
    config=replace(
        GPT.config,
        vocab_size=246_534,
        max_length=256,
        layers=48,
        width=1280,
        heads=16,
        mlp_ratio=6.4,
        positions="sinusoidal",
        embed_scale=True,
        activation="relu",
        norm_place="pre",
        norm_epsilon=1e-6,
        attention_dropout=0.0,
    ),
    lm_bias=True,
)
