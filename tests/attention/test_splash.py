"""Splash runs here in Pallas's interpreter."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pretrain_jax import attention as A
from pretrain_jax.attention import cover
from pretrain_jax.attention.attend import choose_route
from pretrain_jax.errors import UserError
from tests.support import slow_but

LENGTH = 384  # three blocks
DOCUMENTS = np.array([np.repeat([1, 2, 3, 0], [100, 190, 70, 24]), np.ones(LENGTH, int)])
TOKENS = A.Tokens.of(DOCUMENTS, segment=np.arange(LENGTH) % 200 > 50, is_global=0)
Q, K, V, WEIGHTS = np.random.default_rng(0).normal(size=(4, 2, LENGTH, 2, 64)).astype(np.float32)
STATIC = {
    "full": A.full() & A.same_document(),
    "causal": A.causal() & A.same_document(),
    "window": A.sliding_window(20, 2) & A.same_document(),
}
OTHERS = {
    "prefix": (A.causal() | A.within_prefix()) & A.same_document(),
    "by head": A.sliding_window(9, [3]) & A.same_document(),
    "across documents": A.causal(),
    "first of a document": A.Mask(lambda q, k: k.index < 3) & A.same_document(),
}
BLIND = {"strictly causal": A.Mask(lambda q, k: k.slot < q.slot) & A.same_document()}
MASKS = STATIC | OTHERS | BLIND


@pytest.mark.parametrize("name", slow_but(MASKS, "window", "prefix"))
def test_values_and_gradients_are_the_reference(name):
    def run(route):
        def attend(q, k, v):
            return A.attend(q, k, v, TOKENS, TOKENS, MASKS[name], route=route)

        out, back = jax.vjp(attend, Q, K, V)
        return out, *back(jnp.asarray(WEIGHTS))

    found, wanted = (jax.jit(run, static_argnums=0)(route) for route in ("splash", "dense"))
    np.testing.assert_allclose(found, wanted, atol=2e-5)


def test_only_static_masks_are_sent_there():
    for name, mask in (STATIC | OTHERS).items():
        assert cover.is_static(mask, TOKENS) == (name in STATIC), name
        route = choose_route(mask, TOKENS, TOKENS, 2, has_splash=True)
        assert (route == "splash") == (name in STATIC), name


def test_a_bias_is_refused():
    bias = A.lookup(np.zeros((2, 9), np.float32), A.relative_distance(4))
    with pytest.raises(UserError, match="no bias"):
        A.attend(Q, K, V, TOKENS, TOKENS, bias=bias, route="splash")
