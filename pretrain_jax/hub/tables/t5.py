"""T5 in transformers."""

from collections.abc import Mapping
from typing import Any

from pretrain_jax import models
from pretrain_jax.errors import choose
from pretrain_jax.hub.table import ACTIVATIONS, Table
from pretrain_jax.layers import TransformerConfig


def _read(theirs: Mapping[str, Any]) -> dict[str, Any]:
    kind = theirs.get("feed_forward_proj", "relu")
    name = "gelu_new" if kind == "gated-gelu" else kind.removeprefix("gated-")
    # Version 5 calls every T5 tied, and marks the untied ones by their unscaled output.
    is_tied = theirs.get("tie_word_embeddings", True) and theirs.get("scale_decoder_outputs", True)
    return {
        "layers": theirs.get("num_decoder_layers") or theirs.get("num_layers", 6),
        "gated": kind.startswith("gated-"),
        "activation": choose("activation", name, ACTIVATIONS),
        "attention_dropout": float(theirs.get("dropout_rate", 0.1)),
        "tie_output": is_tied,
        "max_length": theirs.get("longest_input", 2048),  # a key of ours; it has no limit there
    }


def _write(config: TransformerConfig) -> dict[str, Any]:
    name = {"gelu_tanh": "gelu" if config.gated else "gelu_new"}.get(
        config.activation, config.activation
    )
    return {
        "longest_input": config.max_length,
        "num_decoder_layers": config.layers,
        "feed_forward_proj": "gated-" * config.gated + name,
    }


def _stack(ours: str, theirs: str, mlp: int) -> dict[str, str]:
    names = {
        "distances": "block.0.layer.0.SelfAttention.relative_attention_bias.weight",
        "layer/attention_norm": "block.{}.layer.0.layer_norm",
        "layer/cross_norm": "block.{}.layer.1.layer_norm",
        "layer/mlp_norm": f"block.{{}}.layer.{mlp}.layer_norm",
        "final_norm": "final_layer_norm",
    }
    for part, name in {"gate": "wi_0", "up": "wi", "gated_up": "wi_1", "down": "wo"}.items():
        names[f"layer/mlp/{part}"] = f"block.{{}}.layer.{mlp}.DenseReluDense.{name}"
    for module, name in (
        ("attention", "0.SelfAttention"),
        ("cross_attention", "1.EncDecAttention"),
    ):
        for part in ("query", "key", "value", "out"):
            names[f"layer/{module}/{part}"] = f"block.{{}}.layer.{name}.{part[0]}"
    return {ours + path: f"@{theirs}.{name}" for path, name in names.items()}


T5 = Table(
    models.T5,
    model_type="t5",
    class_prefix="T5",
    classes={
        "Model": (),
        "ForConditionalGeneration": ("lm",),
        "ForSequenceClassification": ("pooler", "classifier"),
    },
    fields={
        "vocab_size": "vocab_size",
        "encoder_layers": "num_layers",
        "width": "d_model",
        "heads": "num_heads",
        "head_width": "d_kv",
        "mlp_width": "d_ff",
        "max_distance": "relative_attention_max_distance",
        "norm_epsilon": "layer_norm_epsilon",
        "dropout": "dropout_rate",
    },
    read=_read,
    write=_write,
    fixed={"relative_attention_num_buckets": 32},
    base="transformer",
    ignored=r".*EncDecAttention\.relative_attention_bias\.weight",
    bare=("Model", "ForConditionalGeneration"),
    output="lm_head",
    aliases=("@encoder.embed_tokens.weight", "@decoder.embed_tokens.weight"),
    names={
        **_stack("", "decoder", mlp=2),
        **_stack("encoder/", "encoder", mlp=1),
        "embeddings/tokens": "@shared.weight",
        "pooler": "classification_head.dense",
        "classifier": "classification_head.out_proj",
    },
)
