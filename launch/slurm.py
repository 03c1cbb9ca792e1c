"""Submits a command to Slurm, with one process on each node.

python -m launch.slurm --nodes 4 --gpus 8 --time 24:00:00 -- python -m pretrain_jax pretrain ...

Near the time limit the run saves and the job is requeued, as it is after pre-emption or a crash.
"""

import argparse
import shlex
import subprocess
import sys
from collections.abc import Sequence

from launch.common import MISTAKE, STOPPED, add_restarts, at_least, fail, parse, require_command

# `--signal` reaches the tasks and not this shell. A cancelled job must not requeue itself, so the
# shell notes the SIGTERM that `scancel` sends it. A file keeps a count of crashes in a row.
SCRIPT = """\
#!/bin/bash
hosts=$(scontrol show hostnames "$SLURM_JOB_NODELIST")
export JAX_COORDINATOR_ADDRESS="${{hosts%%$'\\n'*}}:$((20000 + SLURM_JOB_ID % 10000))"
export JAX_NUM_PROCESSES="$SLURM_JOB_NUM_NODES"
crashes=".crashes-$SLURM_JOB_ID"
is_ending=
trap 'is_ending=ending' TERM
srun --label --kill-on-bad-exit=1 \\
    bash -c 'JAX_PROCESS_ID="$SLURM_PROCID" exec "$@"' task {command}
status=$?
case "$is_ending$status" in
    0 | {mistake}) rm -f "$crashes" ;;
    {stopped}) rm -f "$crashes"; scontrol requeue "$SLURM_JOB_ID" ;;
    ending*) ;;
    *)
        echo "$status" >> "$crashes"
        if [ "$(wc -l < "$crashes")" -le {restarts} ]; then scontrol requeue "$SLURM_JOB_ID"
        else rm -f "$crashes"; fi ;;
esac
exit "$status"
"""


def sbatch_line(options: argparse.Namespace) -> list[str]:
    line = ["sbatch", "--parsable", "--requeue", "--open-mode=append", "--ntasks-per-node=1"]
    line += [f"--job-name={options.name}", f"--nodes={options.nodes}", f"--time={options.time}"]
    line += [f"--signal=TERM@{options.notice}", "--export=ALL"]
    line += [f"--gpus-per-node={options.gpus}"] * bool(options.gpus)
    # A task otherwise gets one CPU, and its input pipeline needs several.
    line += [f"--cpus-per-task={options.cpus or 8 * max(1, options.gpus)}"]
    return line + options.sbatch


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser("python -m launch.slurm", description=__doc__)
    parser.add_argument("--nodes", type=at_least(1), required=True, metavar="N")
    parser.add_argument("--gpus", type=at_least(0), required=True, metavar="N", help="on a node")
    parser.add_argument(
        "--cpus", type=at_least(1), metavar="N", help="on a node (default: 8 a GPU)"
    )
    parser.add_argument("--time", required=True, help="of one turn, as sbatch takes it")
    parser.add_argument("--name", default="pretrain_jax")
    meaning = "before the time limit, at which the run is told to save (default: 300)"
    parser.add_argument("--notice", type=at_least(1), default=300, metavar="SECONDS", help=meaning)
    meaning = "passed on, as in --sbatch=--partition=gpu; it may be repeated"
    parser.add_argument("--sbatch", action="append", default=[], metavar="FLAG", help=meaning)
    add_restarts(parser, 3)
    parser.add_argument("--dry-run", action="store_true", help="print the line and its script")
    options = parse(parser, argv)
    require_command(options)
    script = SCRIPT.format(
        command=shlex.join(options.command),
        restarts=options.restarts,
        mistake=MISTAKE,
        stopped=STOPPED,
    )
    if options.dry_run:
        print(f"{shlex.join(sbatch_line(options))}\n{script}", end="")
        return 0
    try:
        return subprocess.run(sbatch_line(options), input=script, text=True).returncode
    except FileNotFoundError:
        fail("There is no sbatch here. Run this on the cluster's login node.")


if __name__ == "__main__":
    sys.exit(main())
