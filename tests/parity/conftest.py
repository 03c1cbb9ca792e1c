import os
from pathlib import Path

import pytest


def pytest_itemcollected(item):
    item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def data():
    folder = os.environ.get("PRETRAIN_JAX_DATA")
    if not folder:
        pytest.skip("PRETRAIN_JAX_DATA names no data folder")
    return Path(folder)
