"""BART in transformers."""

from collections.abc import Mapping
from typing import Any

from pretrain_jax import models
from pretrain_jax.errors import require
from pretrain_jax.hub.table import Table

_SHARED = {"heads": "attention_heads", "mlp_width": "ffn_dim"}


def _read(theirs: Mapping[str, Any]) -> dict[str, Any]:
    for key in _SHARED.values():
        is_same = theirs[f"encoder_{key}"] == theirs[f"decoder_{key}"]
        require(is_same, f"An encoder_{key} other than decoder_{key} is not implemented.")
    return {"drop_inner": theirs.get("activation_dropout", 0) > 0}


def _stack(ours: str, theirs: str) -> dict[str, str]:
    names = {
        "embeddings/positions": "embed_positions.weight",
        "embeddings/norm": "layernorm_embedding",
        "layer/attention_norm": "layers.{}.self_attn_layer_norm",
        "layer/cross_norm": "layers.{}.encoder_attn_layer_norm",
        "layer/mlp/up": "layers.{}.fc1",
        "layer/mlp/down": "layers.{}.fc2",
        "layer/mlp_norm": "layers.{}.final_layer_norm",
    }
    for module, name in (("attention", "self_attn"), ("cross_attention", "encoder_attn")):
        for part, short in (("query", "q"), ("key", "k"), ("value", "v"), ("out", "out")):
            names[f"layer/{module}/{part}"] = f"layers.{{}}.{name}.{short}_proj"
    return {ours + path: f"@{theirs}.{name}" for path, name in names.items()}


BART = Table(
    models.BART,
    model_type="bart",
    class_prefix="Bart",
    classes={
        "Model": (),
        "ForConditionalGeneration": ("lm",),
        "ForSequenceClassification": ("pooler", "classifier"),
        "ForQuestionAnswering": ("span",),
    },
    fields={
        "vocab_size": "vocab_size",
        "max_length": "max_position_embeddings",
        "layers": "decoder_layers",
        "encoder_layers": "encoder_layers",
        "width": "d_model",
        **{field: (f"decoder_{key}", f"encoder_{key}") for field, key in _SHARED.items()},
        "embed_scale": "scale_embedding",
        "activation": "activation_function",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
        "init_std": "init_std",
    },
    read=_read,
    write=lambda config: {"activation_dropout": config.dropout * config.drop_inner},
    shape=lambda name, ours, config: (1, *ours) if name == "final_logits_bias" else ours,
    fixed={"normalize_before": False, "add_final_layer_norm": False, "tie_word_embeddings": True},
    base="model",
    output="lm_head",
    ignored=r".*coder\.version",
    optional=("final_logits_bias",),
    aliases=("@encoder.embed_tokens.weight", "@decoder.embed_tokens.weight"),
    names={
        **_stack("", "decoder"),
        **_stack("encoder/", "encoder"),
        "embeddings/tokens": "@shared.weight",
        "lm/bias": "final_logits_bias",
        "pooler": "classification_head.dense",
        "classifier": "classification_head.out_proj",
        "span": "qa_outputs",
    },
)
