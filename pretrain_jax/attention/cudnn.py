"""The cuDNN route. This is the only file that uses JAX's private cuDNN module.

The public `jax.nn.dot_product_attention` has no dropout. cuDNN's own dropout ignores JAX keys, so
a recomputed layer would drop other weights, and it aborts the process inside a command buffer.
Only a caller that rules out both may ask for it.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

# A jit that holds cuDNN's dropout must be compiled with these.
DROPOUT_COMPILER_OPTIONS = {"xla_gpu_enable_command_buffer": ""}


def available() -> bool:
    """Whether the default device is an NVIDIA GPU of Ampere or later."""
    device = jax.devices()[0]
    capability = str(getattr(device, "compute_capability", ""))
    return device.platform == "gpu" and capability[:1].isdigit() and float(capability) >= 8


def supports(dtype: jnp.dtype, head_size: int, *lengths: int) -> bool:
    half = dtype in (jnp.bfloat16, jnp.float16)
    return half and head_size <= 128 and head_size % 8 == 0 and all(n % 2 == 0 for n in lengths)


def attend(
    q: Float[Array, "batch q heads size"],
    k: Float[Array, "batch k heads size"],
    v: Float[Array, "batch k heads size"],
    visible: Bool[Array, "#batch #heads q k"],
    bias: Float[Array, "batch heads q k"] | None,
    scale: float,
    is_causal: bool,
    dropout: float,
) -> Float[Array, "batch q heads size"]:
    from jax._src.cudnn import fused_attention_stablehlo as fused

    return fused.dot_product_attention(
        q,
        k,
        v,
        bias=None if bias is None else bias.astype(q.dtype),
        mask=visible,
        scale=scale,
        mask_type=fused.MaskType.CAUSAL if is_causal else fused.MaskType.NO_MASK,
        dropout_rate=dropout,
    )
