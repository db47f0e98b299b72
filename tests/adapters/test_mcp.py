"""MCP tools on a real server, in a process of its own."""

import json
import os
import shlex
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import anyio
import pytest

import safepoint as sp
from safepoint.adapters import mcp as adapter
from safepoint.adapters.mcp import mcp_tools
from tests.support.provider_server import Call

pytestmark = pytest.mark.anyio

COMMAND = [sys.executable, str(Path(__file__).with_name("mcp_server.py"))]
on_asyncio = pytest.mark.parametrize("anyio_backend", ["asyncio"])  # a server takes 1 s to start


@contextmanager
def http_server():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        fd = listener.fileno()
        process = subprocess.Popen([*COMMAND, str(fd)], pass_fds=[fd])
    try:
        yield url
    finally:
        process.kill()
        process.wait()


@pytest.fixture(params=["stdio", "http"])
def address(request):
    if request.param == "stdio":
        yield shlex.join(COMMAND)
    else:
        with http_server() as url:
            yield url


@pytest.fixture
def call(server, connect):
    """Has a model make one call, and gives its result and the progress that it reported."""
    model = connect("chat")

    async def call(tools, name, **arguments):
        server.script(Call(name, arguments), "Done.")
        async with sp.Agent(model, tools=tools).start("Go") as run:
            events = [event async for event in run]
        (result,) = [event.result for event in events if isinstance(event, sp.ToolFinished)]
        progress = "".join(event.text for event in events if isinstance(event, sp.ToolOutput))
        return result.outcome, result.text, progress

    return call


@pytest.mark.parametrize("anyio_backend", ["asyncio", pytest.param("trio", marks=pytest.mark.slow)])
async def test_a_server_from_its_list_to_its_death(address, server, connect, call):
    async with mcp_tools(address) as tools:
        names = "echo count hang was_cancelled fail reject die a_b a_b_2 about"
        assert [tool.name for tool in tools] == names.split()
        assert not any(tool.read_only or tool.idempotent for tool in tools)
        assert await call(tools, "echo", text="é\ud83d") == (sp.Outcome.OK, "é\ufffd", "")
        assert await call(tools, "a_b_2") == (sp.Outcome.OK, "a/b", "")
        assert await call(tools, "count") == (
            sp.Outcome.OK,
            "Counted.",
            "1/2\nNearly there\n",
        )
        assert server.requests[-1].files == [("image/png", bytes(3))]
        for protocol in ("responses", "messages"):
            server.script(Call("count"), "Done.")
            await sp.Agent(connect(protocol), tools=tools).run("Go")
            assert server.requests[-1].files == [("image/png", bytes(3))]
        for name, words in (("fail", "No such order."), ("reject", "order is required")):
            outcome, text, _ = await call(tools, name)
            assert outcome == sp.Outcome.FAILED and words in text

        server.script(Call("hang"), "Stopped.")
        agent = sp.Agent(connect("chat"), tools=tools)
        async with agent.start("Go", run_id="r") as run:
            async for event in run:
                if isinstance(event, sp.ToolOutput):
                    run.cancel()
        async with agent.resume("r") as run:
            assert (await run.wait()).messages[2].content[0].outcome == sp.Outcome.UNKNOWN
        assert await call(tools, "was_cancelled") == (sp.Outcome.OK, "yes", "")

        assert (await call(tools, "die"))[0] == sp.Outcome.UNKNOWN
        outcome, text, _ = await call(tools, "echo", text="Anybody?")
        if address.startswith("http"):
            assert outcome == sp.Outcome.FAILED and "not sent" in text
        else:
            assert (outcome, text) == (sp.Outcome.OK, "Anybody?")


@on_asyncio
async def test_options_and_the_life_of_a_stdio_server(call, monkeypatch):
    monkeypatch.setenv("NOT_GIVEN", "secret")
    with pytest.raises(ZeroDivisionError):  # as itself, in no group
        async with mcp_tools(COMMAND, prefix="x_", trust_hints=True, env={"GIVEN": "1"}) as tools:
            assert [tool.name for tool in tools if tool.read_only] == ["x_echo"]
            assert [t.name for t in tools if t.idempotent and not t.read_only] == ["x_count"]
            facts = json.loads((await call(tools, "x_about"))[1])
            raise ZeroDivisionError
    assert facts["leads_session"]
    assert facts["env"] == {"GIVEN": "1", "NOT_GIVEN": None}
    with pytest.raises(ProcessLookupError):
        os.kill(facts["pid"], 0)
    outcome, text, _ = await call(tools, "x_about")
    assert outcome == sp.Outcome.FAILED and "not sent" in text


@on_asyncio
@pytest.mark.slow
async def test_headers_and_approvals_over_http(server, connect):
    server.script(Call("about"), "Done.")
    with http_server() as url:
        async with mcp_tools(url, headers={"X-Team": "a"}, needs_approval=True) as tools:
            agent = sp.Agent(connect("chat"), tools=tools)
            (question,) = (await agent.run("Go", run_id="r")).questions
            async with agent.resume("r", answers={question.id: True}) as run:
                assert json.loads((await run.wait()).messages[2].text)["team"] == "a"


async def test_a_cancel_ends_the_wait_for_a_silent_server():
    with socket.create_server(("127.0.0.1", 0)) as listener, anyio.move_on_after(0.05) as scope:
        async with mcp_tools(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"):
            pytest.fail("nobody answered")
    assert scope.cancelled_caught


@on_asyncio
@pytest.mark.parametrize(
    ("address", "options", "words"),
    [
        ("", {}, "a URL or a command"),
        ("python 'unclosed", {}, "quotation"),
        ("/no/such/program --token secret", {}, "No such file"),
        ([sys.executable, "-c", "pass"], {}, "Connection closed"),
        ([sys.executable, "-c", "import sys; sys.stdin.read()"], {"timeout": 0.1}, "0.1 s"),
        pytest.param(COMMAND, {"env": {"ENDLESS_LIST": "1"}}, "never ends", marks=pytest.mark.slow),
    ],
)
async def test_a_server_that_cannot_be_opened_is_one_clear_error(address, options, words):
    with pytest.raises(sp.SafepointError, match=words) as caught:
        async with mcp_tools(address, **options):
            pytest.fail("it opened")
    assert "secret" not in str(caught.value) and "\n" not in str(caught.value)


async def test_a_url_where_nobody_listens_is_one_clear_error():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        place = f"127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(sp.SafepointError, match=place) as caught:
            async with mcp_tools(f"http://me:secret@{place}/mcp?key=secret"):
                pytest.fail("it opened")
    assert "secret" not in str(caught.value)


@pytest.mark.parametrize(
    ("separator", "line", "words"),
    [
        ("/", r"my\ python 'a b' c#d", ["my python", "a b", "c#d"]),
        ("\\", r'C:\Python\python.exe "D:\a b\s.py"', [r"C:\Python\python.exe", r"D:\a b\s.py"]),
    ],
)
def test_a_backslash_is_an_escape_unless_it_separates_folders(monkeypatch, separator, line, words):
    monkeypatch.setattr(adapter, "os", SimpleNamespace(sep=separator))
    target = adapter._target(line, None, None)
    assert [target.command, *target.args] == words
