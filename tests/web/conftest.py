import pytest

from tests.web.support import Shop, ag_ui, ai_sdk


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture(params=[ag_ui, ai_sdk], ids=["ag-ui", "ai-sdk"])
def send(request):
    """Gives the path and the body of a chat request."""
    return request.param


@pytest.fixture
def path(send):
    return send()[0]
