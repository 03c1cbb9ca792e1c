"""Commands in real processes, forked from one that has done the slow imports and nothing else."""

import atexit
import multiprocessing
import os
import socket
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *(f"pretrain_jax.recipes.{name}" for name in ("pretrain", "finetune", "evaluate")),
        "pretrain_jax.data.writer",
        "grain",
        "tensorboardX",
    ]
)


def _run(arguments, environment, folder):
    import fsspec
    import jax

    from pretrain_jax.cli.main import main

    os.environ.update(environment)
    fsspec.config.set_conf_env(fsspec.config.conf)
    for stream, name in ((sys.stdout, "out"), (sys.stderr, "err")):
        os.dup2(os.open(Path(folder, name), os.O_WRONLY | os.O_CREAT), stream.fileno())
    jax.config.update("jax_num_cpu_devices", int(environment.get("JAX_NUM_CPU_DEVICES", 1)))
    status = main(arguments)
    atexit._run_exitfuncs()  # which multiprocessing skips
    sys.exit(status)


class Command:
    """`python -m pretrain_jax ARGUMENTS`, with the parts of `Popen` that tests use."""

    def __init__(self, *arguments, **environment):
        self.folder = tempfile.TemporaryDirectory()
        environment = os.environ | {name: str(value) for name, value in environment.items()}
        inputs = list(map(str, arguments)), environment, self.folder.name
        self.process = _CONTEXT.Process(target=_run, args=inputs)
        self.process.start()
        self.kill, self.terminate = self.process.kill, self.process.terminate

    def poll(self):
        return self.process.exitcode

    returncode = property(poll)

    def communicate(self, timeout=400):
        self.process.join(timeout)
        return [Path(self.folder.name, name).read_text() for name in ("out", "err")]


def on_hosts(count, *arguments, each=lambda number: {}, **environment):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    if count > 1:
        environment |= {"JAX_COORDINATOR_ADDRESS": address, "JAX_COORDINATOR_BIND_ADDRESS": address}
        environment |= {"JAX_NUM_PROCESSES": count}
    return [
        Command(*arguments, JAX_PROCESS_ID=number, **environment | each(number))
        for number in range(count)
    ]


def finish_all(hosts, status=0):
    """What each printed."""
    try:
        results = [host.communicate() for host in hosts]
    finally:
        for host in hosts:
            host.kill()
    for host, (_, err) in zip(hosts, results, strict=True):
        assert host.returncode == status, err
    return [out for out, _ in results]


def _call(devices, function, arguments):
    import jax

    jax.config.update("jax_num_cpu_devices", devices)
    return function(*arguments)


def on_devices(devices, function, *arguments):
    """The result of a test module's function, in a process with that many simulated devices."""
    with ProcessPoolExecutor(1, _CONTEXT) as pool:
        return pool.submit(_call, devices, function, arguments).result()
