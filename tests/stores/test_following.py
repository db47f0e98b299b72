"""Live text, and following a run, on every store that ships (V3)."""

import anyio
import pytest

from safepoint import UnknownRun
from safepoint.stores import Letter
from safepoint.stores._serving import Piece
from tests.stores.serving import make, own, send, start

pytestmark = pytest.mark.anyio


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A follower that is not woken hangs its test, and is not saved by its second's end."""
    monkeypatch.setattr("safepoint.stores._live.FOLLOW_SECONDS", 60)


async def woken_by(act, store, run_id, mark, **options):
    """What a follower that is already waiting gets."""

    async def act_soon():
        await anyio.sleep(0.01)
        await act()

    with anyio.fail_after(20):
        async with anyio.create_task_group() as group:
            group.start_soon(act_soon)
            try:
                return await store._follow_run(run_id, mark, **options)
            except UnknownRun as error:
                return error


async def test_a_follower_gets_each_piece_and_entry_once(pair):
    store, other = pair
    owner = await start(store, "r")
    first = await other._follow_run("r", None)
    assert first[:3] == ((await store.read("r")).info, [b"0"], [])

    async def speak():
        owner.share().say("s\0\ud800", 0, "a\0\udfff")

    second = await woken_by(speak, other, "r", first.mark)
    assert second[1:3] == ([], [Piece("s\0\ud800", 0, "a\0\udfff")])
    third = await woken_by(owner.write, other, "r", second.mark)
    assert third[1:3] == ([b"1"], [])
    assert (await other._follow_run("r", first.mark))[1:3] == ([b"1"], second.pieces)
    assert (await other._follow_run("r", None))[1:3] == ([b"0", b"1"], second.pieces)


async def test_pieces_are_there_with_the_next_entry_and_after_the_release(pair):
    store, other = pair
    owner = await start(store, "r")
    source, said = owner.share(), []
    for act in (owner.write, owner.write, lambda: owner.write("running"), owner.release):
        said.append(Piece("s", len(said), "x"))
        source.say(*said[-1])
        await act()
        assert (await other._follow_run("r", None)).pieces == said


async def test_a_dropped_stream_goes_and_later_pieces_still_come(pair):
    store, other = pair
    owner = await start(store, "r")
    source = owner.share()
    source.say("kept", 0, "a")
    source.say("old", 0, "b")
    await owner.release()
    mark = (await other._follow_run("r", None)).mark
    owner = await own(store, "r")
    source = owner.share()
    source.say("brief", 0, "c")
    source.drop("brief")
    source.drop("old")
    await owner.write()
    source.say("new", 0, "d")
    await owner.write()
    assert (await other._follow_run("r", mark)).pieces == [("new", 0, "d")]
    assert (await other._follow_run("r", None)).pieces == [("kept", 0, "a"), ("new", 0, "d")]


async def test_a_former_owners_pieces_do_not_land(pair):
    store, other = pair
    former = await start(store, "r")
    early = former.share()
    await former.release()
    owner = await own(store, "r")
    owner.share().say("s", 0, "new")
    early.say("s", 0, "stale")
    former.share().say("s", 0, "stale")
    await owner.write()
    assert (await other._follow_run("r", None)).pieces == [("s", 0, "new")]


async def test_a_source_that_raises_fails_no_write(pair, caplog):
    owner = await start(pair[0], "r")
    owner.share().take = lambda: 1 / 0
    assert await owner.write()
    await owner.release()
    assert "ZeroDivisionError" in caplog.text


@pytest.mark.parametrize("follower", [0, 1], ids=["same", "other"])
async def test_without_content_only_the_info_wakes_a_follower(pair, follower):
    store, other = pair[0], pair[follower]
    await send(store, "r")
    mark = (await other._follow_run("r", None, content=False)).mark
    owner = None

    async def acquire():
        nonlocal owner
        owner = await own(store, "r")

    async def work_then_end():
        owner.share().say("s", 0, "a")
        await owner.write()
        await anyio.sleep(0.06)
        await owner.write("running")

    for act in (
        lambda: send(store, "r"),
        lambda: store._stop_run("r", Letter("stop", "control", b"", 0), pauses=False),
        acquire,
        work_then_end,
        lambda: owner.release(),
    ):
        before = (await store.read("r")).info
        info, entries, pieces, mark = await woken_by(act, other, "r", mark, content=False)
        assert before != info == (await store.read("r")).info
        assert not entries and not pieces


async def test_a_follower_with_no_news_returns_all_the_same(pair, monkeypatch):
    monkeypatch.setattr("safepoint.stores._live.FOLLOW_SECONDS", 0.03)
    store, other = pair
    await make(store, "r")
    first = await other._follow_run("r", None)
    with anyio.fail_after(20):
        assert await other._follow_run("r", first.mark) == (first.info, [], [], first.mark)


async def test_a_deleted_run_is_unknown_even_if_its_id_is_in_use(pair):
    store, other = pair
    with pytest.raises(UnknownRun):
        await other._follow_run("r", None)
    await send(store, "r")
    first = await other._follow_run("r", None)
    owner = await own(store, "r")
    owner.share().say("s", 0, "a")
    await owner.write()
    mark = (await other._follow_run("r", None)).mark
    found = await woken_by(lambda: store.delete(owner.claim), other, "r", mark)
    assert isinstance(found, UnknownRun)
    await send(store, "r")
    with pytest.raises(UnknownRun):
        await other._follow_run("r", first.mark)
    assert (await other._follow_run("r", None))[1:3] == ([b"header"], [])


async def test_a_cancelled_follower_disturbs_no_other(pair):
    store, other = pair
    owner = await start(store, "r")
    mark = (await other._follow_run("r", None)).mark

    async def give_up_then_write():
        with anyio.move_on_after(0.01) as scope:
            await other._follow_run("r", mark)
        assert scope.cancelled_caught
        await owner.write()

    assert (await woken_by(give_up_then_write, other, "r", mark)).entries == [b"1"]
