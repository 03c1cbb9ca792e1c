"""A TPU slice, as `gcloud compute tpus tpu-vm` reaches it."""

import dataclasses
import io
import re
import shlex
import subprocess
import tarfile
import tempfile
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from launch.common import fail

FOLDER = "pretrain_jax_launch"  # in each worker's home
CHECKOUT = Path(__file__).parent.parent
# The images' own Python is too old, so uv brings one.
SETUP = """\
set -e
python3 -m pip install --quiet --upgrade --target ../tools uv
../tools/bin/uv venv --quiet --allow-existing --python 3.12 ../venv
../tools/bin/uv pip install --quiet --python ../venv --editable '.[tpu]'
"""


class Unreachable(Exception):
    """gcloud failed with this status, and has said why."""


@dataclasses.dataclass(frozen=True)
class Slice:
    name: str
    zone: str
    project: str | None = None
    internal_ip: bool = False
    dry_run: bool = False

    def _gcloud(self, verb: str, *arguments: str, capture: bool = False) -> str:
        line = ["gcloud", "compute", "tpus", "tpu-vm", verb, *arguments, f"--zone={self.zone}"]
        line += [f"--project={self.project}"] * bool(self.project)
        line += ["--internal-ip"] * (self.internal_ip and verb != "describe")
        if self.dry_run:
            print(shlex.join(line))
            return ""
        try:
            result = subprocess.run(
                line, stdin=subprocess.DEVNULL, capture_output=capture, text=True
            )
        except FileNotFoundError:
            fail("There is no gcloud here. Install the Google Cloud CLI, and log in.")
        if result.returncode:
            raise Unreachable(result.returncode, (result.stderr or "").strip())
        return result.stdout

    def _ssh(self, command: str, *more: str, worker: str = "all", capture: bool = False) -> None:
        flags = f"--worker={worker}", f"--command={command}", *more
        self._gcloud("ssh", self.name, *flags, capture=capture)

    def _send(self, contents: Mapping[str, bytes]) -> None:
        """Files carry what users wrote, so no shell on the way reads it and `ps` shows none."""
        self._ssh(f"mkdir -p -m 700 {FOLDER}")
        with tempfile.TemporaryDirectory() as folder:
            for name, data in contents.items():
                Path(folder, name).write_bytes(data)
            paths = [str(Path(folder, name)) for name in contents]
            self._gcloud("scp", *paths, f"{self.name}:{FOLDER}/", "--worker=all")

    def state(self) -> str:
        """Such as READY or PREEMPTED."""
        return self._gcloud("describe", self.name, "--format=value(state)", capture=True).strip()

    def install(self, code: bytes, setup: str) -> None:
        worker = Path(__file__).with_name("worker.sh").read_bytes()
        self._send({"code.tar.gz": code, "setup.sh": setup.encode(), "worker.sh": worker})
        self._ssh(f"bash {FOLDER}/worker.sh install")

    def start(self, command: Sequence[str], environment: Mapping[str, str]) -> None:
        lines = [f"export {name}={shlex.quote(value)}" for name, value in environment.items()]
        lines += ['export PATH="$PWD/../venv/bin:$PATH"', f"exec {shlex.join(command)}"]
        self._send({"job.sh": "\n".join(lines).encode(errors="surrogateescape")})
        self._ssh(f"bash {FOLDER}/worker.sh start {uuid.uuid4().hex}")

    def statuses(self) -> dict[int, str]:
        """Each worker's: running, stopped, idle, new (before any install), or an exit status."""
        command = f"bash {FOLDER}/worker.sh status 2>/dev/null || echo status: new"
        with tempfile.TemporaryDirectory() as folder:
            self._ssh(command, f"--output-directory={folder}", capture=True)
            texts = {int(path.stem): path.read_text() for path in Path(folder).glob("*.log")}
        found = {n: re.findall(r"^status: (\w+)", texts[n], re.MULTILINE) for n in sorted(texts)}
        return {number: [*states, "unknown"][0] for number, states in found.items()}

    def stop(self, seconds: int, for_good: bool) -> None:
        script = f"{FOLDER}/worker.sh"
        self._ssh(f"[ ! -e {script} ] || bash {script} stop {seconds}{' final' * for_good}")

    def logs(self, worker: str, lines: int, follow: bool) -> None:
        self._ssh(f"tail -n {lines} {'-F ' * follow}{FOLDER}/log", worker=worker)


def packed_checkout() -> bytes:
    """What git tracks, with edits. Untracked files stay here, since they may be data or keys."""
    listed = subprocess.run(["git", "ls-files", "-z"], cwd=CHECKOUT, capture_output=True)
    if listed.returncode:
        fail(f"{CHECKOUT} is not a git checkout, so it is not clear which files to send.")
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name in filter(None, listed.stdout.decode().split("\0")):
            if (CHECKOUT / name).exists():
                archive.add(CHECKOUT / name, name)
    return buffer.getvalue()
