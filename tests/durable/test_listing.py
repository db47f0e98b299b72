"""Labels, pages and deleting, as a user of `Runs` meets them (V4)."""

import pytest

import safepoint as sp
from tests.support.hosts import Plain, chat_agent
from tests.support.runs import Effects, rule

pytestmark = [pytest.mark.anyio, rule("V4")]


async def ids(runs, **filters):
    return [each.run_id for each in await runs.list(**filters)]


async def test_labels_are_set_by_a_start_and_merged_by_each_send(store, runs):
    agent = chat_agent(store)
    await agent.run("hello", run_id="r", labels={"user": "u7", "topic": 'it\'s 100% "new"'})
    async with agent.serve() as host:
        await host.send("r", "again", labels={"user": "u8", "plan": "free"})
        await host.wait("r")
    expected = {"user": "u8", "topic": 'it\'s 100% "new"', "plan": "free"}
    [summary] = await runs.list(labels=expected)
    assert summary.labels == await runs.labels("r") == expected
    assert await ids(runs, labels={"user": "u7"}) == []
    await runs.fork(await runs.checkpoint("r"), "fork")
    assert await runs.labels("fork") == {}


async def test_pages_by_label_and_status_hold_each_run_once(store, runs):
    agent = chat_agent(store, Effects().tool("pay", needs_approval=True))
    for number in range(12):
        labels = {"user": f"u{number % 2}"}
        await agent.run("pay" if number % 3 else "hello", run_id=f"r{number:02}", labels=labels)
    filters = {"labels": {"user": "u1"}, "status": "suspended", "limit": 3}
    assert await ids(runs, **filters) == ["r11", "r07", "r05"]
    assert await ids(runs, **filters, before="r05") == ["r01"]
    assert await ids(runs, **filters, before="r01") == []
    for listing in (runs, sp.Runs(Plain(store))):
        assert await ids(listing, status="completed", limit=2, before="r07") == ["r06", "r03"]


async def test_a_bad_filter_is_named(runs):
    with pytest.raises(ValueError, match="status must be one of"):
        await runs.list(status="done")
    with pytest.raises(ValueError, match="limit"):
        await runs.list(limit=0)
    with pytest.raises(TypeError, match="labels must be a dict"):
        await runs.list(labels="user=u7")
    with pytest.raises(sp.UnknownRun, match="before="):
        await runs.list(before="gone")


@pytest.mark.parametrize(("checkpoints", "left"), [(False, ["a", "b"]), (True, ["b"])])
async def test_a_delete_takes_the_labels_and_if_asked_the_checkpoints(
    store, runs, checkpoints, left
):
    agent = chat_agent(store)
    for run_id in "ab":
        await agent.run("hello", run_id=run_id, labels={"user": "u7"})
        await runs.save_checkpoint(run_id, await runs.checkpoint(run_id))
    await runs.delete("a", checkpoints=checkpoints)
    await agent.run("hello", run_id="a")
    assert await runs.list_checkpoints() == left
    assert await ids(runs, labels={"user": "u7"}) == ["b"]
