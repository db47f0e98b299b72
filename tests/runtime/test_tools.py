import asyncio
import contextvars
import datetime
import functools
import logging
import subprocess
import sys
import textwrap
import threading
from typing import Annotated, Literal

import anyio
import pydantic
import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel, call
from tests.support.runs import crashed, outcomes, results, resume, rule
from tests.support.tools import told

pytestmark = pytest.mark.anyio


class Place(pydantic.BaseModel):
    city: str
    near: "list[Place]" = []


@pytest.mark.parametrize(
    "docstring",
    [
        "Book a trip.\n\nArgs:\n    to (Place): Where\n        to go.\n    schema: A name.\n",
        "Book a trip.\n\n:param Place to: Where\n    to go.\n:param schema: A name.\n",
        "Book a trip.\n\nParameters\n---\nto : Place\n    Where\n    to go.\nschema\n    A name.",
    ],
    ids=["google", "sphinx", "numpy"],
)
async def test_the_schema_comes_from_hints_and_docstring(docstring):
    def book(
        to: Place,
        ctx: "sp.ToolContext",
        on: datetime.date,
        schema: Literal["a", "b"] = "a",
        _seats: Annotated[int, pydantic.Field(ge=1)] = 1,
        note: str = pydantic.Field("none", description="Free text."),
    ):
        return [to.city, on.year, schema, _seats, note]

    book.__doc__ = docstring
    tool = sp.tool(book)
    properties = tool.parameters["properties"]
    assert (tool.name, tool.description) == ("book", "Book a trip.")
    assert list(properties) == ["to", "on", "schema", "_seats", "note"]
    assert tool.parameters["required"] == ["to", "on"]
    assert [properties[n]["description"] for n in ("to", "schema", "note")] == [
        "Where to go.",
        "A name.",
        "Free text.",
    ]
    assert properties["_seats"]["minimum"] == 1
    result = await told(tool, to={"city": "Oslo"}, on="2030-01-02")
    assert result.text == '["Oslo",2030,"a",1,"none"]'


async def coroutine(n: int):
    return {"n": n}


async def generator(n: int):
    yield '{"n":'
    yield n
    yield "}"


def sync_generator(n: int):
    yield from ('{"n":', n, "}")


class Callable:
    async def __call__(self, n: int):
        return {"n": n}


@rule("H8")
@pytest.mark.parametrize(
    "function",
    [
        coroutine,
        generator,
        sync_generator,
        lambda n: {"n": n},
        Callable(),
        functools.partial(coroutine),
        functools.wraps(coroutine)(lambda **arguments: coroutine(**arguments)),
    ],
)
async def test_every_kind_of_function_is_a_tool(function):
    assert (await told(function, n=7)).text == '{"n":7}'


@rule("H8")
async def test_an_exception_is_a_result():
    def sync():
        raise StopIteration("empty")

    async def grouped():
        async with anyio.create_task_group():
            raise KeyError("k")

    assert (await told(sync)).outcome == "failed"
    assert (await told(grouped)).text == "The tool failed. KeyError: 'k'"


@rule("H8")
def test_awaiting_a_cancelled_future_is_the_tool_s_own_failure():
    async def orphan():
        future = asyncio.get_running_loop().create_future()
        future.cancel()
        await future

    assert asyncio.run(told(orphan)).outcome == "failed"


@rule("H8")
@pytest.mark.parametrize("is_async", [True, False])
async def test_sys_exit_in_a_tool_leaves_the_run_resumable(effects, is_async):
    async def quit_async():
        sys.exit(4)

    quits = sp.tool(quit_async if is_async else lambda: sys.exit(4), name="quit")
    model = ScriptedModel([[call("pay"), call("quit")], "Done."])
    agent = sp.Agent(model, tools=[quits, effects.tool("pay")])
    with pytest.raises(SystemExit):
        await agent.run("Go.", run_id="r")
    assert outcomes((await resume(agent)).messages) == ["ok", "unknown"]
    assert effects["pay"] == 1


@rule("H8")
def test_an_abandoned_thread_does_not_keep_the_process(anyio_backend):
    script = f"""
        import threading, anyio, safepoint as sp
        from safepoint.testing import ScriptedModel, call

        def hang():
            run.cancel()
            threading.Event().wait()

        async def main():
            global run
            async with sp.Agent(ScriptedModel([call("hang")]), tools=[hang]).start("Go.") as run:
                print((await run.wait()).status)

        anyio.run(main, backend={anyio_backend!r})
    """
    command = [sys.executable, "-W", "error", "-c", textwrap.dedent(script)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert (done.returncode, done.stdout, done.stderr) == (0, "cancelled\n", "")


@rule("K2")
async def test_data_is_saved_with_the_result_and_parallel_changes_merge(gate):
    async def note(name: str, ctx: sp.ToolContext):
        ctx.data.setdefault("seen", []).append(name)
        ctx.data.setdefault("by", {})[name] = True
        await (gate() if name == "cut" else anyio.lowlevel.checkpoint())

    store = sp.MemoryStore()
    model = ScriptedModel([[call("note", name=name) for name in ("a", "b", "cut")], "Done."])
    agent = sp.Agent(model, tools=[note], store=store)
    async with agent.start("Go.", run_id="r", data={"old": 1, "flag": 1}) as run:
        del run.data["old"]
        run.data["flag"] = True
        await anyio.wait_all_tasks_blocked()
        left, live = await crashed(store, "r"), run.data
        run.cancel()
    async with sp.Agent(model, tools=[note], store=left).resume("r") as run:
        assert run.data == live and run.data["flag"] is True
        assert sorted(run.data.pop("seen")) == ["a", "b"]
        assert run.data == {"flag": True, "by": {"a": True, "b": True}}
    assert (await run.wait()).data == run.data


@pytest.mark.parametrize("by", ["tool", "host"])
async def test_data_that_is_not_json_is_an_error_that_keeps_the_result(by):
    async def spoil(ctx: sp.ToolContext):
        ctx.data["fine"] = 1
        (ctx if by == "tool" else run).data["bad"] = {1, 2}
        return "acted"

    agent = sp.Agent(ScriptedModel([call("spoil"), "Done."]), tools=[spoil])
    with pytest.raises(ValueError, match="data must be JSON, but holds a set"):
        async with agent.start("Go.", run_id="r") as run:
            pass
    assert results((await resume(agent)).messages)[0].text == "acted"


async def test_logs_name_the_run_and_hold_no_content(caplog):
    caplog.set_level(logging.DEBUG, "safepoint")
    model = ScriptedModel([["secret", call("t", what="secret")], "secret"])
    await sp.Agent(model, tools=[sp.tool(lambda what: what, name="t")]).run("secret", run_id="r7")
    assert [record.run_id for record in caplog.records] == ["r7"] * 3
    assert "secret" not in caplog.text and "'r7' ended as completed" in caplog.text


MODEL = ScriptedModel([])


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: sp.tool(lambda: 1), "tool name"),
        (lambda: sp.tool(lambda *args: 1, name="t"), "by name"),
        (lambda: sp.tool("name"), "needs a function"),
        (lambda: ScriptedModel("Hello."), "list of replies"),
        (lambda: sp.Agent(MODEL, tools=[sp.Agent(MODEL)]), "as_tool"),
        (lambda: sp.Agent(MODEL).start("Go.").cancel(address="clerk-1"), "tuple of ids"),
        (lambda: sp.Agent("gpt"), "a model is an object"),
        (lambda: sp.Agent(MODEL, tools=[coroutine, coroutine]), "two tools"),
        (lambda: sp.Agent(MODEL, store="runs.db"), "must be a store"),
        (lambda: sp.Agent(MODEL, max_rounds=0), "max_rounds"),
        (lambda: sp.Agent(MODEL, on_unknown="retry"), "on_unknown"),
        (lambda: sp.Agent(MODEL, stop_hooks=[sp.MaxRepeats]), "stop hook"),
        (lambda: sp.Agent(MODEL).start(" "), "blank"),
        (lambda: sp.Agent(MODEL).start("Go.", run_id=7), "must be a string"),
        (lambda: sp.Agent(MODEL).start("Go.", data={1: 2}), "key"),
        (lambda: sp.Agent(MODEL).start("Go.", data={"n": 10**5000}), "integer"),
        (lambda: sp.tool(coroutine, approval_timeout=1e12), "seconds"),
        (lambda: sp.Agent(MODEL).start("Go.").data, "async with"),
        (lambda: sp.LoopControl(max_iterations=5, max_total_rounds=4), "max_total_rounds"),
    ],
)
def test_bad_arguments_are_named(make, words):
    with pytest.raises((TypeError, ValueError, sp.Refused), match=words):
        make()


@rule("H8", "H3")
async def test_a_sync_tool_that_gives_up_on_the_interrupt_is_not_done():
    began, gave_up = threading.Event(), threading.Event()

    def grind(ctx: sp.ToolContext):
        began.set()
        gave_up.wait()
        return ctx.interrupted

    def let_it_return():  # on the loop, so the thread ends before the cancellation is delivered
        gave_up.set()
        next(t for t in threading.enumerate() if t.name == "tool grind").join()

    agent = sp.Agent(ScriptedModel([call("grind"), "Done."]), tools=[grind])
    async with agent.start("Go.", run_id="r") as run:
        await anyio.to_thread.run_sync(began.wait)
        run.on_interrupt(let_it_return)
        run.cancel()
    assert outcomes((await resume(agent)).messages) == ["unknown"]


async def test_a_context_variable_that_a_tool_sets_stays_its_own():
    tenant = contextvars.ContextVar("tenant")

    async def swap():
        seen = tenant.get()
        await anyio.lowlevel.checkpoint()
        tenant.set("tool")
        return seen

    tenant.set("host")
    result = await sp.Agent(ScriptedModel([call("swap")] * 2 + ["Done."]), tools=[swap]).run("Go.")
    assert [one.text for one in results(result.messages)] == ["host", "host"]
