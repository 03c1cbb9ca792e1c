"""Whether a decoder can repeat 32 random symbols, each of which lies beyond its window or segment.

    python benchmarks/copying.py

Prints the accuracy on the second copy. Chance is 1/16.
"""

import jax
import numpy as np
import optax

from pretrain_jax.attention import Tokens
from pretrain_jax.layers import Memory
from pretrain_jax.models import GPT2, TRANSFORMER_XL, Model

HALF, SYMBOLS, BATCH, STEPS = 32, 16, 16, 600
SHAPE = dict(vocab_size=SYMBOLS, max_length=2 * HALF, layers=1, width=64, heads=2, mlp_ratio=1.0)
SHAPE |= dict(dropout=0.0, attention_dropout=0.0, init_std=0.1, position_std=0.2, embed_scale=False)
WINDOW = "causal() & sliding_window(15)"
MODELS = {
    "window of 16": (GPT2, dict(masks=(WINDOW,))),
    "window and global tokens": (
        GPT2,
        dict(masks=(f"{WINDOW} | causal() & global_tokens({HALF})",), route="blocked"),
    ),
    "LSH in chunks of 8": (GPT2, dict(hash_rounds=(4,), hash_buckets=(8,), hash_chunk=8)),
    "segments of 32": (TRANSFORMER_XL, dict(memory=0)),
    "segments and memory": (TRANSFORMER_XL, dict(memory=HALF)),
}


def accuracy(family, fields):
    model = Model(family, family.config.replace(**SHAPE | fields), ("lm",))
    optimizer = optax.adam(optax.linear_schedule(1e-2, 0, STEPS), b2=0.95)
    rng = np.random.default_rng(0)

    def loss(params, ids, key):
        bound, tokens = model.bind(params), Tokens.plain(len(ids), HALF)
        if family is TRANSFORMER_XL:
            memory = Memory.empty(model.config, len(ids)).after(tokens, bound(ids).layers[:-1])
            states = bound(ids, memory=memory).states
        else:
            states = bound(jax.numpy.tile(ids, 2), key=key).states[:, HALF:]
        logits = bound.logits(states[:, :-1])
        errors = optax.softmax_cross_entropy_with_integer_labels(logits, ids[:, 1:])
        return errors.mean(), (logits.argmax(-1) == ids[:, 1:]).mean()

    @jax.jit
    def step(params, state, ids, key):
        gradient, score = jax.grad(loss, has_aux=True)(params, ids, key)
        updates, state = optimizer.update(gradient, state)
        return optax.apply_updates(params, updates), state, score

    params = jax.jit(model.init_params)(jax.random.key(0))
    state, scores = optimizer.init(params), []
    for key in jax.random.split(jax.random.key(1), STEPS):  # every batch is new, and so held out
        params, state, score = step(params, state, rng.integers(SYMBOLS, size=(BATCH, HALF)), key)
        scores.append(score)
    return np.mean(scores[-20:])


if __name__ == "__main__":
    for name, model in MODELS.items():
        print(f"{name}: {accuracy(*model):.3f}", flush=True)
