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
from safepoint._journal.records import needs_format_2
from safepoint._verify import auditor
from safepoint.testing import ScriptedModel, call
from tests.durable.support import stored
from tests.fixtures import second_story, story
from tests.support.runs import Effects, outcomes, rule, said

pytestmark = [pytest.mark.anyio, rule("K2", "K7")]

ROOT = Path(__file__).parents[2]
FORMAT_1 = ROOT / "tests/fixtures/format-1"
FORMAT_2 = ROOT / "tests/fixtures/format-2"
SPEC = (ROOT / "spec/journal.md").read_text()
KINDS_OF_FORMAT_2 = set(re.findall(r"^\| `(\w+)`² \|", SPEC, re.M))
ENTRY = records.json_schemas()["journal-entry"]
SHAPES = ENTRY["items"]["discriminator"]["mapping"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=["today", "sqlite", pytest.param("postgres", marks=pytest.mark.service)])
async def store(request, tmp_path):
    """The story, told just now or as format 1 keeps it."""
    if request.param == "today":
        made = sp.MemoryStore()
        await story.tell(made)
    else:
        made = loaded(FORMAT_1, request, tmp_path)
    with closing(made):
        yield made


@pytest.fixture(params=["sqlite", pytest.param("postgres", marks=pytest.mark.service)])
def second_store(request, tmp_path):
    """Both stories, as format 2 and the upgraded tables keep them."""
    with closing(loaded(FORMAT_2, request, tmp_path)) as made:
        yield made


def loaded(folder, request, tmp_path):
    if request.param == "sqlite":
        return sp.SqliteStore(shutil.copy(folder / "sqlite.db", tmp_path))
    import psycopg

    url = request.getfixturevalue("postgres_url")
    with psycopg.connect(url) as connection:
        connection.execute((folder / "postgres.sql").read_bytes())
    return sp.PostgresStore(url)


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


async def restored_checkpoint():
    store = sp.MemoryStore()
    await sp.Runs(store).restore(
        sp.Checkpoint.from_json((FORMAT_1 / "checkpoint.json").read_text())
    )
    return store


async def test_the_stored_checkpoint_goes_on():
    await finish_main(await restored_checkpoint())


async def checked_records(store, *run_ids):
    """The records of these runs, once all that is stored of them has been held to its schema."""
    schemas, found = records.json_schemas() | {"run-state": sp.RunState.model_json_schema()}, []
    fits = {name: jsonschema.Draft202012Validator(s).validate for name, s in schemas.items()}
    runs = sp.Runs(store)
    for run_id in run_ids:
        snapshot = await store.read(run_id)
        found += (of_the_run := list(records_in(snapshot.entries, run_id)))
        records.check("journal-entry", of_the_run)
        for letter in snapshot.inbox.letters:
            fits["letter"](read_body(letter))
        fits["run-state"]((await runs.state(run_id)).model_dump(mode="json"))
    fits["checkpoint"](json.loads((await runs.checkpoint(run_ids[0])).to_json()))
    return found


async def test_every_kind_of_record_of_format_1_is_stored_and_fits_its_schema(store):
    assert {info.run_id for info in await store.runs()} == {"main", "loop", "rewound"}
    found = await checked_records(store, "main", "loop", "rewound")
    assert {record["k"] for record in found} == set(fold.APPLY) - KINDS_OF_FORMAT_2
    assert set(fold.APPLY) == set(SHAPES)
    assert not any(map(needs_format_2, found))


@pytest.mark.slow
async def test_every_kind_and_field_of_format_2_is_stored_and_fits_its_schema(store):
    await second_story.tell(store)
    await check_second_story(store)


async def test_the_runs_stored_in_format_2_go_on(second_store):
    await finish_main(second_store)
    await check_second_story(second_store)


async def test_the_checkpoint_stored_in_format_2_goes_on():
    store, document = sp.MemoryStore(), (FORMAT_2 / "checkpoint.json").read_text()
    await sp.Runs(store).restore(sp.Checkpoint.from_json(document))
    await finish_refund(store)


async def test_a_stored_served_run_keeps_its_labels_and_thinking_and_is_due(second_store):
    async with second_story.chatter(second_store).serve() as host:
        await host.send("served", "One.", id="one")  # which it has seen
        result = await host.wait("served")
    [listed] = await host.runs.list(labels={"user": story.ODD_TEXT})
    assert (listed.run_id, said(result.messages)) == ("served", ["One.", "Two."])
    events = [event async for _, event in host.runs.events("served")]
    thinking = [each.text for each in events if isinstance(each, sp.ThinkingDelta)]
    assert thinking == [story.ODD_TEXT] * 2


async def check_second_story(store):
    run_ids = ("refund", "long", "answered", "protected", "retried")
    found = await checked_records(store, *run_ids)
    wanted = {
        (kind, field)
        for kind, row in re.findall(r"^\| `(\w+)` \| (.*?) \|", SPEC, re.M)
        for field in re.findall(r"`(\w+)`²", row)
        if kind in SHAPES
    }
    assert ("reply", "by") in wanted
    for kind in KINDS_OF_FORMAT_2:
        shape = ENTRY["$defs"][SHAPES[kind].rpartition("/")[2]]
        wanted |= {(kind, field) for field in shape["properties"] if field != "n"}
    assert wanted - {(record["k"], field) for record in found for field in record} == set()
    await finish_refund(store)
    for run_id in run_ids:
        assert auditor.audit((await store.read(run_id)).entries) == []


async def finish_refund(store):
    agent = second_story.bank(store, effects := Effects())
    await agent.runs.signal("refund", "customer", "thanks")
    result = await agent.resume("refund")
    assert (result.text, outcomes(result.messages), effects) == ("A paper.", ["ok"], {})
    assert result.messages[-2].content == (sp.Text("And this?"), second_story.PAPER)


async def go_on_into_format_2(store):
    """The run gets a picture, an edit of its open call under a policy, and then a summary."""
    before, seen = (await stored(store, "main"))[0], []
    writer = ScriptedModel(lambda request: "They chose green.")
    world = story.World(
        store,
        before_call=[lambda pending: seen.append(pending.arguments)],
        max_result=200,
    )
    world.open_gates()
    runs = world.main.runs
    old = await runs.result("main")
    [approval] = old.questions
    await runs.steer("main", second_story.PICTURE)
    paid = await world.main.resume("main", answers={approval.id: sp.Edit({"what": "half"})})
    assert [each.content for each in paid.messages].count((second_story.PICTURE,)) == 1
    assert (world.effects, {"what": "half"} in seen) == ({"pay": 1}, True)

    model = ScriptedModel(lambda request: call("mail"))
    compact = sp.Summarize(at_tokens=100, keep=0, model=writer)
    agent = sp.Agent(model, tools=[world.effects.tool("mail")], compact=compact, store=store)
    result = await agent.resume("main", "Mail it.", model=model)
    prompt, summary, last = model.requests[0].messages
    assert (prompt.text, last.text) == (story.ODD_TEXT, "Mail it.")
    # The call that format 1 left unknown is still told of, and still guarded.
    assert "They chose green." in summary.text and "mail({}): outcome unknown" in summary.text
    assert ([each.kind for each in result.questions], world.effects) == (["repeat"], {"pay": 1})

    assert (await runs.result("main")).messages[: len(old.messages) - 1] == old.messages[:-1]
    entries = (await stored(store, "main"))[0]
    assert entries[: len(before)] == before and auditor.audit(entries) == []
    assert [each["k"] for each in await checked_records(store, "main")].count("format") == 1
    document = (await runs.checkpoint("main")).to_json()
    assert json.loads(document)["version"] == 2
    assert sp.Checkpoint.from_json(document) == await runs.checkpoint("main")


async def test_a_stored_run_goes_on_into_format_2(store):
    await go_on_into_format_2(store)


async def test_the_stored_checkpoint_goes_on_into_format_2():
    await go_on_into_format_2(await restored_checkpoint())


def test_the_spec_describes_every_kind_of_record():
    assert [kind for kind in fold.APPLY if not re.search(rf"\| `{kind}`²? \|", SPEC)] == []
