import pytest

from support.model_server import PROVIDERS, ModelServer


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server


@pytest.fixture(params=PROVIDERS)
def provider(request):
    return request.param
