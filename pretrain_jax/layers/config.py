"""The fields by which Transformer families differ."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from pretrain_jax.attention import Mask, parse_mask, same_document
from pretrain_jax.attention.attend import ROUTES
from pretrain_jax.attention.masks import Scattered
from pretrain_jax.errors import UserError, choose, require

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}
_CHOICES = {
    "activation": tuple(ACTIVATIONS),
    "biases": ("all", "mlp", "none"),
    "positions": ("learned", "sinusoidal", "axial", "rotary", "bucketed", "relative"),
    "norm": ("layer", "unbiased", "rms"),
    "norm_place": ("pre", "post"),
    "dtype": ("auto", "float32", "bfloat16", "float16"),
    "route": ROUTES,
}
_LISTS = {"masks": str, "languages": str, "rotary_bases": float}
_LISTS |= dict.fromkeys(["cutoffs", "axial", "hash_rounds", "hash_buckets"], int)

# Fields that a trained model can change without becoming another function of its weights.
COMPUTE_FIELDS = ("dtype", "remat", "route", "mlp_chunk")
TRAINING_FIELDS = (
    "dropout",
    "attention_dropout",
    "drop_inner",
    "generator_ratio",
    "init_std",
    "language",
    "local_init",
    "memory",
    "position_std",
    "scale_residual_init",
)


@dataclasses.dataclass(frozen=True)
class TransformerConfig:
    """The defaults are BERT-base's. The layers take `masks` and the like in turn."""

    vocab_size: int = 30_522
    max_length: int = 512
    layers: int = 12
    width: int = 768
    heads: int = 12
    head_width: int = 0  # if it is not width / heads
    mlp_ratio: float = 4.0
    share_layers: bool = False
    masks: tuple[str, ...] = ("full()",)  # for `parse_mask`; documents never see each other

    encoder_layers: int = 0  # of an encoder that every layer also attends to
    source_layers: int = 0  # of one more, which stands in for that encoder's token table (BART)
    generator_ratio: float = 0.0  # the width of ELECTRA's generator, as a share

    embed_width: int = 0  # if set, embeddings have this width and are projected to `width`
    embed_norm: bool = True
    embed_scale: bool = False  # tokens times sqrt(width)
    segments: int = 2
    languages: tuple[str, ...] = ()  # each has an embedding (XLM)
    language: str = ""  # of tokens that have no `language` feature
    extra_tokens: int = 0  # learned vectors before each row (ETC)
    query_stream: bool = False  # a learned vector for queries that have no token (XLNet)
    tie_output: bool = True  # score tokens with the input embeddings
    cutoffs: tuple[int, ...] = ()  # the ids at which an adaptive softmax's clusters begin

    positions: str = "learned"  # see `positions.py`
    position_offset: int = 0  # unused rows at the top of the position table
    axial: tuple[int, ...] = ()  # the length of a line, and the width of the lines' table
    rotary_bases: tuple[float, ...] = (10_000.0,)
    max_distance: int = 0  # bucketed and relative positions tell no farther ones apart

    scale_scores: bool = True  # by 1/sqrt(head size)
    memory: int = 0  # states that are kept from one segment for the next (Transformer-XL)
    global_projections: bool = False  # global queries have weights of their own (Longformer)
    hash_rounds: tuple[int, ...] = (0,)  # of LSH attention; 0 is the usual kind
    hash_buckets: tuple[int, ...] = (32,)  # factors of their number
    hash_chunk: int = 64

    activation: str = "gelu_tanh"
    gated: bool = False
    biases: str = "all"  # which linear maps of a layer have one
    norm: str = "layer"
    norm_place: str = "post"  # "pre" also adds a norm after the last layer
    norm_epsilon: float = 1e-12
    reversible: bool = False  # two residual streams, which leave side by side (Reformer)

    dropout: float = 0.1
    attention_dropout: float = 0.1
    drop_inner: bool = False  # `dropout` inside the MLP too
    init_std: float = 0.02  # 0 scales each matrix by its inputs (T5)
    position_std: float = 0.02
    scale_residual_init: bool = False  # by 1/sqrt(2 * layers)
    local_init: bool = False  # heads start on their neighbours; see `local_init.py`

    dtype: str = "auto"  # bfloat16 on an accelerator, else float32; weights are always float32
    remat: bool = False
    mlp_chunk: int = 0  # the MLP takes this many positions at a time
    route: str = "auto"

    def __post_init__(self) -> None:
        for name, kind in _LISTS.items():
            try:
                object.__setattr__(self, name, tuple(map(kind, getattr(self, name))))
            except ValueError:
                raise UserError(f"model.{name} takes numbers.") from None
        for name, options in _CHOICES.items():
            choose(f"model.{name}", getattr(self, name), dict.fromkeys(options))
        for name, value in vars(self).items():
            numbers = [x for x in (value if name in _LISTS else [value]) if not isinstance(x, str)]
            require(min(numbers, default=0) >= 0, f"model.{name} cannot be negative.")
        needed = "vocab_size max_length layers width heads mlp_ratio masks rotary_bases hash_rounds"
        for name in (*needed.split(), "hash_buckets", "hash_chunk"):
            require(getattr(self, name), f"model.{name} must be positive, and not empty.")
        for name in ("dropout", "attention_dropout"):
            require(getattr(self, name) < 1, f"model.{name} must be at least 0 and below 1.")
        if self.language and self.languages:
            choose("language", self.language, dict.fromkeys(self.languages))
        for holds, message in self._rules():
            require(holds, message)

    def _rules(self) -> list[tuple[object, str]]:
        is_even, kind = self.head_size % 2 == 0, self.positions
        return [
            (
                self.head_width or self.width % self.heads == 0,
                f"model.width ({self.width}) must be a multiple of model.heads ({self.heads}).",
            ),
            (
                not self.local_init
                or (
                    is_even and kind in ("learned", "rotary") and self.head_size <= self.table_width
                ),
                "model.local_init needs learned or rotary positions, and heads of an even size "
                "within the embeddings' width. Set it to false.",
            ),
            (kind != "rotary" or is_even, "Rotary positions need heads of an even size."),
            (kind != "bucketed" or self.max_distance > 16, "model.max_distance must pass 16."),
            (
                kind not in ("sinusoidal", "relative") or self.table_width % 2 == 0,
                f"{kind.capitalize()} positions need an even model.width.",
            ),
            (
                kind != "axial"
                or (len(self.axial) == 2 and all(self.axial) and self.axial[1] < self.table_width),
                "model.axial is the length of a line, and a width below model.width.",
            ),
            (
                not self.memory or kind in ("relative", "bucketed"),
                "model.memory needs relative or bucketed model.positions.",
            ),
            (
                list(self.cutoffs) == sorted(set(self.cutoffs) - {0}),
                "model.cutoffs must be positive, and rise.",
            ),
            (
                all(n and n % 2 == 0 for n in self.hash_buckets)
                and math.prod(self.hash_buckets) <= 2**16,
                "model.hash_buckets must be even, and multiply to at most 65,536.",
            ),
            (
                not self.reversible
                or (self.norm_place == "pre" and not (self.memory or self.encoder_layers)),
                "Reversible layers need model.norm_place='pre', no memory and no encoder.",
            ),
            (
                kind not in ("relative", "bucketed")
                or not (self.reversible or any(self.hash_rounds)),
                f"LSH and reversible layers cannot have {kind} positions.",
            ),
            (
                not (self.reversible and self.tie_output),
                "Reversible layers double the width, so model.tie_output must be false.",
            ),
        ]

    def replace(self, **fields: Any) -> "TransformerConfig":
        return dataclasses.replace(self, **fields)

    def mask(self, depth: int) -> Mask:
        return parse_mask(self.masks[depth % len(self.masks)]) & same_document()

    def scattered(self) -> list[Scattered]:
        return [part for text in self.masks if (part := parse_mask(text).scattered())]

    def language_number(self) -> int:
        require(
            self.language or not self.languages,
            f"This model needs its text's language. Give --language {'|'.join(self.languages)}.",
        )
        return self.languages.index(self.language) if self.languages else 0

    @property
    def head_size(self) -> int:
        return self.head_width or self.width // self.heads

    @property
    def mlp_width(self) -> int:
        return round(self.width * self.mlp_ratio)

    @property
    def table_width(self) -> int:
        return self.embed_width or self.width

    @property
    def residual_std(self) -> float:
        return self.init_std * ((2 * self.layers) ** -0.5 if self.scale_residual_init else 1)

    @property
    def compute_dtype(self) -> jnp.dtype:
        if self.dtype != "auto":
            return jnp.dtype(self.dtype)
        return jnp.dtype("float32" if jax.default_backend() == "cpu" else "bfloat16")
