"""The turn of a loop that is not ours, as its records tell it."""

from typing import NamedTuple

from safepoint._journal.records import Record
from safepoint._messages import ToolCall


class Turn(NamedTuple):
    rounds: tuple[tuple[ToolCall, ...], ...] = ()  # the calls of each whole reply
    marks: tuple[str, ...] = ()  # a call's id for each mark that was not withdrawn
    results: frozenset[str] = frozenset()
    is_finished: bool = False


def is_begun_by(record: Record) -> bool:
    return record["k"] in ("user", "custom") and "text" in record and record["via"] != "again"


def after(turn: Turn | None, record: Record) -> Turn | None:
    """None stands for a conversation whose loop is ours."""
    kind = record["k"]
    if kind == "session":
        return Turn()
    if turn is None:
        return None
    if kind == "finish" or is_begun_by(record):
        return Turn(is_finished=kind == "finish")
    if kind == "reply" and "cut" not in record:
        calls = tuple(ToolCall(*part[1:4]) for part in record["parts"] if part[:1] == ["call"])
        return turn._replace(rounds=(*turn.rounds, calls))
    if kind not in ("start", "withdraw", "result"):
        return turn
    call_id, marks = turn.rounds[-1][record["i"]].id, list(turn.marks)
    if kind == "result":
        return turn._replace(results=turn.results | {call_id})
    (marks.append if kind == "start" else marks.remove)(call_id)
    return turn._replace(marks=tuple(sorted(marks)))


class Loop(NamedTuple):
    """One run of the loop, by what it has itself asked and heard."""

    agent: int
    replies: int = 0
    wants_a_reply: bool = False
    asked: frozenset[str] = frozenset()  # the ids of calls, as are the next three
    waits_for: frozenset[str] = frozenset()
    heard: frozenset[str] = frozenset()
    put_off: frozenset[str] = frozenset()
    is_aborted: bool = False
