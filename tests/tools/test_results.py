"""Whatever a tool returns or raises becomes text, within the limit."""

import collections
import dataclasses
import datetime
import itertools
import json
import sqlite3
import subprocess
import sys
import types
from contextlib import closing
from decimal import Decimal

import numpy
import pydantic
import pydantic_core
import pytest
from hypothesis import given, seed
from hypothesis import strategies as st

import safepoint as sp
from safepoint._tools import generators, results
from safepoint._tools.results import MAX_RESULT, as_text, describe
from tests.support.tools import told


class Detached:
    def __repr__(self):
        raise RuntimeError("the row is detached")


class Mute(Exception):
    def __str__(self):
        raise self


class Exits:
    def __str__(self):
        sys.exit(1)


@dataclasses.dataclass
class Pair:
    left: object
    right: object = None


class Node(pydantic.BaseModel):
    value: object = None
    hidden: object = pydantic.Field(None, exclude=True)


def nested(depth, wrap, value=0):
    for _ in range(depth):
        value = wrap(value)
    return value


def cycle(make):
    inner = []
    inner.append(make(inner))
    return inner


def row():
    with closing(sqlite3.connect(":memory:")) as db:
        db.row_factory = sqlite3.Row
        return db.execute("select 7 as id").fetchone()


@pytest.mark.parametrize(
    ("value", "text"),
    [
        ("é\ud83d", "é\ud83d"),
        (b"caf\xc3\xa9\n", "café\n"),
        (b"\x89PNG", "\\x89PNG"),
        ({"out": b"\xff", 1: "\ud83d", "on": datetime.date.min}, None),
        ({"n": numpy.int64(3), "ok": numpy.bool_(False)}, '{"n":3,"ok":false}'),
        (numpy.arange(2000).reshape(2, -1), json.dumps([[*range(1000)], [*range(1000, 2000)]])),
        (Node(value=numpy.float32(0.5)), '{"value":0.5}'),
        (Node(value=b"\xff", hidden="secret"), '{"value":"\\\\xff"}'),
        (Pair(map(str, range(2)), Decimal("1.50")), '{"left":["0","1"],"right":"1.50"}'),
        ([{"a": 1}.keys(), range(2), collections.deque([1])], '[["a"],[0,1],[1]]'),
        (types.MappingProxyType({"a": collections.UserString("b")}), '{"a":"b"}'),
        ({True: iter(()), (1, 2): 3}, '{"true":[],"1,2":3}'),
        ([row()], '[{"id":7}]'),
        (nested(300, lambda value: [value]), "[" * 300 + "0" + "]" * 300),
    ],
    ids=itertools.count(),
)
def test_a_value_reaches_the_model_whole(value, text):
    expected = text or '{"out":"\\\\xff","1":"\ud83d","on":"0001-01-01"}'
    assert as_text(value) == expected.replace(", ", ",")


@pytest.mark.slow
def test_a_table_keeps_every_row():
    import pandas

    table = pandas.concat([pandas.DataFrame({"n": range(100)})] * 2)
    rows = [[n] for n in range(100)] * 2
    expected = {"index": [*range(100)] * 2, "columns": ["n"], "data": rows}
    assert json.loads(as_text(table)) == json.loads(as_text(table["n"])) == expected


def test_a_cycle_that_is_not_written_does_no_harm():
    parent = Node()
    parent.value = [Node(value=1, hidden=parent)]
    assert as_text(parent) == '{"value":[{"value":1}]}'


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner) | st.builds(Pair, inner),
    max_leaves=10,
)


@pytest.mark.slow
@seed(1)
@given(JSON)
@pytest.mark.rule("K9")
def test_a_value_is_written_the_same_whole_and_in_pieces_and_refused_only_past_the_limit(value):
    expected = pydantic_core.to_json([value]).decode()
    assert as_text([value]) == as_text(iter([value])) == expected
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(results, "MAX_RESULT", len(expected))
        assert as_text([value]) == expected
        patch.setattr(results, "MAX_RESULT", len(expected) - 1)
        assert as_text([value]).startswith("The tool ran, but its result is longer")


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (Detached, "RuntimeError: the row is detached"),
        (lambda: {"rows": [Node(value=Detached())]}, "RuntimeError: the row is detached"),
        (Mute, "Mute (its message cannot be shown)"),
        (Exits, "SystemExit: 1"),
        (lambda: [(1 / n for n in (1, 0))], "ZeroDivisionError"),
        (lambda: cycle(lambda inner: inner), "contains itself"),
        (lambda: [itertools.count()], "more than 250,000 items"),
        (lambda: cycle(Pair), "contains itself"),
        (lambda: cycle(lambda inner: Node(value=inner)), "contains itself"),
        (lambda: nested(2000, lambda value: [value]), "nested too deeply"),
    ],
)
@pytest.mark.rule("H12")
async def test_a_tool_that_returned_has_not_failed(make, cause):
    result = await told(lambda: make())
    assert result.outcome == "ok"
    assert result.text.startswith("The tool ran, but its result cannot be shown: ")
    assert cause in result.text


@pytest.mark.rule("K9")
def test_a_text_past_the_limit_is_replaced_by_its_head():
    text = "a" * MAX_RESULT
    assert as_text(text) is text
    for value in (text + "b", text.encode() + b"b", [text]):
        shown = as_text(value)
        assert "33,554,432 characters" in shown and "a" * 900 in shown and len(shown) < 1200


ENDLESS = """
import collections, itertools, resource, types, numpy
from safepoint._tools.results import as_text, describe
from tests.tools.test_results import Node, Pair, nested

size = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (size + 2**29,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
long = "x" * 2**20
doubled = nested(100, lambda v: [v, v])
array = numpy.empty(1, object)
array[0] = doubled
for value in (
    doubled,
    nested(100, lambda v: {"a": v, "b": v}, b"\\xff"),
    nested(100, lambda v: Pair(v, v)),
    nested(100, lambda v: Node(value=(v, v))),
    nested(100, lambda v: collections.deque([v, v])),
    nested(100, lambda v: types.SimpleNamespace(a=v, b=v)),
    [long] * 10_000,
    [type("Long", (), {"__str__": lambda self: long})()] * 10_000,
    KeyError(doubled),
    array,
    range(10**15),
    numpy.broadcast_to(0, (10**6, 10**6)),
    itertools.repeat(long),
    {"lazy": Node(value=itertools.repeat(long))},
    iter([doubled]),
):
    print(as_text(value)[:55])
print(describe(KeyError(doubled))[:55])
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.rule("H12", "K9")
def test_a_value_without_end_is_refused_under_a_cap_on_memory(pytestconfig):
    done = subprocess.run(
        [sys.executable, "-c", ENDLESS], cwd=pytestconfig.rootpath, capture_output=True, text=True
    )
    *values, error = done.stdout.splitlines() or [""]
    assert values == ["The tool ran, but its result is longer than the limit o"] * 15, done.stderr
    assert error.startswith("KeyError (its message is longer than the limit")


@pytest.mark.anyio
@pytest.mark.parametrize("is_async", [True, False])
@pytest.mark.rule("K9")
async def test_a_generator_that_streams_past_the_limit_is_closed(monkeypatch, is_async):
    monkeypatch.setattr(generators, "MAX_RESULT", 100)
    closed = []

    def stream():
        try:
            yield from itertools.repeat("0123456789")
        finally:
            closed.append(True)

    async def stream_async():
        try:
            while True:
                yield "0123456789"
        finally:
            closed.append(True)

    result = await told(stream_async if is_async else stream)
    assert (result.outcome, closed) == ("unknown", [True])
    assert "longer than the limit" in result.text


@pytest.mark.anyio
async def test_streamed_bytes_may_break_inside_a_character():
    def stream():
        yield from (b"caf\xc3", b"\xa9 \xc3")

    assert (await told(stream)).text == "café \\xc3"


def test_each_cause_in_a_group_is_named_within_bounds():
    group = ExceptionGroup("", [KeyError("a"), ExceptionGroup("", [Mute(), OSError()])])
    assert describe(group) == (
        "Several errors: KeyError: 'a'; Mute (its message cannot be shown); OSError"
    )
    many = describe(ExceptionGroup("", [ValueError("x" * 10**5) for _ in range(1000)]))
    assert many.endswith("...; and more") and len(many) < 21_000
    shared = nested(2000, lambda error: ExceptionGroup("", [error, error]), KeyError("a"))
    assert describe(shared) == "KeyError: 'a'"


@pytest.mark.anyio
async def test_a_doubt_that_a_lazy_result_raises_is_kept():
    def charge(order):
        raise sp.OutcomeUnknown("The bank did not answer.")

    async def charge_all():
        return map(charge, [7])

    assert (await told(charge_all)).outcome == "unknown"
