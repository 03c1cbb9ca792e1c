"""XLNet in transformers."""

from pretrain_jax import models
from pretrain_jax.hub.table import Shape, Table
from pretrain_jax.hub.tables.bert import TASK_HEADS
from pretrain_jax.layers import TransformerConfig

_ATTENTION = "@layer.{}.rel_attn."


def _shape(name: str, ours: Shape, config: TransformerConfig) -> Shape:
    if name[-2:] in (".q", ".k", ".v", ".o", ".r"):
        return config.width, config.heads, config.head_size
    return (1, *ours) if name.endswith("mask_emb") else ours


XLNET = Table(
    models.XLNET,
    model_type="xlnet",
    class_prefix="XLNet",
    classes={
        "Model": (),
        "LMHeadModel": ("lm",),
        "ForSequenceClassification": ("pooler", "classifier"),
        "ForTokenClassification": ("tagger",),
        "ForQuestionAnsweringSimple": ("span",),
    },
    fields={
        "vocab_size": "vocab_size",
        "layers": "n_layer",
        "width": "d_model",
        "heads": "n_head",
        "mlp_width": "d_inner",
        "activation": "ff_activation",
        "norm_epsilon": "layer_norm_eps",
        "dropout": ("dropout", "summary_last_dropout"),
        "memory": "mem_len",
        "init_std": "initializer_range",
    },
    # It has no limit on length, so ours is kept in a key that transformers ignores.
    read=lambda theirs: {
        "max_distance": max(0, theirs.get("clamp_len", -1)),
        "max_length": theirs.get("longest_input", 512),
    },
    write=lambda config: {
        "clamp_len": config.max_distance or -1,
        "longest_input": config.max_length,
        "d_head": config.head_size,
    },
    shape=_shape,
    defaults={"d_model": 1024, "n_head": 16, "n_layer": 24, "d_inner": 4096},
    fixed={
        "attn_type": "bi",
        "bi_data": False,
        "summary_type": "last",
        "summary_activation": "tanh",
    },
    base="transformer",
    output="lm_loss",
    names={
        **TASK_HEADS,
        "embeddings/tokens": "@word_embedding.weight",
        "embeddings/query": "@mask_emb",
        "layer/attention/query/weight": _ATTENTION + "q^",
        "layer/attention/key/weight": _ATTENTION + "k^",
        "layer/attention/value/weight": _ATTENTION + "v^",
        "layer/attention/position/weight": _ATTENTION + "r^",
        "layer/attention/out/weight": _ATTENTION + "o",
        "layer/attention/content_bias": _ATTENTION + "r_w_bias",
        "layer/attention/position_bias": _ATTENTION + "r_r_bias",
        "layer/attention/segment_bias": _ATTENTION + "r_s_bias",
        "layer/attention/segments": _ATTENTION + "seg_embed",
        "layer/attention_norm": _ATTENTION + "layer_norm",
        "layer/mlp/up": "@layer.{}.ff.layer_1",
        "layer/mlp/down": "@layer.{}.ff.layer_2",
        "layer/mlp_norm": "@layer.{}.ff.layer_norm",
        "lm/bias": "lm_loss.bias",
        "pooler": "sequence_summary.summary",
        "classifier": "logits_proj",
    },
)
