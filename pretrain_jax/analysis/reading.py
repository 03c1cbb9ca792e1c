"""How every study feeds a model. Of an encoder-decoder, they study the encoder."""

import functools
import itertools
import unicodedata
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from tqdm import tqdm

from pretrain_jax.attention import Tokens
from pretrain_jax.errors import require
from pretrain_jax.hub.checkpoint import Loaded
from pretrain_jax.models import Model, Params
from pretrain_jax.tasks.fitting import CutTextWarning
from pretrain_jax.tasks.packing import SHORTEST_ROW, Example, bucket, map_unordered
from pretrain_jax.tasks.words import spell
from pretrain_jax.text.characters import Speller, spelt
from pretrain_jax.text.template import Template

Weights = Float[Array, "batch heads n k"]
Measure = Callable[[Weights, Tokens], Float[Array, "batch heads n values"]]
PLAIN, SEPARATOR, PUNCTUATION = range(3)  # the feature `kind`


class Reader:
    """Makes examples of at most `limit` tokens, whose features tell words and separators."""

    def __init__(self, loaded: Loaded, needs_maps: bool = True) -> None:
        require(isinstance(loaded, Loaded), "Only a network has layers to inspect.")
        self.model, self.params, self.tokenizer = loaded
        config = self.model.config
        config.language_number()
        layouts = self.model.family.layouts(self.tokenizer.special)
        self.single, self.pair = (Template.of(layout, self.tokenizer) for layout in layouts)
        self.literal = Speller(self.tokenizer.literal) if config.spells else self.tokenizer.literal
        self.limit, self.skipped = config.max_length, 0
        self.reason = f"This model reads {self.limit:,} tokens at most."
        self._kind = functools.cache(self._kind_of)
        require(
            self.model.is_transformer or not needs_maps,
            f"A model of the family {self.model.family.name} has no attention heads.",
        )
        if needs_maps and any(config.hash_rounds):
            if config.hash_chunk < self.limit:
                self.limit = config.hash_chunk
                self.reason = f"Past {self.limit:,} tokens this model hashes, and makes no map."
            # Nor may a row's padding make it hash.
            whole = config.replace(hash_chunk=bucket(self.limit, SHORTEST_ROW))
            self.model = self.model.clone(config=whole)

    def _kind_of(self, id_: int) -> int:
        text = self.tokenizer.decode([id_]).strip()
        is_mark = text and all(unicodedata.category(letter)[0] == "P" for letter in text)
        return PUNCTUATION if is_mark else PLAIN

    def spell(self, words: Sequence[str]) -> list[list[int]] | None:
        """Each word's ids. A sentence that is too long is counted, and has none."""
        spelled = spell(self.literal, words)
        fits = sum(map(len, spelled)) + self.single.overhead <= self.limit
        self.skipped += not fits
        return spelled if fits else None

    def example(
        self, spelled: Sequence[Sequence[int]], extra: Any = None, **of_words: Sequence[int]
    ) -> Example:
        """The feature `word` counts words from 1. `of_words` are more, with a value a word."""
        ids, sizes = list(itertools.chain.from_iterable(spelled)), list(map(len, spelled))
        before = self.single.start("A", 0)
        after = self.single.overhead - before
        features = {
            name: [0] * before + np.repeat(values, sizes).tolist() + [0] * after
            for name, values in {"word": range(1, len(sizes) + 1), **of_words}.items()
        }
        features["kind"] = [SEPARATOR] * before + list(map(self._kind, ids)) + [SEPARATOR] * after
        return Example(*self.single.fill(ids), extra, features=features)

    def run(
        self, function: Callable[..., Array], setting: Any, examples: Iterable[Example]
    ) -> Iterator[tuple[Example, np.ndarray]]:
        """Each example's slots of `function(model, setting, params, ids, tokens)`, in any order."""

        def bound(ids: Array, tokens: Tokens) -> Array:
            return function(self.model, setting, self.params, *spelt(self.literal, ids, tokens))

        with tqdm(unit=" tokens", unit_scale=True, disable=None, leave=False) as progress:
            for _, example, outputs in map_unordered(bound, examples, self.model.packs):
                progress.update(len(outputs))
                yield example, outputs

    def warn(self) -> None:
        if self.skipped:
            message = f"{self.skipped:,} sentence(s) were too long, and left out. {self.reason}"
            warnings.warn(message, CutTextWarning, stacklevel=3)


@functools.partial(jax.jit, static_argnums=(0, 1))
def measure_heads(
    model: Model, measure: Measure, params: Params, ids: Array, tokens: Tokens
) -> Float[Array, "batch n layers heads values"]:
    """The maps stay on the device. ETC's extra tokens, which come first, remain only as keys."""
    maps = model.bind(params).transformer.read(ids, tokens, keep_attention=True).attention
    values = [measure(weights[:, :, -ids.shape[1] :], tokens) for weights in maps]
    return jnp.stack(values).transpose(1, 3, 0, 2, 4)


def first_pieces(example: Example) -> Int[np.ndarray, " words"]:
    return np.flatnonzero(np.diff(example.features["word"], prepend=0) > 0)
