"""A file of the largest size, through the inbox and the journal of each durable store."""

import random
import sqlite3
from contextlib import closing

import pytest

import safepoint as sp
from safepoint.stores._open import open_store
from safepoint.testing import ScriptedModel
from tests.support.runs import rule

pytestmark = [pytest.mark.anyio, pytest.mark.slow, rule("M4", "K9", "Q4")]

SIZE = 20 * 2**20
IN_BASE_64 = SIZE * 4 // 3


@pytest.fixture
def anyio_backend():
    return "asyncio"


def stored_bytes(location, table):
    if not location.startswith("postgresql:"):
        connection = sqlite3.connect(location)
    else:
        import psycopg

        connection, table = psycopg.connect(location), f"safepoint_{table}"
    with closing(connection):
        return connection.execute(f"SELECT sum(length(body)) FROM {table}").fetchone()[0] or 0


async def test_it_is_delivered_whole_and_then_stored_once(location):
    paper = sp.Media(random.Random(1).randbytes(SIZE), "application/pdf")
    model = ScriptedModel(["Hello.", "Read."])
    with closing(open_store(location)) as store:
        await sp.Agent(model, store=store).run("Hi.", run_id="r")
        await sp.Runs(store).follow_up("r", paper)
    assert stored_bytes(location, "letters") > IN_BASE_64
    with closing(open_store(location)) as store:
        await sp.Agent(model, store=store).resume("r")
    assert stored_bytes(location, "letters") == 0
    assert IN_BASE_64 < stored_bytes(location, "entries") < IN_BASE_64 + 10_000
    with closing(open_store(location)) as store:
        saved = (await sp.Runs(store).result("r")).messages[2]
    is_whole = saved.content == model.requests[-1].messages[2].content == (paper,)
    assert is_whole  # pytest would spell out the difference of 20 MiB
