"""Plans, estimates and steps for devices that are not here."""

import re

import jax
import pytest

from pretrain_jax import config as configs
from pretrain_jax import runtime, sharding
from pretrain_jax.cli.main import main
from pretrain_jax.errors import UserError
from pretrain_jax.recipes import rehearsal, report
from pretrain_jax.training.hardware import CHIPS, Devices, chip_of
from pretrain_jax.training.planning import Planner
from tests.processes import on_devices
from tests.support import slow_but

ROWS = 56  # in a micro-batch; no other axis has this size


def compiled(spec, layout):
    """The bytes that a device needs, their estimate, and any array that holds a whole batch."""
    config = configs.get_config(spec)
    fields = {"model.layers": 2, "model.width": 512, "model.heads": 8, "length": 128}
    fields |= {"model.encoder_layers": min(2, config.model.encoder_layers), "accumulate": 1}
    fields |= {"tokenizer.vocab_size": 8192} | layout
    config = configs.override(config, fields | {"batch_size": ROWS * fields["accumulate"]})
    mesh, recipe = sharding.make_mesh(**config.mesh), rehearsal.blank_recipe(config)
    step = rehearsal.lower_step(config, mesh).compile()
    used, length = step.memory_analysis(), recipe.stages[-1][1]
    planner = Planner(config, recipe.model, length, recipe.scored)
    estimate = planner.memory(mesh.shape, config.accumulate, config.model.remat)
    whole = set(re.findall(rf"f32\[(?:{ROWS}|{ROWS * length}),[\d,]+\]", step.as_text()))
    return used.argument_size_in_bytes + used.temp_size_in_bytes, sum(estimate), whole


@pytest.mark.slow
def test_memory_falls_with_fsdp_as_estimated():
    results = [on_devices(8, compiled, "gpt2:small", {"mesh.fsdp": n}) for n in (1, 2, 8)]
    assert results[0][0] > results[1][0] > results[2][0]
    for used, estimate, whole in results:
        assert estimate == pytest.approx(used, rel=0.25) and not whole


@pytest.mark.slow
@pytest.mark.parametrize(
    ("spec", "layout"),
    [
        ("bert:base", {"mesh.fsdp": 8, "accumulate": 2}),
        ("t5:small", {"mesh.fsdp": 4, "mesh.tensor": 2, "model.remat": True}),
    ],
)
def test_no_device_holds_a_whole_batch(spec, layout):
    used, estimate, whole = on_devices(8, compiled, spec, layout)
    assert estimate == pytest.approx(used, rel=0.25) and not whole


def test_every_published_size_names_devices_that_can_divide_its_batch():
    for name in configs.names():
        if "recipe" in configs.get_config(name):
            defined = configs.read_file(name)
            assert set(defined["DEVICES"]) == set(defined["SIZES"]) - {"tiny", "demo"}, name
            for size, named in defined["DEVICES"].items():
                config = configs.get_config(f"{name}:{size}")
                shares = config.batch_size * config.model.get("heads", 1)
                assert shares % Devices.named(named).size == 0, (name, size)


@pytest.mark.parametrize("spec", slow_but(["gpt3:175b", "t5:11b", "xlnet:large"], "gpt3:175b"))
def test_large_steps_lower_for_their_slices(spec):
    """With few of their layers. `benchmarks/lowering.py` takes every config whole."""
    name, size = configs.split(spec)
    config, devices = configs.get_config(spec), configs.read_file(name)["DEVICES"][size]
    config.model.update(layers=2, encoder_layers=min(1, config.model.encoder_layers))
    chip, count = Devices.named(devices)
    layout = {"mesh.data": 2, "mesh.fsdp": count // 8, "mesh.tensor": 4, "model.remat": True}
    text = rehearsal.lower_for(configs.override(config, layout), chip).as_text()
    assert f"num_partitions = {count}" in text and "bf16" in text
    assert ("splash" in text) == (chip == CHIPS["v4"])


def test_less_room_brings_fsdp_and_remat_and_at_last_a_refusal(monkeypatch):
    config = configs.get_config("gpt2:small", {"model.layers": 6})
    planner = Planner(config, rehearsal.blank_recipe(config).model, 1024, 1.0)
    roomy, tight = (planner.propose(8, gibibytes * 2**30) for gibibytes in (200, 2))
    assert roomy[:3] == ({"data": 8, "fsdp": 1, "tensor": 1}, 1, False)
    assert tight.mesh["data"] < 8 and tight.accumulate > 1 and sum(tight.memory) < 2 * 2**30
    with pytest.raises(UserError, match="Take more"):
        planner.propose(8, 2**27)
    with pytest.raises(UserError, match="cannot be divided among 7"):
        planner.propose(7, 2**40)

    assert report.fitted(config, 8) is config  # a CPU's memory is not known
    monkeypatch.setattr(report, "room_here", lambda: 2 * 2**30)
    assert report.fitted(config, 8).mesh.to_dict() == tight.mesh
    own = configs.override(config, {"mesh.fsdp": 2})
    assert report.fitted(own, 8) is own


def test_configs_prints_a_plan_and_its_days(capsys):
    assert main(["configs", "gpt:base", "--devices=V4-16", "--config.model.layers=1"]) == 0
    out = capsys.readouterr().out
    flops = float(re.search(r"(\S+) FLOPs", out)[1])
    days = float(re.search(r"on V4-16 \(8 devices\): (\S+) days at 40% MFU", out)[1])
    assert days == pytest.approx(flops / (8 * 275e12 * 0.4) / 86_400, rel=0.02)
    assert "--config.mesh.data=8" in out
    assert main(["configs", "gpt:base", "--devices=v9-8"]) == 2
    assert "v5e" in capsys.readouterr().err


def test_chips_are_told_apart():
    kinds = {"TPU v5 lite": "v5e", "TPU v5": "v5p", "NVIDIA H100 PCIe": "h100_pcie"}
    assert all(chip_of(kind) == CHIPS[name] for kind, name in kinds.items())
    assert chip_of("NVIDIA H100 80GB HBM3") == CHIPS["h100"] and chip_of("cpu") is None


@pytest.mark.parametrize(
    ("environment", "wanted"),
    [
        ({}, None),
        ({"TPU_ML_PLATFORM": "JAX"}, {}),
        ({"TPU_ML_PLATFORM": "JAX", "TPU_SKIP_MDS_QUERY": "1"}, None),
        ({"SLURM_STEP_NUM_TASKS": "1"}, None),
        ({"SLURM_STEP_NUM_TASKS": "4", "SLURM_STEP_NUM_NODES": "2", "SLURM_GPUS_ON_NODE": "2"}, {}),
        (
            {"SLURM_STEP_NUM_TASKS": "2", "SLURM_STEP_NUM_NODES": "2", "SLURM_GPUS_ON_NODE": "2"},
            {"local_device_ids": [0, 1]},
        ),
    ],
)
def test_hosts_look_for_each_other_on_tpu_vms_and_under_srun(environment, wanted, monkeypatch):
    monkeypatch.setattr(runtime.os, "environ", environment)
    monkeypatch.setattr(type(jax.config), "values", {"jax_platforms": None})
    assert runtime._cluster() == wanted
