import pytest

from tests.support.llama import llama, real_model
from tests.support.provider_server import PROTOCOLS

__all__ = ["llama"]


@pytest.fixture
def anyio_backend():
    return "asyncio"  # the model is slow; tests/adapters runs the same code on trio


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
async def connect(llama):
    models = []

    def connect(protocol="chat", limit=64):
        models.append(real_model(protocol, llama.url, limit))
        return models[-1]

    yield connect
    for model in models:
        await model.aclose()
