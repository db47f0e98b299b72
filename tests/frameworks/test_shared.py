"""What the plug-ins share, which needs no framework."""

from contextlib import suppress
from types import SimpleNamespace

import anyio
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import safepoint as sp
from safepoint.adapters import _frameworks
from safepoint.adapters._deltas import delta
from safepoint.adapters._frameworks import check_version
from safepoint.adapters._kept import Kept


def messages(*numbers):
    return [{"n": each} for each in numbers]


def keeping(change, loaded):
    """An agent whose turn gives its history to `change`, and keeps what that returns."""

    def load(saved):
        loaded.extend(saved)
        return [SimpleNamespace(**each) for each in saved]

    async def loop(session):
        kept = Kept(session, load, vars)
        kept.finish(change(kept.messages), {})
        return "Done."

    return sp.protect(loop, store=sp.MemoryStore())


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(st.lists(st.integers(0, 5), max_size=6), st.booleans(), st.booleans()),
        max_size=6,
    )
)
def test_each_turn_gets_what_the_last_finished_one_left(turns):
    """Also if a turn changes messages in place, and whether or not it then fails."""

    def change(history):
        found.append([each.n for each in history])
        if not in_place:
            history = []
        for message, number in zip(history, numbers, strict=False):
            message.n = number
        if fails:
            raise LookupError
        return history[: len(numbers)] + [SimpleNamespace(n=n) for n in numbers[len(history) :]]

    async def take_turn():
        with suppress(LookupError):
            await (agent.resume("r", "Go.") if found else agent.run("Go.", run_id="r"))

    agent, found, left = keeping(change, []), [], []
    for numbers, in_place, fails in [*turns, ([], False, False)]:  # noqa: B007
        anyio.run(take_turn)
        assert found[-1] == left
        left = left if fails else numbers


@pytest.mark.anyio
async def test_a_turn_converts_only_the_last_turns_messages():
    loaded = []
    agent = keeping(lambda history: [*history, SimpleNamespace(n=len(history))], loaded)
    await agent.run("Go.", run_id="r")
    for _ in range(5):
        loaded.clear()
        await agent.resume("r", "Go.")
    assert loaded == messages(4)


def test_a_delta_holds_only_what_is_new():
    old = messages(*range(100))
    assert delta(old, old + messages(100)) == [[0, 100], {"n": 100}]
    shortened = messages(0, "summary", *range(60, 101))
    assert delta(old, shortened) == [[0, 1], {"n": "summary"}, [60, 100], {"n": 100}]


@pytest.mark.parametrize(
    ("found", "is_taken"),
    [("2.9.9", False), ("2.82", True), ("2.100.1.dev3", True), ("3.0.0rc1", False)],
)
def test_only_a_supported_version_is_taken(monkeypatch, found, is_taken):
    monkeypatch.setattr(_frameworks.metadata, "version", lambda name: found)
    if is_taken:
        assert check_version("frame", "2.82.0", "3") is None
    else:
        with pytest.raises(sp.Refused, match=f'frame {found}. Run: pip install "frame>=2.82.0,<3"'):
            check_version("frame", "2.82.0", "3")
