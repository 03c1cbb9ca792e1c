"""CTRL in transformers."""

from pretrain_jax import models
from pretrain_jax.hub.table import Table

CTRL = Table(
    models.CTRL,
    model_type="ctrl",
    class_prefix="CTRL",
    classes={"Model": (), "LMHeadModel": ("lm",), "ForSequenceClassification": ("classifier",)},
    fields={
        "vocab_size": "vocab_size",
        "max_length": "n_positions",
        "layers": "n_layer",
        "width": "n_embd",
        "heads": "n_head",
        "mlp_width": "dff",
        "dropout": ("resid_pdrop", "embd_pdrop"),
        "init_std": "initializer_range",
    },
    fixed={"layer_norm_epsilon": 1e-6},  # its layers never read this
    base="transformer",
    output="lm_head",
    names={
        "embeddings/tokens": "@w.weight",
        "layer/attention/query": "@h.{}.multi_head_attention.Wq",
        "layer/attention/key": "@h.{}.multi_head_attention.Wk",
        "layer/attention/value": "@h.{}.multi_head_attention.Wv",
        "layer/attention/out": "@h.{}.multi_head_attention.dense",
        "layer/attention_norm": "@h.{}.layernorm1",
        "layer/mlp/up": "@h.{}.ffn.0",
        "layer/mlp/down": "@h.{}.ffn.2",
        "layer/mlp_norm": "@h.{}.layernorm2",
        "final_norm": "@layernorm",
        "lm/bias": "lm_head.bias",
        "classifier": "classifier",
    },
)
