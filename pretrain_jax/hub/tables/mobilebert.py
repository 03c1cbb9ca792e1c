"""MobileBERT in transformers."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from pretrain_jax import models
from pretrain_jax.errors import choose, require
from pretrain_jax.hub.tables import bert
from pretrain_jax.layers import TransformerConfig

_LAYER, _MOST_MLPS = "@encoder.layer.{}.", 16
_NORMS = {"no_norm": "affine", "layer_norm": "layer"}


def _read(theirs: Mapping[str, Any]) -> dict[str, Any]:
    norm = choose("normalization_type", theirs["normalization_type"], _NORMS)
    require(
        norm == "affine" or theirs["layer_norm_eps"] == 1e-5,
        "Some layer norms of transformers' MobileBert always have an epsilon of 1e-5, "
        "so the others need it too.",
    )
    require(
        theirs["key_query_shared_bottleneck"]
        or theirs["intra_bottleneck_size"] == theirs["hidden_size"],
        "transformers' MobileBert cannot run queries and keys that have no bottleneck.",
    )
    require(theirs["num_feedforward_networks"] <= _MOST_MLPS, f"{_MOST_MLPS} MLPs are the most.")
    return {
        "norm": norm,
        "mlp_ratio": theirs["intermediate_size"] / theirs["intra_bottleneck_size"],
    }


def _write(config: TransformerConfig) -> dict[str, Any]:
    require(config.bottleneck, "A MobileBERT without model.bottleneck cannot be exported.")
    return {"normalization_type": "no_norm" if config.norm == "affine" else "layer_norm"}


def _mlp(ours: str, theirs: str) -> dict[str, str]:
    return {
        f"layer/{ours}/up": f"{_LAYER}{theirs}intermediate.dense",
        f"layer/{ours}/down": f"{_LAYER}{theirs}output.dense",
        f"layer/{ours}_norm": f"{_LAYER}{theirs}output.LayerNorm",
    }


def _bottleneck(ours: str, theirs: str) -> dict[str, str]:
    return {
        f"layer/{ours}": f"{_LAYER}{theirs}.dense",
        f"layer/{ours}_norm": f"{_LAYER}{theirs}.LayerNorm",
    }


_FIXED = {
    "trigram_input": True,
    "use_bottleneck": True,
    "use_bottleneck_attention": False,
    "tie_word_embeddings": True,
}
POOLED_MOBILEBERT = replace(
    bert.BERT,
    family=models.POOLED_MOBILEBERT,
    model_type="mobilebert",
    class_prefix="MobileBert",
    fields={
        **bert.BERT.fields,
        "embed_width": "embedding_size",
        "bottleneck": "intra_bottleneck_size",
        "narrow_queries": "key_query_shared_bottleneck",
        "mlps": "num_feedforward_networks",
    },
    defaults={
        "hidden_size": 512,
        "intermediate_size": 512,
        "intra_bottleneck_size": 128,
        "key_query_shared_bottleneck": True,
        "num_feedforward_networks": 4,
        "normalization_type": "no_norm",
        "layer_norm_eps": 1e-12,
    },
    fixed=_FIXED | {"classifier_activation": True},
    base="mobilebert",
    names={
        **bert.BERT.names,
        **{k: v for n in range(_MOST_MLPS) for k, v in _mlp(f"mlp_{n}", f"ffn.{n}.").items()},
        **_bottleneck("narrow", "bottleneck.input"),
        **_bottleneck("narrow_queries", "bottleneck.attention"),
        **_bottleneck("widen", "output.bottleneck"),
        "embeddings/project": "@embeddings.embedding_transformation",
        "lm/rest": "cls.predictions.dense.weight^",
    },
    read=_read,
    write=_write,
)
MOBILEBERT = replace(
    POOLED_MOBILEBERT,
    family=models.MOBILEBERT,
    classes={
        name: tuple(head for head in heads if head != "pooler")
        for name, heads in bert.BERT.classes.items()
    },
    fixed=_FIXED | {"classifier_activation": False},
    names={ours: theirs for ours, theirs in POOLED_MOBILEBERT.names.items() if ours != "pooler"},
    ignored=r"(mobilebert\.)?pooler\..*",
    write=lambda config: _write(config) | {"classifier_activation": False},
    variant=lambda theirs: "pooled_mobilebert" * theirs.get("classifier_activation", True),
)
