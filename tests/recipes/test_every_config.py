"""What every config must pass. A new file in `configs/` joins by being there."""

import shutil

import jax
import numpy as np
import pytest

from pretrain_jax import config as configs
from pretrain_jax import evaluate, load, pretrain
from pretrain_jax.recipes.report import costs
from tests.support import assert_trees_close, finish, flags, logged, slow_but, small_run, spawn

NAMES = [name for name in configs.names() if "recipe" in configs.get_config(name)]
SPECS = [f"{name}:{size}" for name in NAMES for size in configs.read_file(name)["SIZES"]]
# With the pre-training heads. `parity/test_random_weights.py` counts transformers' the same.
PARAMETERS = {
    "bert:base": 110_106_428,
    "bert:large": 336_226_108,
    "albert:base": 11_813_810,
    "albert:large": 17_847_474,
    "albert:xlarge": 59_021_490,
    "albert:xxlarge": 223_158_450,
    "bart:base": 139_420_416 + 50_265,  # the output bias is a buffer there
    "bart:large": 406_291_456 + 50_265,
    "bigbird:base": 128_111_286 - 590_592,  # without the pooler, which that loss never uses
    "ctrl:base": 1_637_964_550,
    "gpt:base": 116_534_784,
    "gpt2:small": 124_439_808,
    "gpt2:medium": 354_823_168,
    "gpt2:large": 774_030_080,
    "gpt2:xl": 1_557_611_200,
}


@pytest.mark.parametrize("spec", [s for s in SPECS if not s.endswith((":tiny", ":demo"))])
def test_published_sizes_have_the_published_parameters(spec):
    assert costs(configs.get_config(spec))["parameters"] == PARAMETERS[spec]


@pytest.mark.parametrize("name", slow_but(NAMES, "bert", "gpt2", "electra", "xlnet", "t5"))
def test_tiny_trains_saves_resumes_and_loads(name, trained, corpus_file, tmp_path):
    unbroken = trained(name)
    before, *_, after = logged(unbroken, "eval_loss")
    assert after < before
    copy = shutil.copytree(unbroken, tmp_path / "copy")
    shutil.rmtree(copy / "checkpoints" / "10")
    with (copy / "metrics.jsonl").open("a") as file:
        file.write('{"step": 11, "lo')
    data, overrides = small_run(name, corpus_file)
    pretrain(name, copy, data, overrides=overrides)
    assert logged(copy) == logged(unbroken) and len(logged(copy)) == 10
    assert_trees_close(load(copy).params, load(unbroken).params)
    assert evaluate(copy)["loss"] < before
    assert any((copy / "tensorboard").glob("events.*"))


@pytest.mark.parametrize("name", slow_but(NAMES, "bert"))
def test_eight_devices_give_the_loss_of_one(name, trained, corpus_file, tmp_path):
    layout = {"mesh.fsdp": 2, "mesh.tensor": 2, "accumulate": 2, "model.remat": True}
    data, overrides = small_run(name, corpus_file)
    command = ["pretrain", "--config", name, "--data", *data, "--workdir", tmp_path]
    finish(spawn(*command, *flags(overrides | layout), JAX_NUM_CPU_DEVICES=8))
    for metric in ("loss", "eval_loss", "gradient_norm"):
        np.testing.assert_allclose(
            logged(tmp_path, metric), logged(trained(name), metric), rtol=1e-4
        )
    assert jax.tree.structure(load(tmp_path).params) == jax.tree.structure(
        load(trained(name)).params
    )
