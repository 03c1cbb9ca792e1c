import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pretrain_jax.config import get_config
from pretrain_jax.data.prepare import prepare
from pretrain_jax.data.rows import Rows
from pretrain_jax.data.sources import Source
from pretrain_jax.objectives.losses import Term
from pretrain_jax.recipes.bert import bert
from pretrain_jax.training.optimizers import OptimizerConfig, make_optimizer, make_schedule
from pretrain_jax.training.step import Objective, State, gradients, summarise, train_step
from tests.support import assert_trees_close, small_model

KEYS = jax.random.split(jax.random.key(0), 8)


def bert_batch(corpus_file, **fields):
    model, params, tokenizer = small_model("bert", "lm", "pair", layers=1, **fields)
    recipe = bert(get_config("bert:base"), model, tokenizer)
    corpus = prepare(Source.find(corpus_file), tokenizer)
    return recipe.objective, params, Rows(corpus.train, recipe.sampler, 40, 0).batch(range(8))


def test_accumulation_gives_the_gradient_of_one_large_batch(corpus_file):
    objective, params, batch = bert_batch(corpus_file)
    batch["maskable"][::4, 8:] = False  # so that the two terms weigh the parts differently
    batch["is_pair"][1::4] = 0

    def plain_loss(params):
        terms = objective.loss(params, objective.corrupt(batch), KEYS)
        return sum(terms[name].total / terms[name].weight for name in ("mlm_loss", "nsp_loss"))

    loss, wanted = jax.jit(jax.value_and_grad(plain_loss))(params)
    got, (terms, _) = jax.jit(functools.partial(gradients, objective, parts=4))(params, batch, KEYS)
    assert_trees_close(got, wanted, 2e-5)
    assert summarise(terms)["loss"] == pytest.approx(float(loss), rel=1e-5)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16"])
def test_a_batch_with_no_target_has_zero_loss_and_gradient(corpus_file, dtype):
    objective, params, batch = bert_batch(corpus_file, dtype=dtype)
    batch = jax.tree.map(np.zeros_like, batch)
    gradient, (terms, _) = jax.jit(functools.partial(gradients, objective))(params, batch, KEYS)
    assert summarise(terms)["loss"] == 0
    assert_trees_close(gradient, jax.tree.map(np.zeros_like, params))


def named(*axes):
    return nn.Partitioned(jnp.ones((2,) * len(axes)), axes)


def test_parts_with_one_and_nine_targets_make_one_update_on_their_mean():
    def loss(params, batch, keys):
        return {"mean": Term.of(params["w"].sum() * batch["x"], batch["x"] > 0)}

    x = np.zeros((2, 9), np.float32)
    x[0, 0], x[1] = 11, 1
    config = OptimizerConfig(learning_rate=1, warmup=0, clip=0)
    optimizer = make_optimizer(config, 10, {"w": named("features")})
    params = {"w": jnp.ones(2)}
    step = functools.partial(
        train_step, objective=Objective(loss), optimizer=optimizer, accumulate=2
    )
    state, (terms, norm) = jax.jit(step)(State(params, optimizer.init(params)), {"x": x}, 0, 1)
    assert summarise(terms)["loss"] == pytest.approx(4) and norm == pytest.approx(2 * 2**0.5)
    assert state.optimizer[-1].count == 1


def test_only_matrices_decay_whatever_they_are_called():
    shapes = {
        "bias": named("width", "mlp"),
        "kernel": named("features"),
        "stacked": named("layers", "features"),
        "per_head": named("heads", None),
    }
    params = nn.unbox(shapes)
    optimizer = make_optimizer(OptimizerConfig(learning_rate=1, warmup=0), 10, shapes)
    updates, _ = optimizer.update(
        jax.tree.map(jnp.zeros_like, params), optimizer.init(params), params
    )
    moved = {name: float(update.mean()) for name, update in updates.items()}
    assert moved == pytest.approx({"bias": -0.01, "kernel": 0, "stacked": 0, "per_head": 0})


@pytest.mark.parametrize(("corrects", "size"), [(True, 1), (False, 0.1 / 0.001**0.5)])
def test_adams_first_step_with_and_without_bias_correction(corrects, size):
    config = OptimizerConfig(learning_rate=1, warmup=0, bias_correction=corrects)
    optimizer, params = make_optimizer(config, 10, named("features")), jnp.ones(2)
    updates, _ = optimizer.update(jnp.full(2, 0.5), optimizer.init(params), params)
    np.testing.assert_allclose(updates, -size, rtol=1e-4)


@pytest.mark.parametrize(
    ("spec", "overrides", "rates"),
    [
        ("bert:base", {}, {0: 0, 5000: 5e-5, 10_000: 9.9e-5, 500_000: 5e-5, 1_000_000: 0}),
        ("bert:base", {"steps": 1000}, {5: 5e-5, 500: 5e-5}),
        ("gpt:base", {}, {1000: 1.25e-4, 2000: 2.5e-4, 1_501_000: 1.25e-4}),
        ("gpt2:small", {}, {715: 6e-4, 572_000: 6e-5}),
    ],
)
def test_schedules(spec, overrides, rates):
    config = get_config(spec, overrides)
    schedule = make_schedule(OptimizerConfig(**config.optimizer), config.steps)
    for kind in (int, jnp.array):
        assert {n: float(schedule(kind(n))) for n in rates} == pytest.approx(rates, rel=1e-4)
