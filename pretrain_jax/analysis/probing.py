"""`probe`: what each layer's word states tell of tags and of trees."""

import functools
import heapq
import random
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from tqdm import tqdm

from pretrain_jax import files
from pretrain_jax.analysis.probes import LinearProbe, Sentence, States, StructuralProbe
from pretrain_jax.analysis.reading import Reader
from pretrain_jax.attention import Tokens
from pretrain_jax.data import columns
from pretrain_jax.data.items import Reading
from pretrain_jax.data.sentences import read_tagged
from pretrain_jax.data.treebanks import is_treebank, read_treebank
from pretrain_jax.errors import choose, require
from pretrain_jax.hub.checkpoint import Loaded
from pretrain_jax.models import Model, Params


def probe(
    loaded: Loaded,
    train: files.PathLike,
    dev: files.PathLike,
    *,
    only: str = "",
    layers: Sequence[int] = (),
    sentences: int = 0,
    steps: int = 0,
    rank: int = 128,
    seed: int = 0,
    **reading: Any,
) -> dict[str, Any]:
    """Trains a linear probe on each layer, and on treebanks a structural one, unless `only` one.

    Layer 0 is the embeddings. `sentences` draws that many from `train`. `reading` takes `label`,
    `text` and `encoding`, as the task `tag` does.
    """
    reader, how = Reader(loaded, needs_maps=False), Reading(**reading)
    depth = reader.model.config.encoder_layers or reader.model.config.layers
    layers = tuple(sorted(set(layers)) or range(depth + 1))
    for layer in layers:
        require(0 <= layer <= depth, f"There is no layer {layer}: this model has 0 to {depth}.")
    require(min(sentences, steps, seed) >= 0, "`sentences`, `steps` and `seed` cannot be negative.")
    require(rank > 0, "The rank must be positive.")
    require(Path(train).resolve() != Path(dev).resolve(), "Score a probe on a file of its own.")
    kinds = {"linear": LinearProbe, "structural": functools.partial(StructuralProbe, rank=rank)}
    kinds = {only: choose("probe", only, kinds)} if only else kinds
    if not only and not all(is_treebank(Path(name), how.encoding) for name in (train, dev)):
        del kinds["structural"]

    def read(name: files.PathLike, most: int = 0) -> list[Sentence]:
        found: Iterable[Sentence] = _read(name, how, "structural" in kinds)
        if most:  # a sample, in one pass that holds no more than that
            rng = random.Random(seed)
            found = heapq.nsmallest(most, found, key=lambda _: rng.random())
        fitting = [sentence for sentence in found if reader.spell(sentence.words)]
        require(fitting, f"Every sentence of {name} is too long. {reader.reason}")
        return fitting

    taught, scored = read(train, sentences), read(dev)
    reader.warn()
    probes: list[Any] = [kind(taught, scored, steps, seed) for kind in kinds.values()]  # type: ignore[operator]
    known = sum(len(sentence.words) for sentence in taught)
    scores: dict[str, list[float | None]] = {}
    every_layer = word_states(reader, [*taught, *scored], layers)
    for states in tqdm(every_layer, total=len(layers), unit=" layers", disable=None, leave=False):
        states = _standardised(states, known)
        for name, score in (pair for probe in probes for pair in probe(states).items()):
            scores.setdefault(name, []).append(score)
    return {
        "train": len(taught),
        "dev": len(scored),
        "layers": list(layers),
        "scores": scores,
        "baselines": {name: score for probe in probes for name, score in probe.baselines.items()},
    }


def _read(name: files.PathLike, reading: Reading, with_trees: bool) -> Iterator[Sentence]:
    if not with_trees:
        yield from (Sentence(item.words, item.label) for item in read_tagged(str(name), reading))
        return
    for tree in read_treebank(Path(name), reading.encoding):
        column = columns.find(tree.table, reading.label, ["upos"]) or 0
        tags = [row[column] for _, row in tree.table.rows]
        yield Sentence(tree.words, tags, tree.heads, tree.relations)


def word_states(
    reader: Reader, sentences: Sequence[Sentence], layers: tuple[int, ...]
) -> Iterator[Float[np.ndarray, "words width"]]:
    """Each layer's mean over each word's pieces. The model runs once, and layers wait on disk."""
    starts = np.cumsum([0, *(len(sentence.words) for sentence in sentences)]).tolist()
    examples = (reader.example(reader.spell(s.words) or [], n) for n, s in enumerate(sentences))
    with tempfile.TemporaryFile(dir=files.cache_folder()) as file:
        for example, states in reader.run(_states, layers, examples):
            word, (_, _, width) = np.array(example.features["word"]), states.shape
            pieces = word == np.arange(1, word.max() + 1)[:, None]
            means = np.tensordot(pieces / pieces.sum(1, np.float32, keepdims=True), states, 1)
            for n, layer in enumerate(means.swapaxes(0, 1).astype(jnp.bfloat16)):
                file.seek(2 * width * (n * starts[-1] + starts[example.extra]))
                file.write(layer.tobytes())
        file.seek(0)
        for _ in layers:
            yield np.frombuffer(file.read(2 * width * starts[-1]), jnp.bfloat16).reshape(-1, width)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _states(
    model: Model, layers: tuple[int, ...], params: Params, ids: Array, tokens: Tokens
) -> Float[Array, "batch n layers width"]:
    bound = model.bind(params)
    read = bound.transformer.read if model.is_transformer else bound.backbone
    every = read(ids, tokens, keep_layers=True).layers
    width = max(every[n].shape[-1] for n in layers)  # zeros tell a probe nothing
    states = [jnp.pad(every[n], [(0, 0), (0, 0), (0, width - every[n].shape[-1])]) for n in layers]
    return jnp.stack(states, 2).astype(jnp.float32)


@functools.partial(jax.jit, static_argnums=1)
def _standardised(states: Array, known: int) -> States:
    """By the first `known` words, so that one rate suits every layer of every model."""
    states = states.astype(jnp.float32)
    spread = states[:known].std(0)
    return (states - states[:known].mean(0)) / (spread + 1e-3 * spread.mean() + 1e-12)
