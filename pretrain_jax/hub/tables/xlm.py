"""XLM in transformers."""

from collections.abc import Mapping
from typing import Any

from pretrain_jax import models
from pretrain_jax.hub.table import Table
from pretrain_jax.hub.tables.bert import TASK_HEADS
from pretrain_jax.layers import TransformerConfig


def _read(theirs: Mapping[str, Any]) -> dict[str, Any]:
    count = theirs.get("n_langs", 1) * theirs.get("use_lang_emb", True)
    names = {number: name for name, number in (theirs.get("lang2id") or {}).items()}
    return {
        "languages": [names.get(n, str(n)) for n in range(count * (count > 1))],
        "activation": "gelu" if theirs.get("gelu_activation", True) else "relu",
    }


def _write(config: TransformerConfig) -> dict[str, Any]:
    return {
        "n_langs": max(1, len(config.languages)),
        "lang2id": {name: n for n, name in enumerate(config.languages)},
        "id2lang": dict(enumerate(config.languages)),
        "gelu_activation": config.activation == "gelu",
    }


XLM = Table(
    models.XLM,
    model_type="xlm",
    class_prefix="XLM",
    classes={
        "Model": (),
        "WithLMHeadModel": ("lm",),
        "ForSequenceClassification": ("classifier",),
        "ForTokenClassification": ("tagger",),
        "ForQuestionAnsweringSimple": ("span",),
    },
    fields={
        "vocab_size": "vocab_size",
        "max_length": "max_position_embeddings",
        "layers": "n_layers",
        "width": "emb_dim",
        "heads": "n_heads",
        "norm_epsilon": "layer_norm_eps",
        "dropout": "dropout",
        "attention_dropout": "attention_dropout",
        "init_std": "init_std",
    },
    read=_read,
    write=_write,
    defaults={"emb_dim": 2048, "n_heads": 16, "vocab_size": 30_145},
    fixed={"causal": False, "asm": False, "summary_type": "first", "summary_activation": None},
    base="transformer",
    output="pred_layer.proj",
    names={
        **TASK_HEADS,
        "embeddings/tokens": "@embeddings.weight",
        "embeddings/positions": "@position_embeddings.weight",
        "embeddings/languages": "@lang_embeddings.weight",
        "embeddings/norm": "@layer_norm_emb",
        "layer/attention/query": "@attentions.{}.q_lin",
        "layer/attention/key": "@attentions.{}.k_lin",
        "layer/attention/value": "@attentions.{}.v_lin",
        "layer/attention/out": "@attentions.{}.out_lin",
        "layer/attention_norm": "@layer_norm1.{}",
        "layer/mlp/up": "@ffns.{}.lin1",
        "layer/mlp/down": "@ffns.{}.lin2",
        "layer/mlp_norm": "@layer_norm2.{}",
        "lm/bias": "pred_layer.proj.bias",
        "classifier": "sequence_summary.summary",
    },
)
