"""Stands in for `gcloud compute tpus tpu-vm`, with its documented flags and no others.

The folder $SLICE holds a home for each worker, and the file `state`.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

root = Path(os.environ["SLICE"])
assert sys.argv[1:4] == ["compute", "tpus", "tpu-vm"]
parser, verb = argparse.ArgumentParser(allow_abbrev=False), sys.argv[4]
parser.add_argument("names", nargs="+" if verb == "scp" else 1)
parser.add_argument("--zone", required=True)
parser.add_argument("--project")
own = {"describe": ["format"], "scp": ["worker"], "ssh": ["worker", "command", "output-directory"]}
for flag in own[verb]:
    parser.add_argument(f"--{flag}", default="0" if flag == "worker" else None)
options = parser.parse_args(sys.argv[5:])
with (root / "calls").open("a") as file:
    print(sys.argv[1:], file=file)
state = (root / "state").read_text()
if verb == "describe":
    assert options.format == "value(state)"
    print(state)
    sys.exit(0)
if state != "READY":
    sys.exit(f"ERROR: This TPU has terminal state {state}.")

homes = sorted(path for path in root.iterdir() if path.name.isdigit())
homes = homes if options.worker == "all" else [root / options.worker]
if verb == "scp":
    for home in homes:
        for source in options.names[:-1]:
            shutil.copy(source, home / options.names[-1].partition(":")[2])
    sys.exit(0)

shells = []
for home in homes:
    folder = options.output_directory
    log = folder and os.open(f"{folder}/{home.name}.log", os.O_WRONLY | os.O_CREAT)
    environment = {"HOME": str(home), "PATH": os.environ["PATH"]}  # as under ssh, nothing else
    shell = ["bash", "-c", options.command]
    shells.append(subprocess.Popen(shell, cwd=home, env=environment, stdout=log, stderr=log))
sys.exit(max(shell.wait() for shell in shells))
