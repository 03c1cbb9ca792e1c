"""The launchers, against stand-ins that run what they are given."""

import ast
import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support import ROOT

AWKWARD = [
    "a b",
    "it's",
    '"quoted"',
    "$(touch owned)",
    "`touch owned`",
    "a\nb; *",
    "{x}",
    "",
    "--",
    "中文",
]
# Records its arguments, then does what the next line of its plan says: exit, or wait for SIGTERM.
PROGRAM = """
import json, os, pathlib, signal, sys, time
folder = pathlib.Path(sys.argv[1])
host = os.environ.get("JAX_PROCESS_ID") or pathlib.Path.home().name
signal.signal(signal.SIGTERM, lambda *_: sys.exit(143))
record = folder / f"seen{host}"
turn = len(record.read_text().splitlines()) if record.exists() else 0
with record.open("a") as file:
    print(json.dumps({"arguments": sys.argv[2:], **os.environ}), file=file)
print("hello from", host, flush=True)
step = json.loads((folder / "plan").read_text())[turn][int(host)]
while len(list(folder.glob("seen*"))) < 2 or any(
    len(path.read_text().splitlines()) <= turn for path in folder.glob("seen*")
):
    time.sleep(0.01)
time.sleep(120) if step == "wait" else sys.exit(step)
"""


class Site:
    def __init__(self, folder):
        self.folder, self.slice = folder, folder / "slice"
        (folder / "bin").mkdir()
        path = f"{folder / 'bin'}:{os.environ['PATH']}"
        self.environment = os.environ | {
            "PATH": path,
            "SLICE": str(self.slice),
            "PYTHONPATH": str(ROOT),
        }
        self.tool(
            "gcloud", f'exec {sys.executable} -S {Path(__file__).with_name("gcloud.py")} "$@"'
        )
        self.tool("git", r"printf 'pyproject.toml\0deleted.py\0'")
        (folder / "setup.sh").write_text("touch installed")
        self.new_slice()

    def tool(self, name, script):
        (self.folder / "bin" / name).write_text(f"#!/bin/bash\n{script}\n")
        (self.folder / "bin" / name).chmod(0o755)

    def new_slice(self):
        for worker in "01":
            shutil.rmtree(self.slice / worker, ignore_errors=True)
            (self.slice / worker).mkdir(parents=True)
        self.set_state("READY")

    def set_state(self, state):
        (self.slice / "next").write_text(state)
        (self.slice / "next").replace(self.slice / "state")

    def command(self, *plan):
        (self.folder / "plan").write_text(json.dumps(plan))
        return ["--", sys.executable, "-S", "-c", PROGRAM, str(self.folder), *AWKWARD]

    def start(self, launcher, *arguments, **environment):
        return subprocess.Popen(
            [sys.executable, "-S", "-m", f"launch.{launcher}", *map(str, arguments)],
            cwd=self.folder,
            env=self.environment | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )

    def run(self, *arguments, status=0, **environment):
        return ended(self.start(*arguments, **environment), status)

    def tpu(self, action, *arguments):
        setup = ["--setup", self.folder / "setup.sh", "--every=0.05"] * (action in ("run", "start"))
        return "tpu_vm", action, "pod", "--zone=here", *setup, *arguments

    def seen(self, host):
        path = self.folder / f"seen{host}"
        return list(map(json.loads, path.read_text().split("\n")[:-1])) if path.exists() else []

    def wait_for(self, turns):
        deadline = time.monotonic() + 60
        while min(len(self.seen(host)) for host in "01") < turns:
            assert time.monotonic() < deadline
            time.sleep(0.01)

    def check_arguments(self):
        assert all(turn["arguments"] == AWKWARD for host in "01" for turn in self.seen(host))
        assert self.seen(0) and self.seen(1) and not list(self.folder.rglob("owned"))


def ended(process, status):
    try:
        out, _ = process.communicate(timeout=100)
    finally:
        process.kill()
    assert process.returncode == status, out
    return out


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def test_local_ends_the_others_when_one_dies_and_restarts(site):
    out = site.run("local", "--processes=2", "--restarts=1", *site.command(["wait", 1], [0, 0]))
    site.check_arguments()
    assert "[1] hello from 1" in out and [len(site.seen(n)) for n in "01"] == [2, 2]
    first, second = site.seen(0)[0], site.seen(1)[0]
    assert first["JAX_COORDINATOR_ADDRESS"] == second["JAX_COORDINATOR_ADDRESS"]
    assert (first["JAX_NUM_PROCESSES"], second["JAX_LOCAL_DEVICE_IDS"]) == ("2", "1")


def test_local_does_not_repeat_a_mistake(site):
    site.run("local", "--processes=2", "--restarts=5", *site.command([2, "wait"]), status=2)
    assert len(site.seen(0)) == 1


def test_local_passes_on_sigterm(site):
    process = site.start("local", "--processes=2", "--restarts=5", *site.command(["wait"] * 2))
    site.wait_for(1)
    process.terminate()
    ended(process, 143)


def test_tpu_vm_installs_starts_detached_reports_and_stops(site):
    secret = "s3cret $(touch owned) 'x'"
    assert "worker 1: new" in site.run(*site.tpu("status"))
    site.run(*site.tpu("run", "--env=TOKEN", *site.command(["wait"] * 2)), TOKEN=secret, OTHER="1")
    site.wait_for(1)
    site.check_arguments()
    assert site.seen(1)[0]["TOKEN"] == secret and "OTHER" not in site.seen(1)[0]
    assert "s3cret" not in (site.slice / "calls").read_text()
    code = site.slice / "1" / "pretrain_jax_launch" / "code"
    assert (code / "installed").exists() and (code / "pyproject.toml").exists()
    assert site.run(*site.tpu("status")) == "pod: READY\nworker 0: running\nworker 1: running\n"
    assert "Stop it first" in site.run(*site.tpu("start", "--", "true"), status=1)
    assert site.run(*site.tpu("logs", "--worker=1", "--no-follow")) == "hello from 1\n"
    site.run(*site.tpu("stop"))
    assert "worker 1: stopped" in site.run(*site.tpu("status"))


def test_tpu_vm_outlasts_a_crash_and_a_preemption(site):
    plan = ["wait", 1], ["wait", "wait"], [0, 0]
    watcher = site.start(*site.tpu("run", "--watch", "--restarts=1", *site.command(*plan)))
    site.wait_for(2)
    site.set_state("PREEMPTED")
    for worker in "01":
        os.kill(int((site.slice / worker / "pretrain_jax_launch" / "pid").read_text()), 9)
    assert any("PREEMPTED" in line for line in watcher.stdout)
    site.new_slice()
    ended(watcher, 0)
    assert [len(site.seen(n)) for n in "01"] == [3, 3]


@pytest.mark.parametrize(("plan", "status"), [([[2, "wait"]], 2), ([[1, "wait"]] * 2, 1)])
def test_tpu_vm_gives_up_on_a_mistake_and_after_its_restarts(site, plan, status):
    site.run(*site.tpu("run", "--watch", "--restarts=1", *site.command(*plan)), status=status)
    assert len(site.seen(0)) == len(plan) and "running" not in site.run(*site.tpu("status"))


def test_a_watcher_restarts_after_a_shutdown_but_not_after_stop(site):
    plan = [143, 143], ["wait", "wait"]
    watcher = site.start(*site.tpu("run", "--watch", "--restarts=0", *site.command(*plan)))
    site.wait_for(2)
    site.run(*site.tpu("stop"))
    ended(watcher, 143)


def test_a_dry_run_prints_the_lines_that_a_run_makes(site):
    arguments = site.tpu("run", "--project=p", "--env=TOKEN", "--", "true")
    printed = site.run(*arguments[:4], "--dry-run", *arguments[4:], TOKEN="s3cret")
    assert not (site.slice / "calls").exists() and "s3cret" not in printed
    site.run(*arguments, TOKEN="s3cret")

    def steady(words):  # without the names of temporary files, and of the start
        return [Path(w).name if w.startswith("/") else w.partition(" start ")[0] for w in words]

    made = [
        steady(ast.literal_eval(line)) for line in (site.slice / "calls").read_text().splitlines()
    ]
    assert [steady(shlex.split(line)[1:]) for line in printed.splitlines()] == made


def test_an_unset_variable_is_named(site):
    assert "NOT_SET" in site.run(*site.tpu("run", "--env=NOT_SET", "--", "true"), status=2)


@pytest.mark.parametrize(
    ("plan", "status"),
    [([[143, 143], [0, 1], [143, 143], [1, 0], [0, 0]], 0), ([[1, 0]] * 2, 1), ([[2, 2]], 2)],
    ids=["time limits and crashes", "too many crashes", "a mistake"],
)
def test_slurm_requeues(site, plan, status):
    site.tool(
        "sbatch",
        """printf '%s\\n' "$@" > flags; cat > script; touch queued
        export SLURM_JOB_ID=77 SLURM_JOB_NODELIST='node[1-2]' SLURM_JOB_NUM_NODES=2
        while rm queued 2>/dev/null; do bash script; status=$?; done; exit $status""",
    )
    site.tool(
        "scontrol",
        """case "$*" in "requeue 77") touch queued ;;
        "show hostnames node[1-2]") printf 'node1\\nnode2\\n' ;; *) exit 1 ;; esac""",
    )
    site.tool(
        "srun",
        """while [[ $1 == --* ]]; do shift; done
        SLURM_PROCID=0 "$@" & SLURM_PROCID=1 "$@"; second=$?; wait $!; first=$?
        exit $((first > second ? first : second))""",
    )
    options = ["--nodes=2", "--gpus=8", "--time=4:00:00", "--restarts=1", "--sbatch=--comment=a b"]
    site.run("slurm", *options, *site.command(*plan), status=status)
    site.check_arguments()
    assert len(site.seen(1)) == len(plan) and not list(site.folder.glob(".crashes*"))
    assert site.seen(1)[0]["JAX_COORDINATOR_ADDRESS"] == "node1:20077"
    wanted = {"--requeue", "--signal=TERM@300", "--gpus-per-node=8", "--comment=a b"}
    assert wanted <= set((site.folder / "flags").read_text().splitlines())
