"""ALBERT in transformers."""

from dataclasses import replace

from pretrain_jax import models
from pretrain_jax.hub.tables.bert import BERT, EMBEDDINGS, TASK_HEADS

_LAYER = "@encoder.albert_layer_groups.{}.albert_layers.0."

ALBERT = replace(
    BERT,
    family=models.ALBERT,
    model_type="albert",
    class_prefix="Albert",
    fields={**BERT.fields, "embed_width": "embedding_size"},
    defaults={},
    fixed={"position_embedding_type": "absolute", "num_hidden_groups": 1, "inner_group_num": 1},
    base="albert",
    output="predictions.decoder",
    names={
        **EMBEDDINGS,
        **TASK_HEADS,
        "embeddings/project": "@encoder.embedding_hidden_mapping_in",
        "layer/attention/query": _LAYER + "attention.query",
        "layer/attention/key": _LAYER + "attention.key",
        "layer/attention/value": _LAYER + "attention.value",
        "layer/attention/out": _LAYER + "attention.dense",
        "layer/attention_norm": _LAYER + "attention.LayerNorm",
        "layer/mlp/up": _LAYER + "ffn",
        "layer/mlp/down": _LAYER + "ffn_output",
        "layer/mlp_norm": _LAYER + "full_layer_layer_norm",
        "pooler": "@pooler",
        "lm/dense": "predictions.dense",
        "lm/norm": "predictions.LayerNorm",
        "lm/bias": "predictions.bias",
        "pair": "sop_classifier.classifier",
    },
)
