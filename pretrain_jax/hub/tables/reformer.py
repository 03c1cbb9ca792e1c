"""Reformer in transformers, as a decoder."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from pretrain_jax import models
from pretrain_jax.errors import require
from pretrain_jax.hub.table import Shape, Table, by_layer, number_in, turns
from pretrain_jax.layers import TransformerConfig
from pretrain_jax.models import reformer

_ATTENTION, _MLP = "@encoder.layers.{}.attention.", "@encoder.layers.{}.feed_forward."


def _read(theirs: Mapping[str, Any]) -> dict[str, Any]:
    require(theirs.get("is_decoder"), "Only a Reformer with is_decoder=true is implemented.")
    kinds = [kind == "lsh" for kind in theirs["attn_layers"]]
    (lines, line) = theirs["axial_pos_shape"]
    chunk = theirs["lsh_attn_chunk_length"]
    length = min(lines * line, theirs["max_position_embeddings"])
    # transformers settles a missing number on its first input; this is its choice for a full row.
    bits = int(math.log2(max(2, 2 * (length // chunk))))
    is_few = 2**bits <= 2 * max(math.isqrt(length // chunk), chunk)
    buckets = theirs.get("num_buckets") or (
        2**bits if is_few else [2 ** (bits // 2), 2 ** (bits - bits // 2)]
    )
    return {
        **reformer.layers(
            list(turns(kinds)), theirs["local_attn_chunk_length"], theirs["num_hashes"]
        ),
        "layers": len(kinds),
        "max_length": length,
        "axial": (line, theirs["axial_pos_embds_dim"][0]),
        "hash_chunk": chunk,
        "hash_buckets": np.ravel(buckets).tolist(),
    }


def _write(config: TransformerConfig) -> dict[str, Any]:
    line, part = config.axial or (1, 1)
    return {
        "is_decoder": True,
        "attn_layers": ["lsh" if n else "local" for n in by_layer(config.hash_rounds, config)],
        "local_attn_chunk_length": max(number_in(text, "chunks") for text in config.masks) or 64,
        "lsh_attn_chunk_length": config.hash_chunk,
        "num_hashes": max(config.hash_rounds) or 1,
        "num_buckets": list(config.hash_buckets),
        "max_position_embeddings": config.max_length,
        "axial_pos_shape": [-(-config.max_length // line), line],
        "axial_pos_embds_dim": [part, config.width - part],
    }


def _shape(name: str, ours: Shape, config: TransformerConfig) -> Shape:
    axial = {"weights.0": (ours[0], 1, ours[-1]), "weights.1": (1, *ours)}
    return axial.get(name[-9:], ours)


REFORMER = Table(
    models.REFORMER,
    model_type="reformer",
    class_prefix="Reformer",
    classes={"Model": (), "ModelWithLMHead": ("lm",)},
    fields={
        "vocab_size": "vocab_size",
        "width": "hidden_size",
        "heads": "num_attention_heads",
        "head_width": "attention_head_size",
        "mlp_width": "feed_forward_size",
        "activation": "hidden_act",
        "norm_epsilon": "layer_norm_eps",
        "dropout": "hidden_dropout_prob",
        "attention_dropout": (
            "local_attention_probs_dropout_prob",
            "lsh_attention_probs_dropout_prob",
        ),
        "init_std": "initializer_range",
    },
    read=_read,
    write=_write,
    shape=_shape,
    fixed={
        "axial_pos_embds": True,
        **dict.fromkeys(["local_num_chunks_before", "lsh_num_chunks_before"], 1),
        **dict.fromkeys(["local_num_chunks_after", "lsh_num_chunks_after"], 0),
    },
    base="reformer",
    output="lm_head.decoder",
    names={
        "embeddings/tokens": "@embeddings.word_embeddings.weight",
        "embeddings/lines": "@embeddings.position_embeddings.weights.0",
        "embeddings/columns": "@embeddings.position_embeddings.weights.1",
        "layer/attention/query": _ATTENTION + "self_attention.query",
        "layer/attention/key": _ATTENTION + "self_attention.key",
        "layer/attention/query_key": _ATTENTION + "self_attention.query_key",
        "layer/attention/value": _ATTENTION + "self_attention.value",
        "layer/attention/out": _ATTENTION + "output.dense",
        "layer/attention_norm": _ATTENTION + "layer_norm",
        "layer/mlp/up": _MLP + "dense.dense",
        "layer/mlp/down": _MLP + "output.dense",
        "layer/mlp_norm": _MLP + "layer_norm",
        "final_norm": "@encoder.layer_norm",
        "lm/bias": "lm_head.bias",
    },
)
