import shutil
import signal
import time

import jax.numpy as jnp
import numpy as np
import pytest

from pretrain_jax import load, pretrain
from pretrain_jax.checkpoints import Saver
from pretrain_jax.errors import RunError, UserError
from pretrain_jax.workdir import Workdir
from tests.processes import Command
from tests.support import SMALL, assert_trees_close, flags, logged, stories

# Two stages, and several epochs.
KILLED = SMALL | {"short_steps": 0.5, "short_length": 16, "checkpoint_every": 2, "eval_examples": 0}


def test_killed_at_any_moment_and_run_again_gives_the_same_bits(tmp_path):
    (tmp_path / "text.txt").write_text("\n\n".join(stories(20)), encoding="utf-8")
    pretrain("bert", tmp_path / "unbroken", tmp_path / "text.txt", overrides=KILLED)
    run = tmp_path / "killed"
    command = ["pretrain", "--config=bert", "--data", tmp_path / "text.txt", "--workdir", run]
    moments = [
        lambda: (run / "config.json").exists(),
        lambda: any(run.glob("checkpoints/4.*tmp*/params*")),  # in the middle of a save
        lambda: max(Workdir(run).steps()) >= 6,
    ]
    for has_come in moments:
        process, deadline = Command(*command, *flags(KILLED)), time.monotonic() + 300
        while not has_come() and process.poll() is None and time.monotonic() < deadline:
            time.sleep(0.001)
        process.kill()
        _, err = process.communicate()
        assert process.returncode == -signal.SIGKILL, err
    moved = run.rename(tmp_path / "moved")
    pretrain("bert", moved, tmp_path / "text.txt", overrides=KILLED)
    assert_trees_close(load(moved).params, load(tmp_path / "unbroken").params)
    for name in ("step", "loss", "learning_rate"):
        assert logged(moved, name) == logged(tmp_path / "unbroken", name)


def save(saver, step, score):
    saver.save(
        step, {"params": {"w": jnp.full(2, step)}}, {}, {} if score is None else {"score": score}
    )


def test_the_best_and_the_latest_survive_also_across_a_restart(tmp_path):
    for steps in ({1: 0.9, 2: 0.1, 3: 0.2}, {4: None, 5: 0.3}):
        with Saver(tmp_path / "checkpoints", keep=2) as saver:
            for step, score in steps.items():
                save(saver, step, score)
    assert Workdir(tmp_path).steps() == [1, 4, 5]


def test_a_failed_background_save_fails_the_run_and_deletes_nothing(tmp_path, monkeypatch):
    from orbax.checkpoint._src.handlers.standard_checkpoint_handler import StandardCheckpointHandler

    def full_disk(*_):
        raise OSError("No space left on device")

    with (
        pytest.raises(RunError, match="No space left"),
        Saver(tmp_path / "checkpoints", 1) as saver,
    ):
        save(saver, 1, None)
        saver.manager.wait_until_finished()
        monkeypatch.setattr(StandardCheckpointHandler, "finalize", full_disk)
        save(saver, 2, None)
    assert Workdir(tmp_path).steps() == [1]


def test_a_nan_stops_the_run_and_the_last_good_checkpoint_stays(tmp_path, corpus_file):
    overrides = SMALL | {"recipe": "tests.my_extensions.diverging", "checkpoint_every": 2}
    overrides |= {"optimizer.learning_rate": 0.01, "optimizer.decay": "constant"}
    with pytest.raises(RunError, match="not finite at step 6"):
        pretrain("gpt2", tmp_path, corpus_file, overrides=overrides)
    assert Workdir(tmp_path).steps()[-1] == 4 and np.isfinite(logged(tmp_path)).all()
    assert np.isfinite(load(tmp_path).params["params"]["transformer"]["embeddings"]["tokens"]).all()


def test_a_damaged_checkpoint_is_named(tmp_path, trained):
    copy = shutil.copytree(trained("bert"), tmp_path / "copy")
    shutil.rmtree(copy / "checkpoints" / "10" / "params")
    with pytest.raises(UserError, match="checkpoints/10"):
        load(copy)
