import pytest

from support.daemon import Home
from support.model_server import ModelServer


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
