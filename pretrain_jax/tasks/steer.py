"""Generates towards a list of words, or towards a label of a classifier on the decoder (PPLM)."""

import dataclasses
import warnings
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from pretrain_jax.decoding import steering as pplm
from pretrain_jax.errors import choose, require
from pretrain_jax.hub.checkpoint import Loaded
from pretrain_jax.tasks.generate import complete, decoding_for, encode_prompts
from pretrain_jax.text.tokenizer import Tokenizer


def steer(
    loaded: Loaded,
    prompts: Iterable[str],
    *,
    words: Sequence[str] | None = None,
    label: str | None = None,
    batch_size: int = 32,
    seed: int = 0,
    **settings: Any,
) -> Iterator[str]:
    """As `generate`. `settings` are the fields of `Decoding` and of `Steering`."""
    model, _, tokenizer = loaded
    require(
        model.is_decoder_only and model.is_transformer,
        "Only a Transformer decoder can be steered.",
    )
    require((words is None) != (label is None), "Steer towards either words or a label.")
    if words is not None:
        goal: Any = np.isin(np.arange(model.config.vocab_size), word_ids(tokenizer, words))
    else:
        require(
            "classifier" in model.heads and model.habits.pooling == "mean",
            "A label needs a model from `finetune --task classify --config pplm`.",
        )
        names = {name.casefold(): n for n, name in enumerate(model.labels)}
        goal = np.int32(choose("label", str(label).casefold(), names))
        settings = pplm.FOR_CLASSIFIER | settings
    fields = [field.name for field in dataclasses.fields(pplm.Steering)]
    steering = pplm.Steering(**{name: settings.pop(name) for name in fields if name in settings})
    how = decoding_for(model, settings)
    require(how.beams == 1, "Steering cannot use beams.")
    ids = encode_prompts(loaded, prompts, how)
    return complete(loaded, ids, how, batch_size, seed, pplm.steer, [goal], steering=steering)


def word_ids(tokenizer: Tokenizer, words: Sequence[str]) -> list[int]:
    """Of the words that are one token, as they are spelt after a space."""
    words = [word.strip() for word in words if word.strip()]
    spellings = tokenizer.ids([word if not word.isascii() else f" {word}" for word in words])
    ids = [ids[0] for ids in spellings if len(ids) == 1 and ids[0] not in tokenizer.special_ids]
    require(ids, "None of the words to steer towards is a single token of this model.")
    if len(ids) < len(words):
        message = (
            f"{len(words) - len(ids)} of {len(words)} words are not one token, and do not steer."
        )
        warnings.warn(message, stacklevel=1)
    return ids
