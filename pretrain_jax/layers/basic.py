"""Linear maps and norms whose parameters name their logical axes."""

import math
from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.nn import initializers
from jaxtyping import Array, Float


def parameter(
    module: nn.Module, name: str, init: Callable[..., Array], **axes: int
) -> Float[Array, "..."]:
    """A float32 parameter: `parameter(self, "weight", init, mlp=3072, width=768)`."""
    named: Callable[..., Array] = nn.with_logical_partitioning(init, tuple(axes))  # type: ignore[assignment]
    return module.param(name, named, tuple(axes.values()), jnp.float32)


def normal(std: float) -> initializers.Initializer:
    return initializers.truncated_normal(std)


def linear(
    x: Float[Array, "*batch inputs"],
    weight: Float[Array, "outputs inputs"],
    dtype: jnp.dtype | None = None,
) -> Float[Array, "*batch outputs"]:
    if jax.default_backend() != "cpu" or not 1 < math.prod(x.shape[:-1]) <= 64:
        return jnp.einsum("...i,oi->...o", x, weight, preferred_element_type=dtype)
    # A CPU repacks a product's right operand each time. For the few rows of a decoding step, it
    # is twice as fast if that is x. The barrier keeps XLA from swapping the two back.
    columns = jax.lax.dot_general(
        weight, x.reshape(-1, x.shape[-1]), (((1,), (1,)), ((), ())), preferred_element_type=dtype
    )
    return jax.lax.optimization_barrier(columns).T.reshape(*x.shape[:-1], -1)


class Dense(nn.Module):
    """x @ weight.T + bias, in the dtype of x."""

    outputs: int
    std: float = 0.02
    axes: tuple[str, str] = ("width", "outputs")  # of the input and the output
    use_bias: bool = True
    weight_init: Callable[..., Array] | None = None  # in place of a normal of `std`

    @nn.compact
    def __call__(self, x: Float[Array, "*batch inputs"]) -> Float[Array, "*batch outputs"]:
        inputs, outputs = {self.axes[0]: x.shape[-1]}, {self.axes[1]: self.outputs}
        init = self.weight_init or normal(self.std)
        y = linear(x, parameter(self, "weight", init, **outputs, **inputs).astype(x.dtype))
        if self.use_bias:
            y += parameter(self, "bias", initializers.zeros, **outputs).astype(x.dtype)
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
