"""GPT and GPT-2 in transformers."""

from dataclasses import replace

from pretrain_jax import models
from pretrain_jax.hub.table import ACTIVATIONS, Table

_FIELDS: dict[str, str | tuple[str, ...]] = {
    "vocab_size": "vocab_size",
    "position_rows": "n_positions",
    "layers": "n_layer",
    "width": "n_embd",
    "heads": "n_head",
    "norm_epsilon": "layer_norm_epsilon",
    "dropout": ("resid_pdrop", "embd_pdrop"),
    "attention_dropout": "attn_pdrop",
    "init_std": "initializer_range",
}
_NAMES = {
    "layer/attention/query": "@h.{}.attn.c_attn#0/3",
    "layer/attention/key": "@h.{}.attn.c_attn#1/3",
    "layer/attention/value": "@h.{}.attn.c_attn#2/3",
    "layer/attention/out": "@h.{}.attn.c_proj",
    "layer/attention_norm": "@h.{}.ln_1",
    "layer/mlp/up": "@h.{}.mlp.c_fc",
    "layer/mlp/down": "@h.{}.mlp.c_proj",
    "layer/mlp_norm": "@h.{}.ln_2",
    "classifier": "score",
}

GPT = Table(
    models.GPT,
    model_type="openai-gpt",
    class_prefix="OpenAIGPT",
    classes={"Model": (), "LMHeadModel": ("lm",), "ForSequenceClassification": ("classifier",)},
    fields=_FIELDS | {"activation": "afn"},
    activations={"gelu": "gelu_tanh", "relu": "relu", "silu": "silu", "swish": "silu"},
    base="transformer",
    output="lm_head",
    transposes_layers=True,
    names={
        **_NAMES,
        "embeddings/tokens": "@tokens_embed.weight",
        "embeddings/positions": "@positions_embed.weight",
    },
)

GPT2 = replace(
    GPT,
    family=models.GPT2,
    model_type="gpt2",
    class_prefix="GPT2",
    classes={
        **GPT.classes,
        "ForTokenClassification": ("tagger",),
        "ForQuestionAnswering": ("span",),
    },
    fields=_FIELDS | {"activation": "activation_function", "mlp_width": "n_inner"},
    fixed={"scale_attn_weights": True, "scale_attn_by_inverse_layer_idx": False},
    activations=ACTIVATIONS,
    names={
        **_NAMES,
        "embeddings/tokens": "@wte.weight",
        "embeddings/positions": "@wpe.weight",
        "final_norm": "@ln_f",
        "tagger": "classifier",
        "span": "qa_outputs",
    },
)
