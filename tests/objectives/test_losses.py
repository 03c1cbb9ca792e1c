import jax
import numpy as np
import optax
import pytest

from pretrain_jax.layers.heads import LMHead, Vocabulary
from pretrain_jax.objectives import losses
from tests.support import assert_trees_close, small_model


@pytest.mark.parametrize("limit", [10**6, 50])
def test_chunked_losses_and_gradients_equal_optaxs(monkeypatch, limit):
    monkeypatch.setattr(losses, "LOGITS_PER_DEVICE", limit)
    rng = np.random.default_rng(0)
    states, table = np.float32(rng.normal(size=(2, 7, 4))), np.float32(rng.normal(size=(4, 9)))
    targets, weights = rng.integers(9, size=(2, 7)), rng.normal(size=(2, 7))

    def ours(states, table):
        return (
            losses.vocabulary_losses(Vocabulary(table.T, np.zeros(9)), states, targets) * weights
        ).sum()

    def theirs(states, table):
        each = optax.softmax_cross_entropy_with_integer_labels(states @ table, targets)
        return (each * weights).sum()

    got, wanted = (jax.jit(jax.value_and_grad(f, (0, 1)))(states, table) for f in (ours, theirs))
    assert_trees_close(got, wanted, 1e-5)


def test_aligning_the_vocabulary_changes_no_probability():
    model, params, _ = small_model("bert")
    head = LMHead(model.config, True, True)
    table = params["params"]["transformer"]["embeddings"]["tokens"]

    def probabilities(align):
        x, vocabulary = head.apply({"params": params["params"]["lm"]}, table[:3], table)
        return jax.nn.softmax(vocabulary.logits(x, align))

    assert probabilities(128).shape[1] % 128 == 0
    np.testing.assert_allclose(probabilities(128)[:, : len(table)], probabilities(1), atol=1e-6)
