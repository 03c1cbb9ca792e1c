"""Changes to the next token's scores: penalties for repeats, and the cuts that sampling makes."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from pretrain_jax.decoding.settings import Decoding

Scores = Float[Array, "batch vocab"]
History = Int[Array, "batch slots"]  # -1 where there is no token


def _among(tokens: History, like: Scores) -> Array:
    """Which ids each row holds."""
    rows, ids = jnp.arange(len(tokens))[:, None], jnp.where(tokens < 0, like.shape[1], tokens)
    return jnp.zeros(like.shape, bool).at[rows, ids].set(True, mode="drop")


def penalise(
    scores: Scores, history: History, slot: Int[Array, ""], how: Decoding, end_id: int = -1
) -> Scores:
    """For the token that will go into `slot`. The history ends with room for all new tokens."""
    if (penalty := how.repetition_penalty) != 1:
        lowered = jnp.where(scores < 0, scores * penalty, scores / penalty)
        scores = jnp.where(_among(history, scores), lowered, scores)
    if how.no_repeat_ngram:
        # A token is banned if, somewhere, it followed the same n - 1 tokens as end the history.
        follows = jnp.ones(history.shape, bool)
        for back in range(1, how.no_repeat_ngram):
            earlier = jnp.pad(history, [(0, 0), (back, 0)], constant_values=-1)
            follows &= (earlier[:, :-back] == earlier[:, slot, None]) & (earlier[:, :-back] >= 0)
        scores = jnp.where(_among(jnp.where(follows, history, -1), scores), -jnp.inf, scores)
    made, ids = slot - (history.shape[1] - how.max_new_tokens), jnp.arange(scores.shape[1])
    if how.min_new_tokens:
        scores = jnp.where((made < how.min_new_tokens) & (ids == end_id), -jnp.inf, scores)
    for forced, when in ((how.forced_first, 0), (how.forced_last, how.max_new_tokens - 1)):
        if forced >= 0:
            scores = jnp.where(made == when, jnp.where(ids == forced, 0, -jnp.inf), scores)
    return scores


def draw(
    logits: Float[Array, "*batch vocab"], points: Float[Array, "*batch"]
) -> Int[Array, "*batch"]:
    """A sample for each uniform point, where Gumbel noise would need a draw for every token."""
    p = jax.nn.softmax(logits)
    p = jnp.pad(p, [(0, 0)] * points.ndim + [(0, -p.shape[-1] % 128)]).reshape(
        *points.shape, -1, 128
    )

    def find(p: Array, point: Array) -> tuple[Array, Array]:
        """The first entry whose running total reaches the point, and how far into it that lies."""
        mass = jnp.cumsum(p, -1)
        point = point[..., None] * mass[..., -1:]
        found = jnp.argmax((mass >= point) & (p > 0), -1, keepdims=True)
        own, reached = (jnp.take_along_axis(x, found, -1) for x in (p, mass))
        return found[..., 0], jnp.clip(1 - (reached - point) / own, 0, 1)[..., 0]

    # A running total is slow, so it goes over blocks of tokens, and then through one block.
    block, rest = find(p.sum(-1), 1 - points)
    return (
        128 * block + find(jnp.take_along_axis(p, block[..., None, None], -2)[..., 0, :], rest)[0]
    )


def narrow(scores: Scores, how: Decoding) -> Scores:
    """Temperature, then the best k, then the fewest tokens that hold probability p."""
    scores /= how.temperature or 1
    if how.top_k:
        kth = jax.lax.top_k(scores, min(how.top_k, scores.shape[1]))[0][:, -1:]
        scores = jnp.where(scores < kth, -jnp.inf, scores)
    if (top_p := how.top_p or 1) < 1:
        p = jax.nn.softmax(scores)

        # Bisects the bits of the least probability to keep, which is far cheaper than a sort.
        def try_bit(n: Array, bits: Array) -> Array:
            higher = bits | (1 << (29 - n))
            mass = jnp.where(p >= higher.view(jnp.float32), p, 0).sum(-1, keepdims=True)
            return jnp.where(mass >= top_p, higher, bits)

        least = jax.lax.fori_loop(0, 30, try_bit, jnp.zeros((len(p), 1), jnp.int32))
        scores = jnp.where(p < least.view(jnp.float32), -jnp.inf, scores)
    return scores
