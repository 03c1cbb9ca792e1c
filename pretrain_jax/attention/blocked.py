"""The blocked route: each block of queries gathers the blocks of keys that it may see.

Nothing of length squared exists, forward or backward. A step's arrays are [batch, heads, group,
query, key], for a group of query blocks.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from pretrain_jax.attention import cover, cudnn, dense
from pretrain_jax.attention.biases import Bias
from pretrain_jax.attention.dense import Options
from pretrain_jax.attention.masks import Picked
from pretrain_jax.attention.sweep import Constants, Operands, sweep
from pretrain_jax.attention.tokens import Tokens, gather, pair_up
from pretrain_jax.noise import Noise
from pretrain_jax.sharding import batch_shards, platform


def attend(
    q: Float[Array, "batch q heads size"],
    k: Float[Array, "batch k heads size"],
    v: Float[Array, "batch k heads size"],
    query: Tokens,
    key: Tokens,
    bias: Bias,
    noise: Noise,
    options: Options,
) -> Float[Array, "batch q heads size"]:
    (batch, length, heads, _), mask = q.shape, options.mask
    size, is_self = cover.block_size(mask, query, heads), query is key
    blocks = np.ones((math.ceil(length / size), math.ceil(k.shape[1] / size)), bool)
    blocks = cover.cover(mask, query, heads, size) if is_self else blocks
    scattered = mask.scattered() if is_self else None
    picked = [part for part in mask.gathered if isinstance(part, Picked) and not blocks.all()]
    query, key = dense.numbered(query), dense.numbered(key)

    extra, extra_tokens, local = None, None, key
    if scattered:
        places, is_used = scattered.find(key)
        extra = [x.swapaxes(1, 2) for x in gather((k, v), places)]
        extra_tokens = gather(key, places).replace(valid=is_used)
        local = key.replace(valid=key.valid & ~scattered.marks(key))

    def cut(x: Array, axis: int) -> Array:
        padding = [(0, -n % size * (a == axis)) for a, n in enumerate(x.shape)]
        return jnp.pad(x, padding).reshape(*x.shape[:axis], -1, size, *x.shape[axis + 1 :])

    queries, keys = jax.tree.map(lambda x: cut(x[:, None], 2), (query, local))
    own = cut(q.swapaxes(1, 2), 2), [cut(t, 2) if t.ndim > 2 else None for t in bias.tables]
    keyed = [cut(x.swapaxes(1, 2), 2) for x in (k, v)]
    shared = extra, [t if t.ndim == 2 else None for t in bias.tables]
    step = functools.partial(_step, options=options, buckets=bias.buckets)
    groups, parts = _groups(blocks.sum(1)), []
    for rows in groups:
        chosen = _choose(blocks[rows], picked, queries.take(np.s_[:, 0, rows, 0]), heads)
        count = chosen.shape[-1] * size + (scattered.room if scattered else 0)
        steps = min(len(rows), math.ceil(batch * heads * len(rows) * size * count / _budget()))

        def deal(x: Array, rows: np.ndarray = rows, steps: int = steps) -> Array:
            """[batch, heads, rows, ...] to [steps, batch, heads, group, ...]."""
            x = jnp.pad(x, [(0, -len(rows) % steps * (a == 2)) for a in range(x.ndim)])
            return jnp.moveaxis(x.reshape(*x.shape[:2], steps, -1, *x.shape[3:]), 2, 0)

        mine, my_tokens = jax.tree.map(lambda x, rows=rows: deal(x[:, :, rows]), (own, queries))
        chosen = deal(chosen)
        read = jnp.maximum(chosen, 0).reshape(*chosen.shape[:3], -1)
        read = jnp.broadcast_to(read, (steps, batch, heads, read.shape[-1]))
        constants = Constants((my_tokens, chosen), read, (keys, extra_tokens, noise))
        out = jnp.moveaxis(sweep(step, Operands(mine, keyed, shared), constants), 0, 2)
        parts.append(out.reshape(batch, heads, -1, *out.shape[-2:])[:, :, : len(rows)])
    out = jnp.concatenate(parts, 2)[:, :, np.argsort(np.concatenate(groups))]
    out = out.reshape(batch, heads, -1, out.shape[-1])[:, :, :length].swapaxes(1, 2)
    if not scattered:
        return out
    rows_of = gather(q, places), k, v, gather(query, places), key, bias.of_queries(places)
    return replace_rows(
        out, dense.attend(*rows_of, noise, options), places, is_used, scattered.overflows(key)
    )


def replace_rows(
    out: Float[Array, "batch n ..."],
    new: Float[Array, "batch room ..."],
    places: Int[Array, "batch room"],
    is_used: Bool[Array, "batch room"],
    overflows: Bool[Array, " batch"],
) -> Float[Array, "batch n ..."]:
    """A row with more global tokens than room becomes NaN, since jit cannot raise."""

    def one(out: Array, new: Array, places: Array, overflows: Array) -> Array:
        return jnp.where(overflows, jnp.nan, out.at[places].set(new, mode="drop"))

    return jax.vmap(one)(out, new, jnp.where(is_used, places, out.shape[1]), overflows)


def _budget() -> int:
    """Scores in one step: what a CPU's cache holds, or enough to fill an accelerator."""
    shards = batch_shards(jax.sharding.get_abstract_mesh())
    return shards << (18 if platform() == "cpu" else 27)


def _groups(counts: np.ndarray) -> list[np.ndarray]:
    """Query blocks that share a loop. Each loop pads to its fullest, and takes time to compile."""
    order, starts = np.argsort(-counts, kind="stable"), [0]
    for place, count in enumerate(counts[order]):
        if (counts[order[starts[-1]]] - count) * (len(order) - place) > 0.15 * counts.sum():
            starts.append(place)
    return [np.sort(rows) for rows in np.split(order, starts[1:])]


def _choose(
    blocks: Bool[np.ndarray, "rows blocks"], picked: list[Picked], firsts: Tokens, heads: int
) -> Int[Array, "#batch #heads rows count"]:
    """Each row's key blocks, once each, and -1 in the places left over."""
    order = np.argsort(~blocks, axis=1, kind="stable")[:, : max(1, blocks.sum(1).max())]
    chosen = jnp.asarray(np.where(np.take_along_axis(blocks, order, 1), order, -1))[None, None]
    query = pair_up(firsts, firsts, heads)[0]
    for pick in (pick for part in picked for pick in part.blocks(query)):
        pick = jnp.broadcast_to(pick, (len(firsts.slot), heads, len(blocks), 1))
        chosen = jnp.broadcast_to(chosen, (*pick.shape[:3], chosen.shape[-1]))
        is_new = (pick != chosen).all(-1, keepdims=True) & (pick < blocks.shape[1])
        chosen = jnp.concatenate([chosen, jnp.where(is_new, pick, -1)], -1)
    return chosen


def _step(operands: Operands, constants: Constants, options: Options, buckets: PyTree) -> Array:
    (q, own_tables), keyed, (extra, shared_tables) = operands
    (query, chosen), _, (keys, extra_tokens, noise) = constants
    batch, heads, group, size, _ = q.shape
    k, v = (x.reshape(batch, heads, group, -1, x.shape[-1]) for x in keyed)

    def take(field: Array) -> Array:
        blocks = jnp.maximum(chosen, 0).reshape(*chosen.shape[:2], -1, 1)
        taken = jnp.take_along_axis(field, blocks, axis=2)
        return taken.reshape(*taken.shape[:2], group, -1)

    def append(x: Array, more: Array) -> Array:
        more = jnp.broadcast_to(more[:, :, None], (*x.shape[:3], *more.shape[2:]))
        return jnp.concatenate([x, more], 3)

    key = jax.tree.map(take, keys)
    key = key.replace(valid=key.valid & jnp.repeat(chosen >= 0, size, -1))
    if extra:
        k, v = append(k, extra[0]), append(v, extra[1])
        key = jax.tree.map(append, key, extra_tokens.take(np.s_[:, None]))
    head = jnp.arange(heads)[None, :, None, None, None]
    query = query.take(np.s_[..., None]).replace(head=head)
    key = key.take(np.s_[..., None, :]).replace(head=head)
    tables = tuple(b if a is None else a for a, b in zip(own_tables, shared_tables, strict=True))
    scores = Bias(tables, buckets).at(query, key) if tables else None
    if options.use_cudnn:
        return cudnn.attend_blocks(q, k, v, options.mask.at(query, key), scores, options.scale)
    return dense.core(q, k, v, query, key, scores, noise, options)
