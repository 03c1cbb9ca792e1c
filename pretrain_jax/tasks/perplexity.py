"""A decoder's perplexity on texts of any length, through a sliding window."""

import functools
import math
from collections.abc import Iterable, Iterator

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from pretrain_jax.attention import Tokens
from pretrain_jax.errors import require
from pretrain_jax.hub.checkpoint import Loaded
from pretrain_jax.models import Model, Params
from pretrain_jax.tasks.fitting import tokenize
from pretrain_jax.tasks.packing import Example, map_packed


@functools.partial(jax.jit, static_argnums=0)
def _next_token_losses(
    model: Model, params: Params, ids: Array, tokens: Tokens
) -> Float[Array, "batch n"]:
    bound = model.bind(params)
    return bound.token_losses(bound(ids, tokens).states, jnp.roll(ids, -1, axis=1), exact=True)


def windows(size: int, length: int, stride: int) -> Iterator[tuple[int, int, int]]:
    """(start, first token to score, stop), so that each token after the first is scored once."""
    scored, start = 1, 0
    while scored < size:
        stop = min(start + length, size)
        yield start, scored, stop
        # A window's first token has no context, so neighbours overlap by at least one.
        scored, start = stop, min(start + stride, stop - 1)


def perplexity(
    loaded: Loaded, texts: Iterable[str], *, length: int | None = None, stride: int | None = None
) -> dict[str, float]:
    """Total loss over total tokens. The window defaults to the model's, moving by half of it."""
    model, params, tokenizer = loaded
    require(model.family.is_decoder, "Only a decoder has a left-to-right perplexity.")
    limit = model.config.max_length
    length = limit if length is None else length
    stride = length // 2 if stride is None else stride
    require(2 <= length <= limit, f"The window's length must lie between 2 and {limit}.")
    require(1 <= stride <= length, f"The stride must lie between 1 and the window's {length}.")
    documents = 0

    def examples() -> Iterator[Example]:
        nonlocal documents
        for ids in tokenize(tokenizer.literal, texts):
            documents += 1
            for start, scored, stop in windows(len(ids), length, stride):
                yield Example(ids[start:stop], extra=scored - start)

    total, count = 0.0, 0
    score = functools.partial(_next_token_losses, model, params)
    for example, losses in map_packed(score, examples()):
        losses = losses[example.extra - 1 : -1]
        total, count = total + float(losses.sum(dtype=float)), count + len(losses)
    require(count, "There is nothing to score: no text has two tokens.")
    loss = total / count
    return {"examples": documents, "tokens": count, "loss": loss, "perplexity": math.exp(loss)}
