"""ModernBERT in transformers."""

from collections.abc import Mapping
from typing import Any

from pretrain_jax import models
from pretrain_jax.errors import require
from pretrain_jax.hub.table import Table, by_layer, number_in, turns
from pretrain_jax.layers import TransformerConfig

_FULL, _LOCAL = "full_attention", "sliding_attention"


def _read(theirs: Mapping[str, Any]) -> dict[str, Any]:
    every, layers = theirs.get("global_attn_every_n_layers", 3), theirs.get("num_hidden_layers", 22)
    kinds = theirs.get("layer_types") or [_LOCAL if n % every else _FULL for n in range(layers)]
    bases = {
        _FULL: theirs.get("global_rope_theta", 160e3),
        _LOCAL: theirs.get("local_rope_theta", 10e3),
    }
    for kind, rope in (theirs.get("rope_parameters") or {}).items():
        require(
            rope.get("rope_type", "default") == "default",
            "Scaled rotary positions are not implemented.",
        )
        bases[kind] = rope.get("rope_theta", bases[kind])
    classifies = "SequenceClassification" in str(theirs.get("architectures"))
    require(
        not classifies or theirs.get("classifier_pooling", "cls") == "cls",
        "A classifier with classifier_pooling='mean' is not implemented.",
    )
    require(
        theirs.get("classifier_activation", "gelu") == theirs.get("hidden_activation", "gelu"),
        "A classifier_activation other than hidden_activation is not implemented.",
    )
    masks = {_FULL: "full()", _LOCAL: f"sliding_window({theirs.get('local_attention', 128) // 2})"}
    return {
        "masks": turns([masks[kind] for kind in kinds]),
        "rotary_bases": turns([bases[kind] for kind in kinds]),
    }


def _write(config: TransformerConfig) -> dict[str, Any]:
    radii = [number_in(text, "sliding_window") for text in by_layer(config.masks, config)]
    kinds = [_LOCAL if radius else _FULL for radius in radii]
    bases = {_FULL: 160e3, _LOCAL: 10e3} | dict(
        zip(kinds, by_layer(config.rotary_bases, config), strict=True)
    )
    return {
        "layer_types": kinds,
        "local_attention": 2 * max(radii) or 128,
        "rope_parameters": {k: {"rope_type": "default", "rope_theta": v} for k, v in bases.items()},
        "cls_token_id": None,
        "sep_token_id": None,
    }


MODERN_BERT = Table(
    models.MODERN_BERT,
    model_type="modernbert",
    class_prefix="ModernBert",
    classes={
        "Model": (),
        "ForMaskedLM": ("transform", "lm"),
        "ForSequenceClassification": ("transform", "classifier"),
        "ForTokenClassification": ("transform", "tagger"),
        "ForQuestionAnswering": ("transform", "span"),
    },
    fields={
        "vocab_size": "vocab_size",
        "max_length": "max_position_embeddings",
        "layers": "num_hidden_layers",
        "width": "hidden_size",
        "heads": "num_attention_heads",
        "mlp_width": "intermediate_size",
        "activation": ("hidden_activation", "classifier_activation"),
        "norm_epsilon": "norm_eps",
        "dropout": ("mlp_dropout", "embedding_dropout"),
        "attention_dropout": "attention_dropout",
        "init_std": "initializer_range",
    },
    read=_read,
    write=_write,
    fixed={
        **dict.fromkeys(["norm_bias", "attention_bias", "mlp_bias", "classifier_bias"], False),
        "decoder_bias": True,
        "rope_scaling": None,
    },
    base="model",
    output="decoder",
    names={
        "embeddings/tokens": "@embeddings.tok_embeddings.weight",
        "embeddings/norm": "@embeddings.norm",
        "layer/attention/query": "@layers.{}.attn.Wqkv#0/3",
        "layer/attention/key": "@layers.{}.attn.Wqkv#1/3",
        "layer/attention/value": "@layers.{}.attn.Wqkv#2/3",
        "layer/attention/out": "@layers.{}.attn.Wo",
        "layer/attention_norm": "@layers.{}.attn_norm",
        "layer/mlp/gate": "@layers.{}.mlp.Wi#0/2",
        "layer/mlp/gated_up": "@layers.{}.mlp.Wi#1/2",
        "layer/mlp/down": "@layers.{}.mlp.Wo",
        "layer/mlp_norm": "@layers.{}.mlp_norm",
        "final_norm": "@final_norm",
        "transform/dense": "head.dense",
        "transform/norm": "head.norm",
        "lm/bias": "decoder.bias",
        **dict.fromkeys(["classifier", "tagger", "span"], "classifier"),
    },
)
