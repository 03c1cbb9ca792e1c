"""Runs a search over a decoder and its cache."""

import jax.numpy as jnp
from jaxtyping import Array, Int, Key, PyTree

from pretrain_jax.attention import Tokens
from pretrain_jax.decoding.scores import History, Scores
from pretrain_jax.decoding.search import Start, beam_search, sample
from pretrain_jax.decoding.settings import Decoding
from pretrain_jax.layers import Cache
from pretrain_jax.models import Model, Params


def continue_prompts(
    params: Params,
    prompts: History,
    keys: Key[Array, " batch"],
    *,
    model: Model,
    how: Decoding,
    end_id: int = -1,
) -> Int[Array, "batch new"]:
    """The new tokens, then -1s. Prompts are padded on the left with -1; jit the whole function."""
    bound, length = model.bind(params), prompts.shape[1]
    document = jnp.pad(prompts >= 0, [(0, 0), (0, how.max_new_tokens)], constant_values=True)
    tokens = Tokens.of(document)

    def run(cache: Cache, ids: Int[Array, "batch n"], slots: PyTree) -> tuple[Scores, PyTree]:
        output = bound(ids, cache.tokens.take(jnp.s_[:, slots]), cache=cache)
        return bound.logits(output.states[:, -1]), output.cache

    def step(cache: Cache, token: Int[Array, " batch"], slot: Array) -> tuple[Scores, PyTree]:
        return run(cache, token[:, None], slot[None])

    empty = Cache.empty(model.config, tokens)
    start = Start(prompts, *run(empty, jnp.maximum(prompts, 0), slice(length)))
    if how.beams > 1:
        return beam_search(step, start, end_id, how)
    return sample(step, start, end_id, how, keys)
