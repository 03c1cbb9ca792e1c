"""The optimizers besides AdamW, against their equations."""

import flax.linen as nn
import numpy as np
import pytest

from pretrain_jax.training.optimizers import OptimizerConfig, make_optimizer, make_schedule

rng = np.random.default_rng(0)
AXES = {"layer": ("mlp", "width"), "table": ("vocab", "width"), "bias": ("mlp",)}
SHAPES = {"layer": (160, 128), "table": (130, 128), "bias": (160,)}
PARAMS, GRADIENT = (
    {k: np.float32(rng.normal(size=s)) for k, s in SHAPES.items()} for _ in range(2)
)


def first_step(name, **fields):
    """Divided by the rate, and pointing up the gradient."""
    config = OptimizerConfig(
        name, learning_rate=0.5, warmup=0.0, clip=0.0, **{"weight_decay": 0.0} | fields
    )
    optimizer = make_optimizer(
        config, 10, {k: nn.Partitioned(v, AXES[k]) for k, v in PARAMS.items()}
    )
    updates, _ = optimizer.update(GRADIENT, optimizer.init(PARAMS), PARAMS)
    return {name: -2 * np.asarray(update) for name, update in updates.items()}


def test_lamb_scales_adams_step_to_each_matrix_and_leaves_biases_alone():
    step = first_step("lamb", weight_decay=0.1)
    direction = np.sign(GRADIENT["layer"]) + 0.1 * PARAMS["layer"]
    wanted = direction * np.linalg.norm(PARAMS["layer"]) / np.linalg.norm(direction)
    np.testing.assert_allclose(step["layer"], wanted, atol=1e-3)
    np.testing.assert_allclose(step["bias"], np.sign(GRADIENT["bias"]), atol=1e-3)


def test_muon_is_nearly_orthogonal_for_layers_and_adam_for_tables():
    step = first_step("muon")
    u, _, v = np.linalg.svd(GRADIENT["layer"], full_matrices=False)
    along = np.diag(u.T @ step["layer"] @ v.T) / (0.2 * 160**0.5)
    assert 0.6 < along.min() < along.max() < 1.3
    np.testing.assert_allclose(step["table"], np.sign(GRADIENT["table"]), atol=1e-3)


def test_adafactor_divides_by_rows_and_columns_and_follows_the_parameters_size():
    squares = GRADIENT["layer"] ** 2
    wanted = GRADIENT["layer"] / np.sqrt(
        np.outer(squares.mean(1), squares.mean(0)) / squares.mean()
    )
    wanted *= np.sqrt(np.mean(PARAMS["layer"] ** 2)) / max(1, np.sqrt(np.mean(wanted**2)))
    np.testing.assert_allclose(first_step("adafactor")["layer"], wanted, atol=1e-4)


@pytest.mark.parametrize(
    ("fields", "rates"),
    [
        ({"decay": "inverse_sqrt", "level_warmup": True}, {0: 1, 100: 1, 400: 0.5}),
        ({"decay": "cubic"}, {50: 0.5, 550: 0.125}),
        ({"decay": "late"}, {640: 1, 820: 0.5}),
    ],
)
def test_schedules(fields, rates):
    schedule = make_schedule(OptimizerConfig(learning_rate=1.0, warmup=0.1, **fields), 1000)
    assert {step: float(schedule(step)) for step in rates} == pytest.approx(rates)
