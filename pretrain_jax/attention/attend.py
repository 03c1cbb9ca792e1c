"""The one attention function, and its choice of route."""

import jax.numpy as jnp
from jaxtyping import Array, Float

from pretrain_jax.attention import cudnn, dense
from pretrain_jax.attention.biases import Bias
from pretrain_jax.attention.masks import Mask, full
from pretrain_jax.attention.tokens import Tokens
from pretrain_jax.errors import require
from pretrain_jax.noise import Noise

ROUTES = ("auto", "dense", "cudnn")


def choose_route(dtype: jnp.dtype, head_size: int, *lengths: int, needs_keys: bool) -> str:
    """The fastest route here. `needs_keys` says that dropout must follow its JAX key."""
    fast = not needs_keys and cudnn.supports(dtype, head_size, *lengths) and cudnn.available()
    return "cudnn" if fast else "dense"


def attend(
    q: Float[Array, "batch q heads size"],
    k: Float[Array, "batch k heads size"],
    v: Float[Array, "batch k heads size"],
    query_tokens: Tokens,
    key_tokens: Tokens,
    mask: Mask | None = None,
    bias: Bias | None = None,
    *,
    scale: float | None = None,
    dropout: float = 0.0,
    noise: Noise | None = None,
    route: str = "auto",
) -> Float[Array, "batch q heads size"]:
    """softmax(scale * q.k + bias) v over the keys that `mask` shows each query.

    A query that sees nothing gives zeros. `scale` defaults to 1/sqrt(size). `dropout` applies to
    the weights when `noise` has keys; read `cudnn.py` before forcing that route with dropout.
    """
    require(route in ROUTES, f"Unknown attention route {route!r}. Choose from {ROUTES}.")
    _, queries, heads, size = q.shape
    mask, noise = mask or full(), noise or Noise()
    scale = size**-0.5 if scale is None else scale
    dropout = 0.0 if noise.seeds is None else dropout
    if route == "auto":
        route = choose_route(q.dtype, size, queries, k.shape[1], needs_keys=dropout > 0)

    visible = mask.grid(query_tokens, key_tokens, heads)
    blind = ~visible.any(-1, keepdims=True)
    scores = None if bias is None else bias.grid(query_tokens, key_tokens, heads)
    if route == "cudnn":
        # cuDNN's gradients are wrong for an empty row, and its diagonal is that of self-attention.
        is_causal = mask.is_causal and query_tokens is key_tokens
        out = cudnn.attend(q, k, v, visible | blind, scores, scale, is_causal, dropout)
    else:
        out = dense.mix(noise.drop(dense.weights(q, k, visible, scores, scale), dropout), v)
    return jnp.where(blind.swapaxes(1, 2), 0, out)


def attention_weights(
    q: Float[Array, "batch q heads size"],
    k: Float[Array, "batch k heads size"],
    query_tokens: Tokens,
    key_tokens: Tokens,
    mask: Mask | None = None,
    bias: Bias | None = None,
    *,
    scale: float | None = None,
) -> Float[Array, "batch heads q k"]:
    """The weights that `attend` gives each key, for those who want to look at them."""
    heads, size = q.shape[2:]
    visible = (mask or full()).grid(query_tokens, key_tokens, heads)
    scores = None if bias is None else bias.grid(query_tokens, key_tokens, heads)
    return visible * dense.weights(q, k, visible, scores, size**-0.5 if scale is None else scale)
