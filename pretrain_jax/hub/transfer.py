"""A run's first weights: new ones, or a checkpoint's under other heads and more tokens."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import Mesh
from jaxtyping import Array

from pretrain_jax import sharding
from pretrain_jax.errors import require
from pretrain_jax.hub.stored import Checkpoint
from pretrain_jax.models import Model, Params
from pretrain_jax.text.tokenizer import Tokenizer


def starting_params(
    model: Model,
    mesh: Mesh,
    seed: int,
    origin: Checkpoint | None,
    tokenizer: Tokenizer,
    report: Callable[[str], None],
) -> Params:
    """Weights are born sharded. Each part that starts random is reported."""
    layout = sharding.shardings(sharding.place(mesh, model.shapes()))["params"]
    parts = {}
    if origin:
        require(
            "lm" not in model.heads or "lm" in origin.model.heads,
            f"{origin.folder} has no masked-LM head, so its pre-training cannot be continued.",
        )
        parts = {k: v for k, v in origin.read_params(mesh)["params"].items() if k in layout}
        if model.labels != origin.model.labels:
            parts = {
                k: v
                for k, v in parts.items()
                if k in ("transformer", "lm", "pooler", "pair", "span")
            }
        if tokenizer.vocab_size > origin.tokenizer.vocab_size:
            parts = _add_tokens(parts, model, origin, tokenizer, layout)

    if new := [name for name in layout if name not in parts]:

        def init(key: Array) -> Params:
            params = model.init_params(key)["params"]
            return {name: params[name] for name in new}

        parts |= jax.jit(init, out_shardings={n: layout[n] for n in new})(jax.random.key(seed))
        if origin:
            report(f"New heads, which start random: {', '.join(new)}.")
    return {"params": parts}


def _add_tokens(
    parts: Params, model: Model, origin: Checkpoint, tokenizer: Tokenizer, layout: Params
) -> Params:
    """A new token starts as the mean of the pieces that used to spell it."""
    old = origin.tokenizer
    new_ids = range(old.vocab_size, tokenizer.vocab_size)
    spellings = old.ids([tokenizer.piece(id_) for id_ in new_ids])
    owners = np.repeat(np.arange(len(new_ids)), list(map(len, spellings)))
    counts = np.maximum(1, list(map(len, spellings)))
    pieces = np.array([id_ for spelling in spellings for id_ in spelling], int)

    def grow(array: Array, shape: nn.Partitioned) -> Array:
        if "vocab" not in shape.names:
            return array
        means = (jax.ops.segment_sum(array[pieces], owners, len(new_ids)).T / counts).T
        extra = [(0, model.config.vocab_size - len(array))] + [(0, 0)] * (array.ndim - 1)
        return jnp.pad(array, extra).at[new_ids.start : new_ids.stop].set(means)

    shapes = {name: model.shapes()["params"][name] for name in parts}
    grow_all = jax.jit(
        lambda parts: jax.tree.map(grow, parts, shapes),
        out_shardings={name: layout[name] for name in parts},
    )
    return grow_all(parts)
