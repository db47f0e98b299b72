import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from safepoint.stores import MemoryStore
from safepoint.stores._open import open_store
from tests.support.postgres import pgbouncer, postgres, postgres_url  # noqa: F401

LOCATIONS = [
    "sqlite",
    pytest.param("postgres", marks=pytest.mark.service),
    pytest.param("pgbouncer", marks=[pytest.mark.service, pytest.mark.slow]),
]


@pytest.fixture(params=LOCATIONS)
def location(request, tmp_path):
    return locate(request, tmp_path)


def locate(request, tmp_path):
    if request.param == "sqlite":
        return str(tmp_path / "folder" / "runs.db")
    url = request.getfixturevalue("postgres_url")
    return request.getfixturevalue("pgbouncer")().url(url) if request.param == "pgbouncer" else url


@pytest.fixture
def opened():
    """Opens stores, and closes them after the test."""
    with ExitStack() as stack:

        def open_one(location):
            store = open_store(location)
            stack.callback(store.close)
            return store

        yield open_one


@pytest.fixture
def spawn():
    """Starts a scene of child.py, and ends its process after the test."""
    with ExitStack() as stack:

        def spawn_one(location, scene):
            command = [sys.executable, Path(__file__).with_name("child.py"), location, scene]
            child = stack.enter_context(
                subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
            )
            stack.callback(child.kill)
            return child

        yield spawn_one


@pytest.fixture(params=["memory", *LOCATIONS])
def pair(request, tmp_path, opened):
    """Two store objects with the same runs, as two processes would have."""
    if request.param == "memory":
        return (MemoryStore(),) * 2
    where = locate(request, tmp_path)
    return opened(where), opened(where)
