import gc

import pytest

from support.daemon import Home
from support.model_server import ModelServer


def pytest_collection_finish():
    gc.freeze()  # or each full collection would go through all that the suite has imported
    gc.set_threshold(20_000)


@pytest.fixture
def server():
    with ModelServer() as started:
        yield started


@pytest.fixture
def home(tmp_path, server):
    """A home and a workspace for the real command. Whatever it starts is ended with the test."""
    made = Home(tmp_path, server)
    yield made
    made.close()
