import pytest

from tests.support.provider_server import PROTOCOLS, ProviderServer


@pytest.fixture(autouse=True)
def no_certificates(monkeypatch):
    """These tests speak plain HTTP, and loading a bundle would cost each client 40 ms."""
    monkeypatch.delenv("SSL_CERT_FILE", raising=False)
    monkeypatch.delenv("SSL_CERT_DIR", raising=False)


@pytest.fixture
def server():
    with ProviderServer() as server:
        yield server


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
async def connect(server):
    """Makes models on the server, and closes them after the test."""
    models = []

    def connect(protocol, name="scripted", **options):
        models.append(server.model(protocol, name, **options))
        return models[-1]

    yield connect
    for model in models:
        await model.aclose()


@pytest.fixture
def model(connect, protocol):
    return connect(protocol)
