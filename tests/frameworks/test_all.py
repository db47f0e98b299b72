"""What holds for every protected framework, with its own client against a scripted server.

Each has a module `harness_<name>.py` beside this one, which is imported only when it is used:

    PROTOCOLS     those of "chat", "responses" and "messages" that the framework speaks
    DISTRIBUTION  the name under which its version is checked
    PLUGIN        the plug-in's module
    def protected(url, functions, *, protocol="chat", output=None, **options) -> sp.Agent

`protected` makes the framework's agent, with a client for `url` that has the key `KEY` and never
retries, and protects it with `options`. `functions` are its tools, sync or async. `output` is a
pydantic model for its typed output, which it asks the model for as JSON text.
"""

import importlib
import json
import sys
import threading
from datetime import datetime
from pathlib import Path
from types import ModuleType
from typing import Annotated

import anyio
import pytest
from pydantic import AfterValidator, BaseModel

import safepoint as sp
from safepoint.adapters import _frameworks
from tests.support.provider_server import PROTOCOLS, Call, Counts, Drop, Stall, Status, Think
from tests.support.runs import crashed, outcomes, results, resume, rule, said, until

pytestmark = [pytest.mark.anyio, pytest.mark.slow, rule("X1")]

HARNESSES = sorted(each.stem for each in Path(__file__).parent.glob("harness_*.py"))


@pytest.fixture(params=HARNESSES, ids=lambda name: name.removeprefix("harness_"))
def harness(request):
    return importlib.import_module(f"tests.frameworks.{request.param}")


@pytest.fixture
def protected(harness, server):
    def make(*functions, **options):
        return harness.protected(server.url, functions, **{"store": sp.MemoryStore(), **options})

    return make


@pytest.fixture(params=PROTOCOLS)
def protocol(request, harness):
    if request.param not in harness.PROTOCOLS:
        pytest.skip("the framework does not speak it")
    return request.param


def counting(effects, name, gate=None):
    async def body(what: str = "") -> str:
        """Has an effect."""
        effects[name] += 1
        effects.keys_seen.append(sp.Session.current_call().idempotency_key)
        if gate is not None:
            await gate()
        return f"{name} done{what}"

    body.__name__ = name
    return body


def sent(server):
    """The history in the last request, as text."""
    return json.dumps(server.requests[-1].history, ensure_ascii=False)


async def test_a_round_streams_and_is_counted(protected, protocol, server, effects):
    first, second = Counts(10, 5, repeated=True), Counts(20, 2, repeated=True)
    server.script([Call("pay", {"what": "!"}), first], ["Do", stall := Stall(), "ne.", second])
    agent = protected(counting(effects, "pay"), protocol=protocol)
    async with agent.start("Go.") as run:
        texts = []
        async for event in run:
            if isinstance(event, sp.TextDelta):
                texts.append(event.text)
                stall.release.set()  # only now, since a reader gets the chunks that wait as one
    result = await run.wait()
    assert (result.status, result.output, effects) == ("completed", "Done.", {"pay": 1})
    assert texts == ["Do", "ne."]
    assert [each.text for each in results(result.messages)] == ["pay done!"]
    assert (result.usage.input_tokens, result.usage.output_tokens) == (30, 7)
    assert "pay done!" in sent(server)


@rule("H2", "H3")
async def test_after_a_crash_nothing_runs_twice(protected, protocol, server, effects, gate):
    store, thinking = sp.MemoryStore(), [] if protocol == "chat" else [Think()]
    tools = counting(effects, "a"), counting(effects, "b", gate)
    server.script([*thinking, Call("a")], Call("b"), "Done.")
    async with protected(*tools, protocol=protocol, store=store).start("Go.", run_id="r") as run:
        await gate.reached()
        left = await crashed(store, "r")
        run.cancel()
    result = await resume(protected(*tools, protocol=protocol, store=left))
    assert (result.output, outcomes(result.messages)) == ("Done.", ["ok", "unknown"])
    assert (effects, len(server.requests)) == ({"a": 1, "b": 1}, 3)
    assert "a done" in sent(server) and results(result.messages)[1].text[:40] in sent(server)


@rule("H3", "H10")
async def test_a_repeat_is_asked_about_and_an_idempotent_call_keeps_its_key(
    protected, server, effects, gate
):
    server.script([Call("pay"), Call("put")], Call("pay", {"what": ""}), "Done.")
    tools = counting(effects, "pay", gate), counting(effects, "put", gate)
    agent = protected(*tools, idempotent={"put"})
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached(2)
        run.cancel()
    gate.open()
    [question] = (await resume(agent)).questions
    assert (question.kind, effects) == ("repeat", {"pay": 1, "put": 2})
    assert (await resume(agent, answers={question.id: True})).output == "Done."
    assert (effects, len(set(effects.keys_seen))) == ({"pay": 2, "put": 2}, 2)


@rule("H10")
@pytest.mark.parametrize("identity", [None, ("order",)])
@pytest.mark.parametrize(
    ("hint", "first", "other", "again"),
    [
        (Annotated[str, AfterValidator(lambda text: text.upper())], "a", "b", "A"),
        (datetime, "2030-01-01T00:00:00Z", "2030-01-02T00:00:00Z", "2030-01-01T01:00:00+01:00"),
    ],
    ids=["validator", "time"],
)
async def test_calls_are_compared_by_the_values_that_the_tool_would_get(
    protected, server, identity, hint, first, other, again
):
    paid = []

    async def pay(order: hint) -> str:
        """Has an effect."""
        paid.append(order)
        raise sp.OutcomeUnknown("the bank is silent")

    server.script(*(Call("pay", {"order": each}) for each in (first, other, again)), "Done.")
    result = await protected(pay, tool_options={"pay": {"identity": identity}}).run("Go.")
    assert ([question.kind for question in result.questions], len(paid)) == (["repeat"], 2)


@rule("C9")
@pytest.mark.parametrize(("mode", "paid"), [(sp.Mode.AFTER_MODEL, 0), (sp.Mode.AFTER_TOOLS, 1)])
async def test_it_stops_at_a_safe_point(protected, server, effects, mode, paid):
    server.script(["Paying.", stall := Stall(), Call("pay")], "Done.")
    agent = protected(counting(effects, "pay"))
    async with agent.start("Go.", run_id="r") as run:
        await until(run, sp.TextDelta)
        run.cancel(mode)
        stall.release.set()
    assert ((await run.wait()).status, effects["pay"]) == ("cancelled", paid)
    assert ((await resume(agent)).output, effects, len(server.requests)) == ("Done.", {"pay": 1}, 2)


@rule("H5")
async def test_a_cancel_keeps_the_text_and_hangs_up(protected, protocol, server):
    server.script(["Once upon", Stall()], " a time.")
    agent = protected(protocol=protocol)
    async with agent.start("Go.", run_id="r") as run:
        await until(run, sp.TextDelta)
        run.cancel()
    assert (await run.wait()).text == "Once upon"
    await anyio.to_thread.run_sync(server.wait_for_disconnects, 1)
    assert (await resume(agent)).output == " a time."
    assert sent(server).count("Once upon") == sent(server).count("Go.") == 1


@rule("H7")
@pytest.mark.parametrize("clean", [True, False])
async def test_a_stream_that_ends_early_is_no_answer(protected, protocol, server, effects, clean):
    server.script(["Paying", Call("pay"), Drop(clean)], "Done.")
    agent = protected(counting(effects, "pay"), protocol=protocol)
    with pytest.raises(Exception):  # noqa: B017 - each client has its own
        await agent.run("Go.", run_id="r")
    assert ((await agent.runs.result("r")).status, effects) == ("failed", {})
    assert (await resume(agent)).output == "Done."


@rule("H9", "E4")
async def test_a_models_error_fails_the_run_unless_it_is_retried(protected, server, effects):
    server.script(Call("pay"), Status(503, "Too busy."), Status(503), "Done.")
    store, pay = sp.MemoryStore(), counting(effects, "pay")
    with pytest.raises(Exception, match="Too busy"):
        await protected(pay, store=store).run("Go.", run_id="r")
    result = await resume(protected(pay, store=store, retry=sp.Retry(backoff=0)))
    assert (result.output, effects, len(server.requests)) == ("Done.", {"pay": 1}, 4)


@rule("Q2", "Q3")
@pytest.mark.parametrize(("interrupt", "outcome"), [(False, "ok"), (True, "unknown")])
async def test_steering_and_follow_ups_reach_it_once(
    protected, server, effects, gate, interrupt, outcome
):
    server.script(Call("pay"), "One.", "Two.")
    async with protected(counting(effects, "pay", gate)).start("Go.") as run:
        await gate.reached()
        await run.follow_up("Later.")
        await run.steer("Now.", interrupt=interrupt)
        if not interrupt:
            gate.open()
    result = await run.wait()
    assert (result.output, outcomes(result.messages), effects) == ("Two.", [outcome], {"pay": 1})
    words = ["Go.", results(result.messages)[0].text[:40], "Now.", "One.", "Later."]
    assert [sent(server).count(each) for each in words] == [1] * 5
    assert sorted(words, key=sent(server).index) == words


@rule("A1", "E3")
async def test_approvals_may_be_denied_or_edited(protected, server, effects):
    server.script([Call("a"), Call("b"), Call("c")], "Done.")
    agent = protected(*(counting(effects, name) for name in "abc"), needs_approval={"a", "c"})
    first, second = (await agent.run("Go.", run_id="r")).questions
    assert effects == {"b": 1}
    result = await resume(agent, answers={first.id: False, second.id: sp.Edit({"what": "!"})})
    assert (outcomes(result.messages), effects) == (["denied", "ok", "ok"], {"b": 1, "c": 1})
    assert "c done!" in sent(server) and len(server.requests) == 2


@rule("H8")
async def test_failures_are_told_to_the_model_however_many(protected, server):
    async def broken(number: int) -> str:
        """Fails."""
        raise sp.OutcomeUnknown("no answer") if number == 3 else OSError("no paper")

    server.script(*(Call("broken", {"number": each}) for each in range(4)), "Done.")
    result = await protected(broken).run("Go.")
    assert (result.output, outcomes(result.messages)) == ("Done.", ["failed"] * 3 + ["unknown"])
    assert sent(server).count("no paper") == 3


async def test_a_sync_tool_runs_and_does_not_hold_a_cancel_up(protected, server):
    began, release, keys = threading.Event(), threading.Event(), []

    def slow(waits: bool) -> str:
        """Blocks."""
        keys.append(sp.Session.current_call().idempotency_key)
        if waits:
            began.set()
            release.wait(30)
            keys.append("woke")
        return "slept"

    server.script(Call("slow", {"waits": False}), Call("slow", {"waits": True}), "Done.")
    agent = protected(slow, grace=0.01)
    async with agent.start("Go.", run_id="r") as run:
        await anyio.to_thread.run_sync(began.wait, 30)
        run.cancel()
    assert len(set(keys)) == 2 and "woke" not in keys
    release.set()
    assert outcomes((await resume(agent)).messages) == ["ok", "unknown"]


class Receipt(BaseModel):
    order: int


@rule("X2")
async def test_its_output_is_typed_also_when_read_from_the_store(protected, server):
    server.script('{"order": 7}')
    agent = protected(output=Receipt)
    assert (await agent.run("Go.", run_id="r")).output == Receipt(order=7)
    assert ((await resume(agent)).output, len(server.requests)) == (Receipt(order=7), 1)


@rule("X2")
async def test_a_turn_stores_no_more_as_the_conversation_grows(protected, server, effects):
    store, sizes = sp.MemoryStore(), []
    agent = protected(counting(effects, "pay"), store=store)
    for turn in range(5):
        server.script(Call("pay", {"what": f" {turn}"}), f"Answer {turn}.")
        prompt = f"Turn {turn}."
        await (resume(agent, prompt) if turn else agent.run(prompt, run_id="r"))
        sizes.append(sum(len(str(each)) for each in (await store.read("r")).entries))
    assert sizes[4] - sizes[3] < 1.1 * (sizes[1] - sizes[0])
    for words in ("Turn {}.", "pay done {}", "Answer {}."):
        assert [sent(server).count(words.format(turn)) for turn in range(4)] == [1] * 4


async def test_it_takes_an_imported_history_and_a_picture(protected, server):
    history = [
        sp.Message("user", [sp.Text("Earlier.")]),
        sp.Message("assistant", [sp.ToolCall("c1", "look", "{}")]),
        sp.Message("tool", [sp.ToolResult("c1", "look", "Seen.")]),
        sp.Message("assistant", [sp.Text("Noted.")]),
    ]
    server.script("A dot.", "Yes.")
    agent, picture = protected(), sp.Media(b"\x89PNG\r\n\x1a\n\xff", "image/png")
    await agent.run(["What is it?", picture], history=history, run_id="r")
    await resume(agent, "Sure?")
    assert [sent(server).count(each) for each in ("Earlier.", "Seen.", "Noted.")] == [1] * 3
    assert [each.files for each in server.requests] == [[("image/png", picture.data)]] * 2


@rule("T6", "H11")
async def test_a_sub_agent_goes_on_from_where_it_was(protected, server, effects, gate):
    server.script(Call("helper", {"task": "Help."}), Call("a"), Call("b"), "Helped.", "Done.")
    child = protected(counting(effects, "a"), counting(effects, "b", gate), idempotent={"b"})
    agent = protected(tools=[child.as_tool("helper", "Helps.")])
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel()
    gate.open()
    assert ((await resume(agent)).output, effects) == ("Done.", {"a": 1, "b": 2})
    assert "Helps." in json.dumps(server.requests[0].body["tools"]) and "Helped." in sent(server)


@rule("V1")
async def test_a_host_serves_it(protected, server, effects):
    server.script(Call("pay"), "Paid.")
    async with protected(counting(effects, "pay"), needs_approval={"pay"}).serve() as host:
        await host.send("r", "Go.")
        [question] = (await host.wait("r")).questions
        await host.answer("r", {question.id: True})
        assert ((await host.wait("r")).output, effects) == ("Paid.", {"pay": 1})


@pytest.mark.parametrize("option", ["idempotent", "needs_approval"])
async def test_a_name_that_is_no_tool_is_refused(protected, server, effects, option):
    with pytest.raises(ValueError, match="'pya', which is no tool"):
        await protected(counting(effects, "pay"), **{option: {"pya"}}).run("Go.")
    assert not server.requests


@rule("X2")
async def test_a_replay_that_lacks_a_tool_runs_nothing(protected, server, effects, gate):
    server.script(Call("a"), Call("b"), "Hi.")
    store, a, b = sp.MemoryStore(), counting(effects, "a"), counting(effects, "b", gate)
    async with protected(a, b, store=store).start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel()
    with pytest.raises(sp.Refused, match="not the one that made this turn"):
        await resume(protected(b, store=store))
    result = await resume(protected(b, store=store), "Hello.")
    assert (said(result.messages), effects) == (["Go.", "Hello."], {"a": 1, "b": 1})
    assert result.output == "Hi." and "a done" in sent(server)


def test_an_unsupported_version_is_refused(harness, monkeypatch):
    monkeypatch.setattr(_frameworks.metadata, "version", lambda name: "0.0.1")
    spec = importlib.util.find_spec(harness.PLUGIN)
    with pytest.raises(sp.Refused, match=f"{harness.DISTRIBUTION} 0.0.1"):
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


def test_the_command_line_runs_shows_and_resumes_it(
    protected, server, effects, inline, monkeypatch, tmp_path
):
    server.script(Call("pay"), "Paid.")
    store = ["--store", tmp_path / "runs.db"]
    app = ModuleType("protected_app")
    monkeypatch.setitem(sys.modules, app.__name__, app)

    def command(*arguments):
        app.agent = protected(counting(effects, "pay"), store=None)  # for a new event loop
        return inline(*arguments, "--agent", "protected_app:agent", *store)

    command("run", "Go.", "--run-id", "r", "--max-calls", 1)
    assert "pay done" in inline("show", "r", *store).out
    assert inline("steer", "r", "Be brief.", *store).code == 0
    done = command("resume", "r")
    assert (done.code, done.out, effects) == (0, "Paid.\n", {"pay": 1})
    assert "Be brief." in sent(server)


def test_the_command_line_prints_typed_output_and_takes_no_instructions(
    protected, server, inline, monkeypatch, tmp_path
):
    server.script('{"order":7}')
    monkeypatch.setitem(sys.modules, "typed_app", app := ModuleType("typed_app"))
    app.agent = protected(output=Receipt, store=None)
    options = ["--agent", "typed_app:agent", "--store", tmp_path / "runs.db"]
    refused = inline("run", "Go.", "--instructions", "Be brief.", *options)
    assert (refused.code, "takes no instructions" in refused.err) == (2, True)
    assert inline("run", "Go.", "--run-id", "r", *options).json == {"order": 7}
    assert inline("resume", "r", "--json", *options).json["output"] == {"order": 7}
