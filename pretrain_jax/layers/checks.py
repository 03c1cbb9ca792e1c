"""Which values of a Transformer's fields make sense, alone and together."""

import math
from typing import Any

from pretrain_jax.attention.attend import ROUTES
from pretrain_jax.errors import choose, require
from pretrain_jax.layers.backbone import DTYPES
from pretrain_jax.layers.basic import ACTIVATIONS

_CHOICES = {
    "activation": tuple(ACTIVATIONS),
    "biases": ("all", "mlp", "none"),
    "positions": ("learned", "sinusoidal", "axial", "rotary", "bucketed", "relative"),
    "norm": ("layer", "unbiased", "rms", "affine"),
    "norm_place": ("pre", "post"),
    "dtype": DTYPES,
    "route": ROUTES,
}


def check(config: Any) -> None:
    for name, options in _CHOICES.items():
        choose(f"model.{name}", getattr(config, name), dict.fromkeys(options))
    for name, value in vars(config).items():
        numbers = [
            x for x in (value if isinstance(value, tuple) else [value]) if not isinstance(x, str)
        ]
        require(min(numbers, default=0) >= 0, f"model.{name} cannot be negative.")
    needed = "vocab_size max_length layers width heads mlp_ratio masks rotary_bases hash_rounds"
    for name in (*needed.split(), "hash_buckets", "hash_chunk", "mlps"):
        require(getattr(config, name), f"model.{name} must be positive, and not empty.")
    for name in ("dropout", "attention_dropout"):
        require(getattr(config, name) < 1, f"model.{name} must be at least 0 and below 1.")
    if config.language and config.languages:
        choose("language", config.language, dict.fromkeys(config.languages))
    for holds, message in _rules(config):
        require(holds, message)


def _rules(config: Any) -> list[tuple[object, str]]:
    is_even, kind = config.head_size % 2 == 0, config.positions
    return [
        (
            config.head_width or config.width % config.heads == 0,
            f"model.width ({config.width}) must be a multiple of model.heads ({config.heads}).",
        ),
        (
            config.bottleneck % config.heads == 0 or config.head_width,
            f"model.bottleneck must be a multiple of model.heads ({config.heads}).",
        ),
        (
            not config.trigrams or config.embed_width <= config.width,
            "With trigrams, model.embed_width may be at most model.width.",
        ),
        (
            config.bottleneck or not (config.narrow_queries or config.mlps > 1),
            "model.narrow_queries and model.mlps need a model.bottleneck.",
        ),
        (
            not (config.bottleneck or config.trigrams)
            or (
                (kind, config.norm_place, config.masks) == ("learned", "post", ("full()",))
                and not (config.encoder_layers or config.local_init or any(config.hash_rounds))
            ),
            "Bottlenecks and trigrams are for BERT's kind of layers: learned positions, post-norm "
            "and the full() mask, with no encoder, LSH or local_init.",
        ),
        (
            not config.local_init
            or (
                is_even and kind in ("learned", "rotary") and config.head_size <= config.table_width
            ),
            "model.local_init needs learned or rotary positions, and heads of an even size "
            "within the embeddings' width. Set it to false.",
        ),
        (kind != "rotary" or is_even, "Rotary positions need heads of an even size."),
        (kind != "bucketed" or config.max_distance > 16, "model.max_distance must pass 16."),
        (
            kind not in ("sinusoidal", "relative") or config.table_width % 2 == 0,
            f"{kind.capitalize()} positions need an even model.width.",
        ),
        (
            kind != "axial"
            or (
                len(config.axial) == 2
                and all(config.axial)
                and config.axial[1] < config.table_width
            ),
            "model.axial is the length of a line, and a width below model.width.",
        ),
        (
            not config.memory or kind in ("relative", "bucketed"),
            "model.memory needs relative or bucketed model.positions.",
        ),
        (
            list(config.cutoffs) == sorted(set(config.cutoffs) - {0}),
            "model.cutoffs must be positive, and rise.",
        ),
        (
            all(n and n % 2 == 0 for n in config.hash_buckets)
            and math.prod(config.hash_buckets) <= 2**16,
            "model.hash_buckets must be even, and multiply to at most 65,536.",
        ),
        (
            not config.reversible
            or (config.norm_place == "pre" and not (config.memory or config.encoder_layers)),
            "Reversible layers need model.norm_place='pre', no memory and no encoder.",
        ),
        (
            kind not in ("relative", "bucketed")
            or not (config.reversible or any(config.hash_rounds)),
            f"LSH and reversible layers cannot have {kind} positions.",
        ),
        (
            not (config.reversible and config.tie_output),
            "Reversible layers double the width, so model.tie_output must be false.",
        ),
    ]
