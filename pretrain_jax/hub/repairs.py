"""Brings a Hugging Face file's tied and pruned tensors to the names and shapes that we expect."""

import re
from pathlib import Path

import numpy as np

from pretrain_jax.errors import require
from pretrain_jax.hub.table import Source, Table
from pretrain_jax.hub.tensors import Tensor
from pretrain_jax.layers import TransformerConfig


def resolve_ties(
    tensors: dict[str, Tensor],
    sources: dict[str, Source],
    table: Table,
    config: TransformerConfig,
    folder: Path,
    has_base: bool,
) -> None:
    """A tied tensor may be saved under either of its names, or under both."""
    tokens, twins = "transformer/embeddings/tokens", [("lm/bias", f"{table.output}.bias")]
    twins += [(tokens, alias.replace("@", table.prefix(has_base))) for alias in table.aliases]
    twins += [(tokens, f"{table.output}.weight")] * config.tie_output
    for path, twin in twins:
        if path not in sources or twin not in tensors or twin == (name := sources[path].name):
            continue
        other = tensors.pop(twin)
        # Where two biases differ, as in albert-base-v2, transformers adds the output module's.
        must_agree = name in tensors and path != "lm/bias"
        require(
            not must_agree or np.array_equal(tensors[name].read(), other.read()),
            f"{folder}: {twin} differs from {name}, though the config ties them. "
            "Set tie_word_embeddings to false in config.json.",
        )
        tensors[name] = other


def restore_pruned_heads(
    tensors: dict[str, Tensor],
    sources: dict[str, Source],
    pruned: dict[str, list[int]],
    config: TransformerConfig,
) -> None:
    """A pruned head comes back as zeros, which no gradient reaches, so it stays pruned."""
    done = set()
    for path, source in sources.items():
        found = re.search(r"layer_(\d+)/attention/(\w+)/(\w+)", path)
        if not found or found[1] not in pruned or found.group(2, 3) == ("out", "bias"):
            continue
        if source.name in done or source.name not in tensors:
            continue
        kept = np.repeat(~np.isin(range(config.heads), pruned[found[1]]), config.head_size)
        kept = np.tile(kept, source.parts)
        axis = -1 if (found[2] == "out") != source.transposed else 0
        small = tensors[source.name].read().swapaxes(0, axis)
        if len(small) == kept.sum():  # otherwise the check of shapes names it
            full = np.zeros((len(kept), *small.shape[1:]), small.dtype)
            full[kept] = small
            full = full.swapaxes(0, axis)
            tensors[source.name] = Tensor(full.shape, full.copy)
        done.add(source.name)
