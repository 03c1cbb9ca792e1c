"""Runs a search over a model and its cache: a decoder, an encoder-decoder, or UniLM."""

import jax.numpy as jnp
from jaxtyping import Array, Int, Key, PyTree

from pretrain_jax.attention import Tokens
from pretrain_jax.attention.patterns import SOURCE, TARGET, unified
from pretrain_jax.decoding.scores import History, Scores
from pretrain_jax.decoding.search import Start, Step, beam_search, sample
from pretrain_jax.decoding.settings import Decoding
from pretrain_jax.layers import Cache
from pretrain_jax.layers.cache import Encoded
from pretrain_jax.models import Model, Params


def room_after(prompts: History, new: int) -> Tokens:
    return Tokens.of(jnp.pad(prompts >= 0, [(0, 0), (0, new)], constant_values=True))


def _decoder(
    bound: Model, prompts: History, new: int, source: Encoded | None = None
) -> tuple[Step, Start]:
    tokens, length = room_after(prompts, new), prompts.shape[1]
    empty = bound.empty_cache(tokens)
    first = bound(
        jnp.maximum(prompts, 0), tokens.take(jnp.s_[:, :length]), cache=empty, source=source
    )

    def step(cache: Cache, token: Int[Array, " batch"], slot: Array) -> tuple[Scores, PyTree]:
        now = cache.tokens.take(jnp.s_[:, slot[None]])
        output = bound(token[:, None], now, cache=cache, source=first.source)
        return bound.logits(output.states[:, -1]), output.cache

    return step, Start(prompts, bound.logits(first.states[:, -1]), first.cache)


def _encoder_decoder(bound: Model, prompts: History, new: int) -> tuple[Step, Start]:
    source = bound.encode(jnp.maximum(prompts, 0), Tokens.of(prompts >= 0))
    return _decoder(bound, jnp.where(prompts[:, -1:] < 0, -1, bound.opener), new, source)


def _masked(bound: Model, prompts: History, new: int, mask_id: int) -> tuple[Step, Start]:
    """UniLM predicts a mask token after the text. The next step overwrites its keys and values."""
    tokens, length = room_after(prompts, new), prompts.shape[1]
    tokens = tokens.with_features(segment=jnp.where(tokens.slot < length, SOURCE, TARGET))

    def run(cache: Cache, ids: Int[Array, "batch n"], slots: PyTree) -> tuple[Scores, PyTree]:
        ids = jnp.pad(ids, [(0, 0), (0, 1)], constant_values=mask_id)
        output = bound(ids, cache.tokens.take(jnp.s_[:, slots]), cache=cache, mask=unified())
        return bound.logits(output.states[:, -1]), output.cache

    def step(cache: Cache, token: Int[Array, " batch"], slot: Array) -> tuple[Scores, PyTree]:
        return run(cache, token[:, None], slot + jnp.arange(2))

    logits, cache = run(bound.empty_cache(tokens), jnp.maximum(prompts, 0), slice(length + 1))
    # Repeats are counted in the target alone, since a summary should copy from its source.
    return step, Start(jnp.where(prompts < 0, -1, logits.shape[1]), logits, cache)


def continue_prompts(
    params: Params,
    prompts: History,
    keys: Key[Array, " batch"],
    *,
    model: Model,
    how: Decoding,
    end_id: int = -1,
    mask_id: int = -1,
) -> Int[Array, "batch new"]:
    """The new tokens, then -1s. Prompts are padded on the left with -1; jit the whole function."""
    inputs = model.bind(params), prompts, how.max_new_tokens
    if model.config.encoder_layers:
        step, start = _encoder_decoder(*inputs)
    else:
        step, start = _decoder(*inputs) if model.family.is_decoder else _masked(*inputs, mask_id)
    if how.beams > 1:
        return beam_search(step, start, end_id, how)
    return sample(step, start, end_id, how, keys)
