"""PPLM (Dathathri et al., 2020): gradients on a frozen decoder's cache steer what it writes."""

import dataclasses
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, Key, PyTree

from pretrain_jax.decoding.continuation import room_after
from pretrain_jax.decoding.scores import History, Scores
from pretrain_jax.decoding.search import Start, sample
from pretrain_jax.decoding.settings import Decoding
from pretrain_jax.errors import require
from pretrain_jax.layers import Cache
from pretrain_jax.models import Model, Params


@dataclasses.dataclass(frozen=True)
class Steering:
    """The defaults are for a word list; `FOR_CLASSIFIER` has those that differ.

    They are the authors', but for the step. Their 0.03 is for code that moves the first tokens
    again and again, where the paper, like this, moves the latest.
    """

    step_size: float = 0.2
    iterations: int = 3
    gamma: float = 1.5  # a step is the gradient over its norm to this power
    window: int = 5  # how many of the latest tokens' keys and values move; 0 is all
    kl_weight: float = 0.01
    fusion: float = 0.99  # the steered distribution's share of the geometric mean

    def __post_init__(self) -> None:
        require(min(dataclasses.astuple(self)) >= 0, "No field of steering can be negative.")
        require(self.fusion <= 1, "fusion must lie between 0 and 1.")


FOR_CLASSIFIER = {"step_size": 0.04, "iterations": 10, "gamma": 1.0, "window": 0, "fusion": 0.95}


class _State(NamedTuple):
    steered: Cache
    plain: Cache
    total: Float[Array, "batch width"]  # of the plain states so far, for a classifier's mean
    # The largest norms so far. Steps towards words shrink once the text has reached its topic.
    norms: Float[Array, "layers batch"]


def steer(
    params: Params,
    prompts: History,
    keys: Key[Array, " batch"],
    goal: Bool[Array, " vocab"] | Int[Array, ""],
    *,
    model: Model,
    how: Decoding,
    steering: Steering,
    end_id: int = -1,
) -> Int[Array, "batch new"]:
    """As `continue_prompts`, towards some tokens, or a label of the model's own classifier."""
    bound, length = model.bind(params), prompts.shape[1]
    tokens = room_after(prompts, how.max_new_tokens)

    def run(cache: Cache, inputs: Array, slot: Array) -> tuple[Array, Cache]:
        output = bound(inputs[:, None], tokens.take(jnp.s_[:, slot[None]]), cache=cache)
        return output.states[:, 0], output.cache or cache

    def step(state: _State, token: Int[Array, " batch"], slot: Array) -> tuple[Scores, _State]:
        states, plain = run(state.plain, token, slot)
        usual = jax.nn.log_softmax(bound.logits(states))
        back = slot - tokens.slot[0]
        moves = ((back > 0) & (back <= (steering.window or len(back))))[:, None]

        def loss(layers: PyTree) -> Array:
            states, _ = run(Cache(tokens, layers), token, slot)
            log_p = jax.nn.log_softmax(bound.logits(states))
            if goal.ndim:
                attribute = -jax.nn.logsumexp(log_p, -1, where=goal)
            else:  # it also reads the expected next token
                ahead, _ = run(plain, jnp.exp(log_p) @ bound.transformer.embeddings.table, slot + 1)
                mean = (state.total + states + ahead) / (tokens.index[:, slot, None] + 2)
                attribute = -jax.nn.log_softmax(bound.classify(mean))[:, goal]
            return (
                attribute + steering.kl_weight * (jnp.exp(log_p) * (log_p - usual)).sum(-1)
            ).sum()

        def descend(_: Array, carry: PyTree) -> PyTree:
            layers, largest = carry
            gradients = [
                jax.tree.map(lambda g: g * moves, layer) for layer in jax.grad(loss)(layers)
            ]
            # Each row has its own norms, so that its batch does not change it.
            norms = jnp.stack(
                [
                    sum(jnp.square(g).sum((1, 2, 3)) for g in jax.tree.leaves(layer))
                    for layer in gradients
                ]
            )
            norms = jnp.maximum(jnp.sqrt(norms) + 1e-15, largest * goal.ndim)
            sizes = steering.step_size / norms[..., None, None, None] ** steering.gamma
            moved = (
                jax.tree.map(
                    lambda x, g, size=size: x - (size * g).astype(x.dtype), layer, gradient
                )
                for layer, gradient, size in zip(layers, gradients, sizes, strict=True)
            )
            return tuple(moved), norms

        first = state.steered.layers, state.norms
        layers, norms = jax.lax.fori_loop(0, steering.iterations, descend, first)
        moved, steered = run(Cache(tokens, layers), token, slot)
        fused = (
            steering.fusion * jax.nn.log_softmax(bound.logits(moved))
            + (1 - steering.fusion) * usual
        )
        return fused, _State(steered, plain, state.total + states, norms)

    before, ids = tokens.take(jnp.s_[:, : length - 1]), jnp.maximum(prompts, 0)
    output = bound(ids[:, :-1], before, cache=Cache.empty(model.config, tokens))
    assert output.cache is not None
    total = (output.states * before.valid[..., None]).sum(1)
    state = _State(output.cache, output.cache, total, jnp.zeros((model.config.layers, len(ids))))
    start = Start(prompts, *step(state, ids[:, -1], jnp.array(length - 1)))
    return sample(step, start, end_id, how, keys)
