"""Several hosts, as real processes on loopback."""

import json
import os
import random
import shutil
import time

import numpy as np
import pytest

from pretrain_jax import evaluate, finetune, pretrain
from pretrain_jax.errors import UserError
from pretrain_jax.training import runs
from pretrain_jax.workdir import Workdir
from tests.processes import finish_all, on_hosts
from tests.support import SMALL, flags, logged, slow_but, small_run, stories


@pytest.mark.parametrize("name", slow_but(["bert", "t5", "xlnet"], "bert"))
def test_four_hosts_give_the_losses_of_one_and_one_resumes_them(
    name, tmp_path, corpus_file, trained
):
    data, overrides = small_run(name, corpus_file)
    run, wanted = tmp_path / "run", trained(name)
    # Ten held-out examples at batch 8 leave three hosts with filler alone.
    command = ["pretrain", "--config", name, "--data", *data, "--workdir", run]

    def own_cache(number):  # as on a pod, where only the workdir is shared
        return {"PRETRAIN_JAX_CACHE": tmp_path / str(number)} if number else {}

    hosts = on_hosts(4, *command, *flags(overrides | {"mesh.fsdp": 2}), each=own_cache)
    assert ["first_loss" in out for out in finish_all(hosts)] == [True, False, False, False]
    for metric in ("loss", "eval_loss"):
        np.testing.assert_allclose(logged(run, metric), logged(wanted, metric), rtol=1e-5)
    shutil.rmtree(run / "checkpoints" / "10")
    pretrain(name, run, data, overrides=overrides)
    np.testing.assert_allclose(logged(run), logged(wanted), rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "model", "count"), [("classify", "bert", 4), ("seq2seq", "t5", 2)]
)
def test_hosts_fine_tune_and_evaluate_a_set_that_does_not_divide(
    task, model, count, tmp_path, trained
):
    train, dev = tmp_path / "train.tsv", tmp_path / "dev.tsv"
    for path, size in ((train, 21), (dev, 5)):
        rows = [
            f"{text[:40]}\t{['the cat', 'a heron'][n % 2]}" for n, text in enumerate(stories(size))
        ]
        path.write_text("\n".join(["text\tlabel", *rows]), "utf-8")
    fields = {"steps": 4, "batch_size": 8, "log_every": 1, "eval_every": 2, "target_length": 4}
    fields |= {"model.dropout": 0.0, "model.attention_dropout": 0.0}  # it follows the packing
    wanted = finetune(task, trained(model), train, tmp_path / "one", dev, overrides=fields)
    command = ["finetune", "--task", task, "--model", trained(model), "--train", train]
    command += ["--dev", dev, "--workdir", tmp_path / "many", *flags(fields | {"mesh.fsdp": 2})]
    out, *others = finish_all(on_hosts(count, *command))
    assert json.loads(out) == pytest.approx(wanted, rel=1e-5) and not any(others)
    np.testing.assert_allclose(logged(tmp_path / "many"), logged(tmp_path / "one"), rtol=1e-5)

    out, *_ = finish_all(on_hosts(2, "evaluate", "--model", tmp_path / "many", "--data", dev))
    assert json.loads(out) == pytest.approx(evaluate(tmp_path / "one", dev), rel=1e-5)


def test_a_host_that_sees_no_run_or_has_other_data_says_so(tmp_path, monkeypatch):
    first, record = Workdir(tmp_path), {"fingerprints": {"data": "a"}}
    runs.begin(first, record)
    monkeypatch.setattr(runs, "PATIENCE", 0)
    monkeypatch.setattr(runs.jax, "process_index", lambda: 1)
    runs.begin(first, record)
    with pytest.raises(UserError, match="Host 1 cannot see"):
        runs.begin(Workdir(tmp_path / "elsewhere"), record)
    with pytest.raises(UserError, match="Host 1 was given other data"):
        runs.begin(first, {"fingerprints": {"data": "b"}})


@pytest.mark.slow
@pytest.mark.parametrize("name", ["bert", "gpt2"])
def test_hosts_evaluate_a_pre_trained_model(name, trained, corpus_file):
    out, _ = finish_all(on_hosts(2, "evaluate", "--model", trained(name), "--data", corpus_file))
    assert json.loads(out) == pytest.approx(evaluate(trained(name), corpus_file), rel=1e-5)


@pytest.mark.slow
def test_no_step_is_lost_or_repeated_through_twenty_faults(tmp_path, corpus_file):
    fields = SMALL | {"steps": 400, "checkpoint_every": 9, "eval_examples": 0}
    pretrain(
        "gpt2", tmp_path / "unbroken", corpus_file, overrides=fields | {"checkpoint_every": 400}
    )
    run, rng = tmp_path / "run", random.Random(int(os.environ.get("FAULT_SEED", 0)))
    command = ["pretrain", "--config=gpt2", "--data", corpus_file, "--workdir", run]

    def reached():
        return max([0, *(line["step"] for line in Workdir(run).logged())])

    for _ in range(20):
        count, is_kill, goal = (
            rng.choice([1, 1, 2]),
            rng.random() < 0.5,
            reached() + rng.randint(1, 9),
        )
        layout = {"mesh.fsdp": rng.randint(1, count)}
        hosts, deadline = on_hosts(count, *command, *flags(fields | layout)), time.monotonic() + 300
        while reached() < goal and hosts[0].poll() is None and time.monotonic() < deadline:
            time.sleep(0.002)
        rng.shuffle(hosts)
        if is_kill:  # one dies, and a launcher ends the others
            for host in hosts:
                host.kill()
            finish_all(hosts, -9)
        else:
            hosts[0].terminate()
            finish_all(hosts, 143)
            assert Workdir(run).steps()[-1] == reached() >= goal
    assert 20 < reached() < 400
    pretrain("gpt2", run, corpus_file, overrides=fields | {"checkpoint_every": 400})
    assert logged(run, "step") == list(range(1, 401))
    np.testing.assert_allclose(logged(run), logged(tmp_path / "unbroken"), rtol=1e-5)
