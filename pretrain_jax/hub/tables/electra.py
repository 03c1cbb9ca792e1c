"""ELECTRA in transformers. `ForPreTraining` is a discriminator, and `ForMaskedLM` a generator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pretrain_jax import models
from pretrain_jax.hub.tables.bert import BERT, ENCODER, ENCODER_CLASSES, TASK_HEADS
from pretrain_jax.hub.tables.roberta import ROBERTA


def _read(theirs: Mapping[str, Any]) -> dict[str, Any]:
    is_projected = theirs.get("embedding_size", 128) != theirs.get("hidden_size", 256)
    return {} if is_projected else {"embed_width": 0}


ELECTRA = replace(
    BERT,
    family=models.ELECTRA,
    model_type="electra",
    class_prefix="Electra",
    classes=ENCODER_CLASSES | {"Model": (), "ForPreTraining": ("detector",)},
    fields={**BERT.fields, "embed_width": "embedding_size"},
    read=_read,
    ignored=r".*embeddings_project\.\w+",
    base="electra",
    output="generator_lm_head",
    names={
        **ENCODER,
        **TASK_HEADS,
        "embeddings/project": "@embeddings_project",
        "lm/dense": "generator_predictions.dense",
        "lm/norm": "generator_predictions.LayerNorm",
        "lm/bias": "generator_lm_head.bias",
        "detector/dense": "discriminator_predictions.dense",
        "detector/out": "discriminator_predictions.dense_prediction",
    },
    class_names=ROBERTA.class_names,
)
