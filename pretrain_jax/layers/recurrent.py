"""LSTMs over packed rows: the state starts from zeros at each document, in either direction."""

import functools
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from pretrain_jax.attention import Tokens
from pretrain_jax.layers.basic import linear, normal, parameter


class State(NamedTuple):
    cells: Float[Array, "batch cells"]  # in float32, since they add up over many steps
    output: Float[Array, "batch width"]

    def unless(self, resets: Bool[Array, " batch"]) -> "State":
        return State(*(jnp.where(resets[:, None], 0, x) for x in self))


class Weights(NamedTuple):
    """Rows hold the input gate, the forget gate, the candidate and the output gate."""

    input: Float[Array, "gates inputs"]
    bias: Float[Array, " gates"]
    recurrent: Float[Array, "gates width"]
    projection: Float[Array, "width cells"] | None

    def blank(self, batch: int) -> State:
        gates, width = self.recurrent.shape
        return State(jnp.zeros((batch, gates // 4)), jnp.zeros((batch, width), self.bias.dtype))


def _clipped(x: Array, limit: float) -> Array:
    return jnp.clip(x, -limit, limit) if limit else x


def _gated(gates: Array, cells: Array, limit: float) -> tuple[Array, Array]:
    admit, keep, candidate, show = jnp.split(gates.astype(jnp.float32), 4, -1)
    cells = jax.nn.sigmoid(keep) * cells + jax.nn.sigmoid(admit) * jnp.tanh(candidate)
    cells = _clipped(cells, limit)
    return cells, (jax.nn.sigmoid(show) * jnp.tanh(cells)).astype(gates.dtype)


def step(weights: Weights, x: Float[Array, "batch inputs"], state: State) -> State:
    """One step of a plain LSTM, for a loop whose next input depends on its last output."""
    gates = linear(x, weights.input) + weights.bias + linear(state.output, weights.recurrent)
    return State(*_gated(gates, state.cells, 0.0))


def _scan(
    fixed: tuple[bool, float, float], resets: Array, weights: Any, inputs: Any, state: State
) -> tuple[tuple[Array, State], Any]:
    """Time comes first. Also returns what each of the two matrices was multiplied by."""
    (reverse, cell_clip, output_clip), (recurrent, projection) = fixed, weights

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def gated(gates: Array, cells: Array) -> tuple[Array, Array]:
        return _gated(gates, cells, cell_clip)

    def advance(state: State, now: Any) -> tuple[State, Any]:
        reset, (gates, added) = now
        before = state.unless(reset)
        cells, output = gated(gates + before.output @ recurrent.T, before.cells)
        shown = None if projection is None else output
        if projection is not None:
            output = _clipped(output @ projection.T + added, output_clip)
        return State(cells, output), (output, (before.output, shown))

    state, (outputs, factors) = jax.lax.scan(advance, state, (resets, inputs), reverse=reverse)
    return (outputs, state), factors


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def _recur(fixed: Any, resets: Array, weights: Any, inputs: Any, state: State) -> Any:
    """`inputs` are added to the two products. Their gradients then give each matrix's in one
    large product after the loop, where autodiff would add to the whole matrix at every step."""
    return _scan(fixed, resets, weights, inputs, state)[0]


def _recur_forward(fixed: Any, resets: Array, weights: Any, inputs: Any, state: State) -> Any:
    run = functools.partial(_scan, fixed, resets, weights)
    results, pull, factors = jax.vjp(run, inputs, state, has_aux=True)
    return results, (pull, factors)


def _recur_backward(fixed: Any, kept: Any, cotangents: Any) -> Any:
    pull, factors = kept
    inputs, state = pull(cotangents)
    return (
        None,
        jax.tree.map(functools.partial(jnp.einsum, "nbo,nbi->oi"), inputs, factors),
        inputs,
        state,
    )


_recur.defvjp(_recur_forward, _recur_backward)


class LSTM(nn.Module):
    cells: int
    reverse: bool = False
    width: int = 0  # if it is below `cells`, the output is projected to it (Sak et al., 2014)
    cell_clip: float = 0.0  # 0 is no limit
    output_clip: float = 0.0  # on the projection
    remat: bool = False

    @nn.compact
    def weights(self, inputs: int, dtype: jnp.dtype) -> Weights:
        cells, width = self.cells, min(self.width or self.cells, self.cells)

        def matrix(name: str, rows: int, columns: int) -> Array:
            return parameter(self, name, normal(columns**-0.5), {"rows": rows, "width": columns})

        def remembering(*_: Any) -> Array:
            return jnp.repeat(jnp.array([0.0, 1.0, 0.0, 0.0]), cells)

        weights = Weights(
            matrix("input", 4 * cells, inputs),
            parameter(self, "bias", remembering, {"rows": 4 * cells}),
            matrix("recurrent", 4 * cells, width),
            matrix("projection", width, cells) if width < cells else None,
        )
        return jax.tree.map(lambda x: x.astype(dtype), weights)

    def __call__(
        self, x: Float[Array, "batch n inputs"], tokens: Tokens, state: State | None = None
    ) -> tuple[Float[Array, "batch n width"], State]:
        """A `state` from the tokens before serves a row that goes on inside a document."""
        resets = tokens.index == 0
        if self.reverse:
            resets = jnp.pad(resets[:, 1:], [(0, 0), (0, 1)], constant_values=True)

        def run(weights: Weights, x: Array, state: State) -> tuple[Array, State]:
            gates = x.swapaxes(0, 1) @ weights.input.T + weights.bias
            zeros = jnp.zeros((len(gates), *state.output.shape), x.dtype)
            inputs = gates, None if weights.projection is None else zeros
            fixed = self.reverse, self.cell_clip, self.output_clip
            outputs, state = _recur(fixed, resets.T, weights[2:], inputs, state)
            return outputs.swapaxes(0, 1), state

        weights = self.weights(x.shape[-1], x.dtype)
        return (jax.checkpoint(run) if self.remat else run)(
            weights, x, state or weights.blank(len(x))
        )


class BiLSTM(nn.Module):
    """Both directions' outputs, side by side."""

    cells: int  # in each
    remat: bool = False

    @nn.compact
    def __call__(self, x: Float[Array, "batch n inputs"], tokens: Tokens) -> Array:
        both = [
            LSTM(self.cells, name == "backward", remat=self.remat, name=name)(x, tokens)[0]
            for name in ("forward", "backward")
        ]
        return jnp.concatenate(both, -1)


def lstm_products(inputs: int, cells: int, width: int = 0) -> int:
    width = min(width or cells, cells)
    return 4 * cells * (inputs + width) + (width < cells) * width * cells
