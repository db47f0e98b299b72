"""Parallel changes of `ctx.data`, and journals that hold what this version does not know."""

import zlib

import pytest

import safepoint as sp
from safepoint._journal import data as stored_data
from safepoint.stores import Write
from safepoint.testing import ScriptedModel, call
from tests.support.runs import Gate, Hooked, outcomes, resume, rule, until

pytestmark = [pytest.mark.anyio, rule("K8")]


async def in_parallel(data, first, second):
    """Has two calls change their copies of `data`, and end in that order."""
    gates = [Gate(), Gate()]

    async def change(which: int, ctx: sp.ToolContext):
        (first, second)[which](ctx.data)
        await gates[which]()

    model = ScriptedModel([[call("change", which=0), call("change", which=1)], "Done."])
    agent, error = sp.Agent(model, tools=[change]), None
    try:
        async with agent.start("Go.", run_id="r", data=data) as run:
            for gate in gates:
                await gate.reached()
            gates[0].open()
            await until(run, sp.ToolFinished)
            gates[1].open()
    except ValueError as raised:
        error = raised
    result = await resume(agent)
    assert (result.status, outcomes(result.messages)) == ("completed", ["ok", "ok"])
    assert [gate.arrivals for gate in gates] == [1, 1]
    return (await agent.runs.checkpoint("r")).data, error


def put(**values):
    return lambda data: data.update(values)


def append(item):
    return lambda data: data.setdefault("k", []).append(item)


def put_inside(**values):
    return lambda data: data.setdefault("k", {}).update(values)


def count(data):
    data["k"] = data.get("k", 0) + 1


def drop(data):
    del data["k"]


@pytest.mark.parametrize(
    ("before", "first", "second", "after"),
    [
        ({}, put(a=1), put(b=2), {"a": 1, "b": 2}),
        ({"k": [0]}, append(1), append(1), {"k": [0, 1, 1]}),
        ({}, append(1), append(2), {"k": [1, 2]}),
        ({}, put_inside(a=1), put_inside(b=2), {"k": {"a": 1, "b": 2}}),
        ({"k": False}, put(k=True), put(k=True), {"k": True}),
    ],
)
async def test_changes_that_do_not_collide_are_merged(before, first, second, after):
    assert await in_parallel(before, first, second) == (after, None)


@pytest.mark.parametrize(
    ("before", "first", "second", "after"),
    [
        ({"k": 0}, count, count, {"k": 1}),
        ({}, count, count, {"k": 1}),
        ({"k": ""}, put(k="a"), put(k="b", other=1), {"k": "a", "other": 1}),
        ({"k": [0]}, append(1), put(k=[]), {"k": [0, 1]}),
        ({"k": [0]}, put(k=None), append(1), {"k": None}),
        ({"k": {}}, put_inside(a=1), drop, {"k": {"a": 1}}),
        ({"k": {"a": 1}}, drop, put_inside(b=2), {}),
        ({"k": {"a": 1}}, put(k=None), put_inside(b=2), {"k": None}),
        ({"k": {"a": 1}}, drop, put(k={}), {}),
        ({}, put(k=None), put_inside(b=2), {"k": None}),
        ({"k": [0]}, drop, append(1), {}),
    ],
)
async def test_a_collision_is_named_and_both_results_are_kept(before, first, second, after):
    data, error = await in_parallel(before, first, second)
    assert data == after
    assert "ctx.data['k']" in str(error)


async def test_a_collision_that_is_not_the_first_error_is_logged(gate, caplog):
    async def add(key: str, ctx: sp.ToolContext):
        ctx.data[key] += 1
        await gate()

    model = ScriptedModel([[call("add", key=key) for key in "aabb"], "Done."])
    with pytest.raises(ValueError, match="parallel call"):
        async with sp.Agent(model, tools=[add]).start("Go.", data={"a": 0, "b": 0}):
            await gate.reached(4)
            gate.open()
    assert "ctx.data['a']" in caplog.text
    assert "ctx.data['b']" in caplog.text


@pytest.mark.parametrize(
    ("known", "unknown"),
    [
        (b'"k":"user"', b'"k":"novel"'),
        (b'"parts":["Hello."', b'"parts":[["novel","a","b"],"Hello."'),
        (b'["set",', b'["novel",'),
        (b'"status":"completed"', b'"status":"novel"'),
    ],
    ids=["record", "part", "change", "status"],
)
async def test_a_journal_with_something_unknown_is_refused_and_left_alone(known, unknown):
    model, written, store = ScriptedModel(["Hello.", "Again."]), sp.MemoryStore(), sp.MemoryStore()
    await sp.Agent(model, store=written).start("Hi.", run_id="r", data={"k": 1})
    snapshot = await written.read("r")
    claim, _ = await store.acquire("r", lambda inbox: None, create=True)
    for position, entry in enumerate(snapshot.entries):
        body = entry[4:].replace(known, unknown)
        entry = zlib.crc32(body).to_bytes(4) + body
        await store.append(claim, Write(position, entry, -1, snapshot.info.status))
    await store.release(claim)
    entries = list((await store.read("r")).entries)
    assert entries != list(snapshot.entries)

    with pytest.raises(sp.DamagedData):
        await resume(sp.Agent(model, store=store), "More.")
    assert list((await store.read("r")).entries) == entries


@pytest.mark.parametrize("host_reads", [False, True])
async def test_data_that_nobody_changes_is_not_copied_in_each_round(monkeypatch, host_reads):
    def look(ctx: sp.ToolContext):
        return ctx.run_id

    copies, copy_json = [], stored_data.copy_json
    monkeypatch.setattr(stored_data, "copy_json", lambda *a: copies.append(1) or copy_json(*a))
    agent = sp.Agent(ScriptedModel([*[call("look")] * 20, "Done."]), tools=[look])
    async with agent.start("Go.", data={"rows": [{"id": 1}]}) as run:
        assert not host_reads or run.data
    assert outcomes((await run.wait()).messages) == ["ok"] * 20
    assert len(copies) < 10


@pytest.mark.parametrize("host_reads", [False, True])
async def test_each_change_reaches_the_next_call_however_small(host_reads):
    """To Python, 1 == True == 1.0."""

    def count(ctx: sp.ToolContext):
        seen.append(repr(ctx.data))
        ctx.data["count"] += len(seen) % 2

    async def pause():
        if host_reads:
            run.data["rows"][0][0] = next(values)

    seen, values = [], iter([True, 1.0])
    script = [call("count"), call("pause"), call("count"), call("pause"), call("count"), "Done."]
    agent = sp.Agent(ScriptedModel(script), tools=[count, pause])
    async with agent.start("Go.", run_id="r", data={"count": 0, "rows": [[1]]}) as run:
        assert not host_reads or run.data
    rows = [1, True, 1.0] if host_reads else [1, 1, 1]
    expected = [{"count": n, "rows": [[row]]} for n, row in zip([0, 1, 1], rows, strict=True)]
    assert seen == list(map(repr, expected))
    assert repr((await agent.runs.result("r")).data) == repr(expected[-1] | {"count": 2})


async def test_a_call_sees_what_the_host_has_changed_since_the_last_write():
    def look(ctx: sp.ToolContext):
        seen.append(ctx.data["count"])

    async def after(write):
        if seen == [0]:
            run.data["count"] = int(b'"start"' in write.entry)

    seen, store = [], Hooked()
    store.after = after
    model = ScriptedModel([call("look"), call("look"), "Done."])
    async with sp.Agent(model, tools=[look], store=store).start("Go.", data={"count": 0}) as run:
        pass
    assert seen == [0, 1]
