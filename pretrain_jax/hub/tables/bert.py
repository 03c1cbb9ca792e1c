"""BERT in transformers."""

from pretrain_jax import models
from pretrain_jax.hub.table import Table

ENCODER_CLASSES = {
    "Model": ("pooler",),
    "ForMaskedLM": ("lm",),
    "ForSequenceClassification": ("pooler", "classifier"),
    "ForTokenClassification": ("tagger",),
    "ForQuestionAnswering": ("span",),
}
EMBEDDINGS = {
    "embeddings/tokens": "@embeddings.word_embeddings.weight",
    "embeddings/positions": "@embeddings.position_embeddings.weight",
    "embeddings/segments": "@embeddings.token_type_embeddings.weight",
    "embeddings/norm": "@embeddings.LayerNorm",
}
TASK_HEADS = {"classifier": "classifier", "tagger": "classifier", "span": "qa_outputs"}
ENCODER = EMBEDDINGS | {
    "layer/attention/query": "@encoder.layer.{}.attention.self.query",
    "layer/attention/key": "@encoder.layer.{}.attention.self.key",
    "layer/attention/value": "@encoder.layer.{}.attention.self.value",
    "layer/attention/out": "@encoder.layer.{}.attention.output.dense",
    "layer/attention_norm": "@encoder.layer.{}.attention.output.LayerNorm",
    "layer/mlp/up": "@encoder.layer.{}.intermediate.dense",
    "layer/mlp/down": "@encoder.layer.{}.output.dense",
    "layer/mlp_norm": "@encoder.layer.{}.output.LayerNorm",
    "pooler": "@pooler.dense",
}

BERT = Table(
    models.BERT,
    model_type="bert",
    class_prefix="Bert",
    classes=ENCODER_CLASSES | {"ForPreTraining": ("lm", "pooler", "pair")},
    fields={
        "vocab_size": "vocab_size",
        "position_rows": "max_position_embeddings",
        "segments": "type_vocab_size",
        "layers": "num_hidden_layers",
        "width": "hidden_size",
        "heads": "num_attention_heads",
        "mlp_width": "intermediate_size",
        "activation": "hidden_act",
        "norm_epsilon": "layer_norm_eps",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": "attention_probs_dropout_prob",
        "init_std": "initializer_range",
    },
    defaults={"hidden_act": "gelu", "layer_norm_eps": 1e-12},
    fixed={"position_embedding_type": "absolute", "is_decoder": False},
    base="bert",
    output="cls.predictions.decoder",
    names={
        **ENCODER,
        **TASK_HEADS,
        "lm/dense": "cls.predictions.transform.dense",
        "lm/norm": "cls.predictions.transform.LayerNorm",
        "lm/bias": "cls.predictions.bias",
        "pair": "cls.seq_relationship",
    },
)
