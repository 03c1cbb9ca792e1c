"""Each distillation loss against its equation, a token at a time."""

import jax
import numpy as np
import pytest
from scipy.spatial.distance import cosine
from scipy.special import softmax
from scipy.stats import entropy, zscore

from pretrain_jax.attention import Tokens
from pretrain_jax.layers.heads import Vocabulary
from pretrain_jax.objectives import distillation
from pretrain_jax.objectives.distillation import LAYER_LOSSES, soft_loss

RNG = np.random.default_rng(0)
DOCUMENT = np.array([[1, 1, 1, 2, 2, 0, 0]])
TEXTS = slice(0, 3), slice(3, 5)
OF_STATES = {
    "cosine": cosine,
    "embedding": lambda a, b: np.mean((a - b) ** 2),
    "states": lambda a, b: np.mean((a - b) ** 2),
    "feature_map": lambda a, b: np.mean((zscore(a) - zscore(b)) ** 2),
    "mean": lambda a, b: (a.mean() - b.mean()) ** 2,
    "variance": lambda a, b: abs(a.var() - b.var()),
}


def draw(*shape):
    return RNG.normal(size=shape).astype(np.float32)


def mean_of(name, student, teacher):
    term = jax.jit(lambda *pair: LAYER_LOSSES[name].measure(*pair, Tokens.of(DOCUMENT)))(
        student, teacher
    )
    return term.total / term.weight


@pytest.mark.parametrize("temperature", [1.0, 4.0])
def test_the_soft_loss_sums_over_classes_and_scales_by_the_temperature_squared(temperature):
    student, teacher = 3 * draw(2, 5, 7)
    p, q = (softmax(logits / temperature, -1) for logits in (teacher, student))
    wanted = temperature**2 * entropy(p, q, axis=-1)
    np.testing.assert_allclose(soft_loss(student, teacher, temperature), wanted, rtol=1e-4)


def test_chunks_and_spare_rows_of_a_table_change_no_soft_loss(monkeypatch):
    x, y, ours, theirs = draw(2, 5, 4), draw(2, 5, 6), draw(9, 4), draw(12, 6)
    heads = (x, Vocabulary(ours, np.zeros(9))), (y, Vocabulary(theirs, np.zeros(12)))
    monkeypatch.setattr(distillation, "LOGITS_PER_DEVICE", 70)
    got = jax.jit(lambda: distillation.vocabulary_soft_losses(*heads, 1.0))()
    wanted = entropy(softmax(y @ theirs[:9].T, -1), softmax(x @ ours.T, -1), axis=-1)
    np.testing.assert_allclose(got, wanted, rtol=1e-4)


@pytest.mark.parametrize("name", OF_STATES)
def test_a_loss_of_states_is_a_mean_over_real_tokens(name):
    student, teacher = draw(2, 1, 7, 6)
    wanted = np.mean([OF_STATES[name](student[0, n], teacher[0, n]) for n in range(5)])
    assert mean_of(name, student, teacher) == pytest.approx(wanted, rel=1e-4)


def test_attention_is_compared_within_each_text():
    student, teacher = scores = draw(2, 1, 2, 7, 7)
    errors = [((student - teacher)[..., text, text] ** 2).ravel() for text in TEXTS]
    assert mean_of("scores", *scores) == pytest.approx(np.concatenate(errors).mean(), rel=1e-5)

    student, teacher = softmax(np.where(DOCUMENT.T == DOCUMENT, scores, -np.inf), -1)
    each = [entropy(teacher[..., t, t], student[..., t, t], axis=-1).ravel() for t in TEXTS]
    wanted = np.concatenate(each).mean()
    assert mean_of("attention", student, teacher) == pytest.approx(wanted, rel=1e-5)
    assert np.isfinite(jax.grad(mean_of, 1)("attention", student, teacher)).all()
