"""What an earlier version stored must open, and go on, in this one."""

import json
import re
import shutil
from contextlib import closing
from pathlib import Path

import jsonschema
import pytest

import safepoint as sp
from safepoint._engine import fold
from safepoint._journal import shapes as records
from safepoint._journal.codec import records_in
from safepoint._journal.letters import read_body
from tests.fixtures import story
from tests.support.runs import outcomes, rule, said

pytestmark = [pytest.mark.anyio, rule("K2", "K7")]

ROOT = Path(__file__).parents[2]
FORMAT_1 = ROOT / "tests/fixtures/format-1"


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["today", "sqlite", pytest.param("postgres", marks=pytest.mark.service)])
async def store(request, tmp_path):
    """The story, told just now or as format 1 keeps it."""
    if request.param == "today":
        made = sp.MemoryStore()
        await story.tell(made)
    elif request.param == "sqlite":
        made = sp.SqliteStore(shutil.copy(FORMAT_1 / "sqlite.db", tmp_path))
    else:
        import psycopg

        url = request.getfixturevalue("postgres_url")
        with psycopg.connect(url) as connection:
            connection.execute((FORMAT_1 / "postgres.sql").read_bytes())
        made = sp.PostgresStore(url)
    with closing(made):
        yield made


async def finish_main(store):
    world = story.World(store)
    world.open_gates()
    [approval] = (await world.main.runs.result("main")).questions
    async with world.main.resume("main", answers={approval.id: True}) as run:
        result = await run.wait()
    assert (result.status, result.text) == ("completed", "You are welcome.")
    assert world.effects == {"pay": 1}
    assert outcomes(result.messages) == ["ok"] * 3 + ["unknown"] + ["ok"] * 4
    assert said(result.messages) == [story.ODD_TEXT, "Thank you."]
    assert result.messages[1].content[0] == sp.Opaque("scripted", {"signed": story.ODD_TEXT})
    assert [m.content[0].value for m in result.messages if m.role == "custom"] == [
        story.Ticket(number=7)
    ]
    assert repr(run.data) == repr(story.DATA | {"log": ["green"]})
    assert (result.plan.text, run.state.prompt.composer_version) == ("Choose, mail and pay.", "7")


async def test_the_stored_runs_go_on(store):
    world, runs = story.World(store), sp.Runs(store)
    world.open_gates()
    assert await runs.load_checkpoint("main") == await runs.checkpoint("main")
    await finish_main(store)
    async with world.looping.resume("loop") as run:
        loop = (await run.wait()).loop
    assert (loop["status"], loop["iterations_completed"]) == ("completed", 3)
    async with world.rewinding.resume("rewound", "Take a note.") as run:
        assert [question.kind for question in (await run.wait()).questions] == ["repeat"]
    assert (run.state.round.current_round, world.effects) == (4, {})


async def test_the_stored_checkpoint_goes_on():
    store = sp.MemoryStore()
    await sp.Runs(store).restore(
        sp.Checkpoint.from_json((FORMAT_1 / "checkpoint.json").read_text())
    )
    await finish_main(store)


async def test_every_kind_of_record_is_stored_and_fits_its_schema(store):
    schemas, kinds = records.json_schemas() | {"run-state": sp.RunState.model_json_schema()}, set()
    fits = {name: jsonschema.Draft202012Validator(s).validate for name, s in schemas.items()}
    runs = sp.Runs(store)
    for info in await store.runs():
        snapshot = await store.read(info.run_id)
        found = list(records_in(snapshot.entries, info.run_id))
        kinds.update(record["k"] for record in found)
        records.check("journal-entry", found)
        for letter in snapshot.inbox.letters:
            fits["letter"](read_body(letter))
        fits["run-state"]((await runs.state(info.run_id)).model_dump(mode="json"))
    fits["checkpoint"](json.loads((await runs.checkpoint("main")).to_json()))
    described = schemas["journal-entry"]["items"]["discriminator"]["mapping"]
    assert kinds == set(fold.APPLY) == set(described)


def test_the_spec_describes_every_kind_of_record():
    spec = (ROOT / "spec/journal.md").read_text()
    assert [kind for kind in fold.APPLY if not re.search(rf"\| `{kind}`²? \|", spec)] == []
