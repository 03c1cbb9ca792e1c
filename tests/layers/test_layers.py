import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pretrain_jax.attention import Tokens, causal
from pretrain_jax.errors import UserError
from pretrain_jax.layers import Attention, Norm
from pretrain_jax.layers.block import View
from pretrain_jax.noise import Noise
from tests.support import assert_trees_close, small_model

IDS = np.random.default_rng(0).integers(5, 100, (2, 12))


def test_bfloat16_takes_softmax_norms_and_loss_in_float32():
    model, params, _ = small_model("bert", dtype="bfloat16")

    def losses(params):
        bound = model.bind(params)
        return bound.token_losses(bound(IDS).states, IDS)

    def dtypes(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.primitive.name, str(equation.outvars[0].aval.dtype)
            for inner in equation.params.values():
                yield from dtypes(inner) if hasattr(inner, "eqns") else ()

    found = set(dtypes(jax.make_jaxpr(losses)(params)))
    assert ("dot_general", "bfloat16") in found
    for name in ("exp", "log", "rsqrt"):
        assert {dtype for primitive, dtype in found if primitive == name} == {"float32"}


def test_norm_survives_a_large_mean():
    x = jnp.array([[1000.0, 1001.0, 1002.0]])
    y = Norm(1e-12).apply({"params": {"scale": jnp.ones(3), "bias": jnp.zeros(3)}}, x)
    np.testing.assert_allclose(y, [[-(1.5**0.5), 0, 1.5**0.5]], atol=1e-4)


def test_remat_gives_the_same_gradient_with_dropout():
    def gradient(remat):
        model, params, _ = small_model("gpt2", remat=remat)
        states = lambda p: model.apply(p, IDS, key=jax.random.key(0)).states  # noqa: E731
        return jax.jit(jax.grad(lambda p: jnp.sin(states(p)).sum()))(params)

    assert_trees_close(gradient(True), gradient(False), 1e-4)


def test_dropout_follows_its_key_under_jit_and_is_off_without_one():
    model, params, _ = small_model("bert")
    run = jax.jit(lambda key: model.apply(params, IDS[[0, 0]], key=key).states)
    one, again, two = (run(jax.random.key(seed)) for seed in (1, 1, 2))
    assert (one == again).all() and not np.allclose(one, two) and not np.allclose(*one)
    np.testing.assert_allclose(*run(None), atol=1e-6)


def test_layers_take_their_masks_in_turn():
    model, params, _ = small_model("gpt2", masks=("causal()", "causal() & sliding_window(1)"))
    output = jax.jit(lambda: model.apply(params, IDS, keep_attention=True))()
    assert [int((weights[0, 0, -1] > 0).sum()) for weights in output.attention] == [12, 2]
    assert len(output.layers) == 3 and (output.layers[-1] == output.states).all()


def test_an_id_or_position_beyond_its_table_is_never_clamped():
    model, params, _ = small_model("roberta")
    beyond = np.array([[1, model.config.vocab_size]])
    with pytest.raises(UserError, match="token id 300"):
        model.apply(params, beyond)
    assert np.isnan(jax.jit(model.apply)(params, beyond).states).all()
    assert params["params"]["transformer"]["embeddings"]["positions"].shape[0] == 42
    assert np.isfinite(jax.jit(model.apply)(params, np.ones((1, 40), int)).states).all()
    with pytest.raises(UserError, match="41 tokens exceed 40"):
        model.apply(params, np.ones((1, 41), int))


def test_model_code_imports_alone_and_changes_no_global_state():
    program = """
import os, sys, jax
before = dict(jax.config.values), dict(os.environ)
import pretrain_jax.models, pretrain_jax.objectives.masking, pretrain_jax.decoding
assert all(jax.config.values[name] == value for name, value in before[0].items())
assert dict(os.environ) == before[1] and not jax._src.xla_bridge.backends_are_initialized()
print(sorted({"tensorflow_datasets", "grain", "orbax", "huggingface_hub"} & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_local_init_points_each_head_at_its_own_neighbour():
    model = small_model("bert", width=128, heads=4, local_init=True, position_std=0.04).model
    output = jax.jit(lambda key: model.apply(model.init_params(key), IDS, keep_attention=True))
    weights = np.asarray(output(jax.random.key(0)).attention[0]).mean(0)
    offsets = range(-4, 5)
    favourites = [max(offsets, key=lambda n: head.diagonal(n).mean()) for head in weights]
    assert favourites == [1, -1, 2, -2]


def test_attention_can_read_another_sequence_as_a_memory_or_an_encoder_is_read():
    model, params, _ = small_model("gpt2")
    layer = Attention(model.config).bind(
        {"params": params["params"]["transformer"]["layer_0"]["attention"]}
    )
    x, tokens = jax.random.normal(jax.random.key(0), (2, 6, 16)), Tokens.plain(2, 6)
    whole = layer(x, View(tokens), Noise(), causal()).states
    last = layer(x[:, 4:], View(tokens.take(np.s_[:, 4:]), tokens, source=x), Noise(), causal())
    np.testing.assert_allclose(last.states, whole[:, 4:], atol=1e-5)


def test_bfloat16_logits_are_not_rounded_to_bfloat16():
    model, params, _ = small_model("gpt2", dtype="bfloat16")
    logits = model.bind(params).logits(jnp.ones((1, 16), jnp.bfloat16))
    assert (logits != logits.astype(jnp.bfloat16)).mean() > 0.5
