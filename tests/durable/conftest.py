from contextlib import closing

import pytest

import safepoint as sp
from safepoint.stores._open import open_store
from tests.support.postgres import postgres, postgres_url  # noqa: F401


@pytest.fixture(
    params=[
        "memory-asyncio",
        "memory-trio",
        "sqlite-asyncio",
        pytest.param("postgres-trio", marks=pytest.mark.service),
    ]
)
def setting(request):
    """A store and an event loop. Each loop meets a durable store, without the whole product."""
    return request.param.split("-")


@pytest.fixture
def anyio_backend(setting):
    return setting[1]


@pytest.fixture
def store(request, setting, tmp_path):
    match setting[0]:
        case "memory":
            made = sp.MemoryStore()
        case "sqlite":
            made = open_store(tmp_path / "runs.db")
        case _:
            made = open_store(request.getfixturevalue("postgres_url"))
    with closing(made):
        yield made


@pytest.fixture
def runs(store):
    return sp.Runs(store)


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.service)])
def location(request, tmp_path):
    """Of a durable store that is yet to be made."""
    if request.param == "sqlite":
        return str(tmp_path / "runs.db")
    return request.getfixturevalue("postgres_url")
