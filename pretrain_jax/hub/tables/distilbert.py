"""DistilBERT in transformers."""

from pretrain_jax import models
from pretrain_jax.hub.table import Table
from pretrain_jax.hub.tables.bert import EMBEDDINGS, ENCODER_CLASSES, TASK_HEADS

DISTILBERT = Table(
    models.DISTILBERT,
    model_type="distilbert",
    class_prefix="DistilBert",
    classes=ENCODER_CLASSES | {"Model": ()},
    fields={
        "vocab_size": "vocab_size",
        "position_rows": "max_position_embeddings",
        "layers": "n_layers",
        "width": "dim",
        "heads": "n_heads",
        "mlp_width": "hidden_dim",
        "activation": "activation",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
        "init_std": "initializer_range",
    },
    base="distilbert",
    output="vocab_projector",
    names={
        **EMBEDDINGS,
        **TASK_HEADS,
        "layer/attention/query": "@transformer.layer.{}.attention.q_lin",
        "layer/attention/key": "@transformer.layer.{}.attention.k_lin",
        "layer/attention/value": "@transformer.layer.{}.attention.v_lin",
        "layer/attention/out": "@transformer.layer.{}.attention.out_lin",
        "layer/attention_norm": "@transformer.layer.{}.sa_layer_norm",
        "layer/mlp/up": "@transformer.layer.{}.ffn.lin1",
        "layer/mlp/down": "@transformer.layer.{}.ffn.lin2",
        "layer/mlp_norm": "@transformer.layer.{}.output_layer_norm",
        "pooler": "pre_classifier",
        "lm/dense": "vocab_transform",
        "lm/norm": "vocab_layer_norm",
        "lm/bias": "vocab_projector.bias",
    },
)
