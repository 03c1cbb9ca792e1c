"""The fields by which Transformer families differ."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from pretrain_jax.attention.attend import ROUTES
from pretrain_jax.errors import choose, require

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "gelu": lambda x: 0.5 * x * (1 + jax.lax.erf(x * 0.5**0.5)),
    "gelu_tanh": functools.partial(jax.nn.gelu, approximate=True),
    "relu": jax.nn.relu,
    "silu": jax.nn.silu,
    "tanh": jnp.tanh,
}
_CHOICES = {
    "activation": tuple(ACTIVATIONS),
    "norm_place": ("pre", "post"),
    "dtype": ("auto", "float32", "bfloat16", "float16"),
    "route": ROUTES,
}

# Fields that a trained model can change without becoming another function of its weights.
COMPUTE_FIELDS = ("dtype", "remat", "route")
TRAINING_FIELDS = (
    "dropout",
    "attention_dropout",
    "init_std",
    "local_init",
    "position_std",
    "scale_residual_init",
)


@dataclasses.dataclass(frozen=True)
class TransformerConfig:
    """The defaults are BERT-base's."""

    vocab_size: int = 30_522
    max_length: int = 512
    layers: int = 12
    width: int = 768
    heads: int = 12
    mlp_ratio: float = 4.0
    share_layers: bool = False
    # Expressions for `parse_mask`, taken by the layers in turn. Documents never see each other.
    masks: tuple[str, ...] = ("full()",)

    embed_width: int = 0  # if set, embeddings have this width and are projected to `width`
    embed_norm: bool = True
    segments: int = 2
    position_offset: int = 0  # unused rows at the top of the position table
    tie_output: bool = True  # score tokens with the input embeddings

    activation: str = "gelu_tanh"
    norm_place: str = "post"  # "pre" also adds a norm after the last layer
    norm_epsilon: float = 1e-12

    dropout: float = 0.1
    attention_dropout: float = 0.1
    init_std: float = 0.02
    position_std: float = 0.02
    scale_residual_init: bool = False  # by 1/sqrt(2 * layers)
    local_init: bool = False  # heads start on their neighbours; see `local_init.py`

    dtype: str = "auto"  # bfloat16 on an accelerator, else float32; weights are always float32
    remat: bool = False
    route: str = "auto"

    def __post_init__(self) -> None:
        object.__setattr__(self, "masks", tuple(self.masks))
        for name, options in _CHOICES.items():
            choose(f"model.{name}", getattr(self, name), dict.fromkeys(options))
        for name in ("vocab_size", "max_length", "layers", "width", "heads", "mlp_ratio"):
            require(getattr(self, name) > 0, f"model.{name} must be positive.")
        for name in ("dropout", "attention_dropout"):
            require(0 <= getattr(self, name) < 1, f"model.{name} must be at least 0 and below 1.")
        require(self.masks, "model.masks is empty. Use ('full()',) for no mask.")
        require(
            self.width % self.heads == 0,
            f"model.width ({self.width}) must be a multiple of model.heads ({self.heads}).",
        )
        require(
            not self.local_init or (self.head_size % 2 == 0 and not self.embed_width),
            "model.local_init needs heads of an even size and no embed_width. Set it to false.",
        )

    def replace(self, **fields: Any) -> "TransformerConfig":
        return dataclasses.replace(self, **fields)

    @property
    def head_size(self) -> int:
        return self.width // self.heads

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
