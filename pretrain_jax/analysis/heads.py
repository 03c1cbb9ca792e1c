"""What each attention head does over a corpus (Clark et al., 2019)."""

import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from pretrain_jax.analysis import links
from pretrain_jax.analysis.outputs import HABITS
from pretrain_jax.analysis.reading import (
    PUNCTUATION,
    SEPARATOR,
    Reader,
    Weights,
    first_pieces,
    measure_heads,
)
from pretrain_jax.attention import Tokens
from pretrain_jax.data.sources import Data, Source
from pretrain_jax.data.treebanks import Tree, is_treebank, read_treebank
from pretrain_jax.errors import require
from pretrain_jax.hub.checkpoint import Loaded
from pretrain_jax.tasks.fitting import tokenize
from pretrain_jax.tasks.packing import Example


def study_heads(
    loaded: Loaded, data: Data, *, length: int = 0, encoding: str = "utf-8", text: str = ""
) -> dict[str, Any]:
    """Each of `HABITS` as a [layers, heads] table of means over tokens.

    Treebanks add `relations`, and `coreference` if they mark it. Long texts are cut, and a
    document's sentences joined, into passages of `length` tokens: 128, or what the model allows.
    """
    reader, source = Reader(loaded), Source.find(data, encoding, text)
    length, least = length or min(128, reader.limit), reader.single.overhead + 2
    require(
        least <= length <= reader.limit,
        f"The length must lie between {least} and {reader.limit:,}. {reader.reason}",
    )
    banks = [p for p in source.parts if isinstance(p, Path) and is_treebank(p, encoding)]
    require(
        len(banks) in (0, len(source.parts)),
        f"{banks and banks[0]} is a treebank and other files are not. Study each kind apart.",
    )

    def trees() -> Iterator[Tree]:
        return (tree for path in banks for tree in read_treebank(path, encoding))

    # A fault near a file's end should not wait for the model.
    has_mentions = sum(any(tree.entities) for tree in trees()) > 0
    examples = _sentences(reader, trees()) if banks else _passages(reader, source.texts(), length)
    totals: Any = 0
    count, tokens, even, relations = 0, 0, 0.0, links.Tally()
    for example, values in reader.run(measure_heads, _with_partners if banks else habits, examples):
        totals += values[..., : len(HABITS)].sum(0, dtype=float)
        count, tokens = count + 1, tokens + len(values)
        even += len(values) * math.log(len(values))
        if banks:
            links.add_arcs(relations, example.extra, values[first_pieces(example), ..., -2:])
    require(count, f"Every sentence is too long. {reader.reason}" if banks else "There is no text.")
    reader.warn()
    study: dict[str, Any] = {"examples": count, "tokens": tokens, "even_entropy": even / tokens}
    study |= zip(HABITS, np.moveaxis(totals / tokens, -1, 0).tolist(), strict=True)
    if banks:
        study["relations"] = relations.best()
    if has_mentions:
        study["coreference"] = links.coreference(reader, trees(), length)
    return study


def habits(weights: Weights, tokens: Tokens) -> Float[Array, "batch heads n 7"]:
    entropy = jax.scipy.special.entr(weights).sum(-1)
    weights, kind = weights[..., -weights.shape[2] :], tokens.feature("kind")[:, None]
    gap, is_first = tokens.slot[:, None] - tokens.slot[..., None], tokens.index[:, None] == 0
    near = gap == -1, gap == 0, gap == 1
    targets = *near, is_first, (kind == SEPARATOR) & ~is_first, kind == PUNCTUATION
    return jnp.stack([entropy, *((weights * keys[:, None]).sum(-1) for keys in targets)], -1)


def _with_partners(weights: Weights, tokens: Tokens) -> Float[Array, "batch heads n 9"]:
    return jnp.concatenate([habits(weights, tokens), links.partners(weights, tokens)], -1)


def _sentences(reader: Reader, trees: Iterable[Tree]) -> Iterator[Example]:
    for tree in trees:
        if spelled := reader.spell(tree.words):
            yield reader.example(spelled, list(zip(tree.heads, tree.relations, strict=True)))


def _passages(reader: Reader, texts: Iterable[str], length: int) -> Iterator[Example]:
    room = length - reader.single.overhead
    for ids in tokenize(reader.literal, texts):
        yield from (reader.example([ids[n : n + room]]) for n in range(0, len(ids), room))
