import os
import shutil
import tempfile

import pytest

# Before JAX is imported, and inherited by workers and subprocesses. Nothing looks for a cloud.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ["NO_GCE_CHECK"] = "true"
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")
OWNS_CACHE = "PYTEST_XDIST_WORKER" not in os.environ
if OWNS_CACHE:
    os.environ["PRETRAIN_JAX_CACHE"] = tempfile.mkdtemp(prefix="pretrain_jax_tests")


def pytest_unconfigure():
    if OWNS_CACHE:
        shutil.rmtree(os.environ["PRETRAIN_JAX_CACHE"], ignore_errors=True)


@pytest.fixture(scope="session")
def corpus_file(tmp_path_factory):
    from tests.support import stories

    path = tmp_path_factory.mktemp("text") / "stories.txt"
    path.write_text("\n\n".join(stories(200)), encoding="utf-8")
    path.with_name("thesaurus.txt").write_text("cat heron miller\nriver bridge letter\n")
    path.with_name("loud.txt").write_text("\n\n".join(stories(150, seed=1)).upper(), "utf-8")
    lines = [story.partition(".")[0] for story in stories(300)]
    path.with_name("pairs.tsv").write_text("\n".join(f"{s}\t{s.upper()}" for s in lines), "utf-8")
    return path


@pytest.fixture(scope="session")
def trained(tmp_path_factory, corpus_file):
    """The workdir of a few steps of a config, trained on first use."""
    from pretrain_jax import pretrain
    from tests.support import small_run

    root = tmp_path_factory.mktemp("trained")

    def workdir(name):
        if not (root / name).exists():
            data, overrides = small_run(name, corpus_file)
            pretrain(name, root / name, data, overrides=overrides)
        return root / name

    return workdir
