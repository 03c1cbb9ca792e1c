"""Longformer and BigBird in transformers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pretrain_jax import models
from pretrain_jax.errors import require
from pretrain_jax.hub.table import by_layer, number_in, turns
from pretrain_jax.hub.tables.bert import BERT
from pretrain_jax.hub.tables.roberta import ROBERTA
from pretrain_jax.layers import TransformerConfig
from pretrain_jax.models import bigbird, longformer


def _read_windows(theirs: Mapping[str, Any]) -> dict[str, Any]:
    windows = theirs.get("attention_window", 512)
    windows = windows if isinstance(windows, list) else [windows]
    return {"masks": turns([longformer.pattern(window // 2) for window in windows])}


def _write_windows(config: TransformerConfig) -> dict[str, Any]:
    masks = by_layer(config.masks, config)
    return {"attention_window": [2 * number_in(text, "sliding_window") for text in masks]}


LONGFORMER = replace(
    ROBERTA,
    family=models.LONGFORMER,
    model_type="longformer",
    class_prefix="Longformer",
    read=_read_windows,
    write=_write_windows,
    base="longformer",
    names={
        **ROBERTA.names,
        **{
            f"layer/attention/global_{name}": f"@encoder.layer.{{}}.attention.self.{name}_global"
            for name in ("query", "key", "value")
        },
    },
)


def _read_blocks(theirs: Mapping[str, Any]) -> dict[str, Any]:
    require(
        "Sequence" not in str(theirs.get("architectures")) or theirs["hidden_act"] == "gelu_new",
        "A BigBird classifier is implemented only with hidden_act='gelu_new'.",
    )
    is_full = theirs.get("attention_type") == "original_full"
    blocks = bigbird.itc(theirs.get("block_size", 64), theirs.get("num_random_blocks", 3))
    return {
        "masks": ["full()" if is_full else blocks],
        "embed_scale": theirs.get("rescale_embeddings", False),
    }


def _write_blocks(config: TransformerConfig) -> dict[str, Any]:
    size = number_in(config.masks[0], "block_window")
    return {
        "attention_type": "block_sparse" if size else "original_full",
        "block_size": size or 64,
        "num_random_blocks": number_in(config.masks[0], "random_blocks", 1),
        "rescale_embeddings": config.embed_scale,
    }


BIGBIRD = replace(
    BERT,
    family=models.BIGBIRD,
    model_type="big_bird",
    class_prefix="BigBird",
    # Its reader has a further MLP, which ours has not.
    classes={name: heads for name, heads in BERT.classes.items() if "span" not in heads},
    read=_read_blocks,
    write=_write_blocks,
    defaults={"hidden_act": "gelu_new"},
    fixed={**BERT.fixed, "use_bias": True},
    names={**BERT.names, "pooler": "@pooler"},
    class_names=ROBERTA.class_names,
    idle=lambda config: {"@pooler.weight": (config.width,) * 2, "@pooler.bias": (config.width,)},
)
