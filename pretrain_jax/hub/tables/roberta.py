"""RoBERTa and XLM-R in transformers."""

from dataclasses import replace

from pretrain_jax import models
from pretrain_jax.hub.tables.bert import BERT, ENCODER, ENCODER_CLASSES, TASK_HEADS

ROBERTA = replace(
    BERT,
    family=models.ROBERTA,
    model_type="roberta",
    class_prefix="Roberta",
    classes=ENCODER_CLASSES,
    base="roberta",
    output="lm_head.decoder",
    names={
        **ENCODER,
        **TASK_HEADS,
        "lm/dense": "lm_head.dense",
        "lm/norm": "lm_head.layer_norm",
        "lm/bias": "lm_head.bias",
    },
    class_names={
        "ForSequenceClassification": {
            "pooler": "classifier.dense",
            "classifier": "classifier.out_proj",
        }
    },
)

XLM_R = replace(ROBERTA, family=models.XLM_R, model_type="xlm-roberta", class_prefix="XLMRoberta")
