"""Continues texts with a decoder."""

from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from pretrain_jax.decoding import Decoding, continue_prompts
from pretrain_jax.errors import require
from pretrain_jax.hub.checkpoint import Loaded
from pretrain_jax.models import Params
from pretrain_jax.tasks.fitting import tokenize
from pretrain_jax.tasks.packing import bucket, chunks

_BATCHES_SORTED_TOGETHER = 8


@jax.jit(static_argnames=("model", "how", "end_id"))
def _continue(params: Params, prompts: Any, seed: Any, numbers: Any, **options: Any) -> jax.Array:
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), numbers)
    return continue_prompts(params, prompts, keys, **options)


def generate(
    loaded: Loaded, prompts: Iterable[str], *, batch_size: int = 32, seed: int = 0, **settings: Any
) -> Iterator[str]:
    """The new text after each prompt, in order. `settings` are the fields of `Decoding`.

    A prompt's result depends on `seed` and on its place in the input, never on its batch.
    """
    model, params, tokenizer = loaded
    require(model.family.is_decoder, f"{model.family.name} is an encoder, so it cannot generate.")
    require(batch_size >= 1, "The batch size must be at least 1.")
    require(0 <= seed < 2**31, "The seed must lie between 0 and 2**31.")
    how, limit = Decoding(**settings), model.config.max_length
    end_id = tokenizer.special_id("end") if "end" in tokenizer.special else -1

    def checked() -> Iterator[tuple[int, list[int]]]:
        for number, ids in enumerate(tokenize(tokenizer, prompts), 1):
            require(
                len(ids) + how.max_new_tokens <= limit,
                f"Prompt {number} has {len(ids)} tokens; with {how.max_new_tokens} new ones that "
                f"passes the model's {limit}. Shorten it, or lower --max-new-tokens.",
            )
            yield number, ids or [tokenizer.special_id("end")]  # which opens a document

    height = 0
    for window in chunks(checked(), batch_size * _BATCHES_SORTED_TOGETHER):
        height = height or min(batch_size, bucket(len(window)))
        texts = {}
        for batch in chunks(sorted(window, key=lambda prompt: len(prompt[1])), height):
            width = _width(len(batch[-1][1]))
            padded, numbers = np.full((height, width), -1, np.int32), np.zeros(height, np.int32)
            for row, (number, ids) in enumerate(batch):
                padded[row, -len(ids) :], numbers[row] = ids, number
            new = _continue(params, padded, seed, numbers, model=model, how=how, end_id=end_id)
            for (number, ids), row_ids in zip(batch, np.asarray(new).tolist(), strict=False):
                # Decoded after the prompt, since a piece's spacing can depend on what precedes it.
                before = tokenizer.decode(ids)
                whole = tokenizer.decode(ids + [i for i in row_ids if i not in (-1, end_id)])
                texts[number] = whole.removeprefix(before)
        yield from (texts[number] for number, _ in window)


def _width(length: int) -> int:
    """16, 32, 48, 64, 96, 128, ...: few shapes, and at most a third of padding."""
    width = bucket(length, 16)
    return width * 3 // 4 if width > 32 and length <= width * 3 // 4 else width
