"""Linear maps and norms whose parameters name their logical axes."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn import initializers
from jaxtyping import Array, Float


def parameter(
    module: nn.Module, name: str, init: Callable[..., Array], **axes: int
) -> Float[Array, "..."]:
    """A float32 parameter: `parameter(self, "kernel", init, width=768, mlp=3072)`."""
    named: Callable[..., Array] = nn.with_logical_partitioning(init, tuple(axes))  # type: ignore[assignment]
    return module.param(name, named, tuple(axes.values()), jnp.float32)


def normal(std: float) -> initializers.Initializer:
    return initializers.truncated_normal(std)


class Dense(nn.Module):
    """x @ kernel + bias, in the dtype of x."""

    outputs: int
    std: float = 0.02
    axes: tuple[str, str] = ("width", "outputs")
    use_bias: bool = True
    kernel_init: Callable[..., Array] | None = None  # in place of a normal of `std`

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        rows, columns = {self.axes[0]: x.shape[-1]}, {self.axes[1]: self.outputs}
        init = self.kernel_init or normal(self.std)
        y = x @ parameter(self, "kernel", init, **rows, **columns).astype(x.dtype)
        if self.use_bias:
            y += parameter(self, "bias", initializers.zeros, **columns).astype(x.dtype)
        return y


class Norm(nn.Module):
    """Layer normalisation, computed in float32."""

    epsilon: float

    @nn.compact
    def __call__(self, x: Float[Array, "*batch width"]) -> Float[Array, "*batch width"]:
        scale = parameter(self, "scale", initializers.ones, features=x.shape[-1])
        bias = parameter(self, "bias", initializers.zeros, features=x.shape[-1])

        @jax.checkpoint  # cheaper to redo than to keep its float32 copies for the backward pass
        def normalise(x: Array, scale: Array, bias: Array) -> Array:
            y = x.astype(jnp.float32)
            y -= y.mean(-1, keepdims=True)
            y *= jax.lax.rsqrt(jnp.square(y).mean(-1, keepdims=True) + self.epsilon)
            return (y * scale + bias).astype(x.dtype)

        return normalise(x, scale, bias)
