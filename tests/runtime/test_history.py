import json

import anyio
import pytest

import safepoint as sp
from safepoint.testing import ScriptedModel, call, check_history
from tests.support.runs import Hooked, crashed, outcomes, results, resume, rule, said, until

pytestmark = pytest.mark.anyio


async def stopped_in_slow_tool(agent_on, how, gate):
    """An agent whose run "r" was stopped with one call finished and one in flight."""
    store = sp.MemoryStore()
    async with agent_on(store).start("Go.", run_id="r") as run:
        await gate.reached()
        await until(run, sp.ToolFinished)
        left = await crashed(store, "r")
        run.cancel()
    gate.open()
    return agent_on(left if how == "crash" else store)


@rule("H1", "H2", "H3", "H4", "O4")
@pytest.mark.parametrize("how", ["cancel", "crash"])
@pytest.mark.parametrize("prompt", [None, "Something else."])
@pytest.mark.parametrize("kind", [None, "idempotent", "read_only"])
async def test_what_becomes_of_a_call_in_flight(effects, gate, how, prompt, kind):
    model = ScriptedModel([[call("slow"), call("quick")], "Done."])
    tools = [effects.tool("slow", gate, **{kind: True} if kind else {}), effects.tool("quick")]
    agent = await stopped_in_slow_tool(lambda s: sp.Agent(model, tools=tools, store=s), how, gate)
    result = await resume(agent, prompt)
    reruns = kind is not None and prompt is None
    assert dict(effects) == {"slow": 1 + reruns, "quick": 1}
    assert len(set(effects.keys_seen)) == 2
    assert outcomes(model.requests[-1].messages) == ["ok" if reruns else "unknown", "ok"]
    assert reruns or "unknown" in results(result.messages)[0].text
    assert said(result.messages) == ["Go.", *filter(None, [prompt])]


@rule("H4")
async def test_a_new_prompt_closes_a_call_that_never_started(effects):
    agent = sp.Agent(ScriptedModel([call("pay"), "Fine."]), tools=[effects.tool("pay")])
    async with agent.start("Pay.", run_id="r") as run:
        run.cancel(sp.Mode.AFTER_MODEL)
    assert outcomes((await resume(agent, "Don't.")).messages) == ["not_run"]
    assert not effects


@rule("H3", "A3")
@pytest.mark.parametrize("approve", [True, False])
async def test_a_repeat_of_an_unknown_call_needs_approval(effects, approve):
    keys = []

    async def pay(amount: float, to: str, ctx: sp.ToolContext):
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise sp.OutcomeUnknown("The bank timed out.")

    repeat = sp.ToolCall("", "pay", '{"to":"Ann",  "amount":5.0}')
    other = call("pay", amount=6, to="Ann")
    agent = sp.Agent(
        ScriptedModel([call("pay", amount=5, to="Ann"), other, repeat, "Done."]), tools=[pay]
    )
    (question,) = (await agent.run("Pay.", run_id="r")).questions
    assert (question.kind, len(keys)) == ("repeat", 2)
    result = await resume(agent, answers={question.id: approve})
    assert outcomes(result.messages) == ["unknown", "ok", "ok" if approve else "denied"]
    assert keys[2:] == keys[:1] * approve and keys[0] != keys[1]


@rule("H3")
@pytest.mark.parametrize(
    ("answer", "runs", "outcome"), [(True, 2, "ok"), (False, 1, "unknown"), ("It went.", 1, "ok")]
)
async def test_a_person_settles_an_unknown_call(effects, gate, answer, runs, outcome):
    model = ScriptedModel([[call("slow"), call("quick")], "Done."])
    tools = [effects.tool("slow", gate), effects.tool("quick")]
    agent = await stopped_in_slow_tool(
        lambda store: sp.Agent(model, tools=tools, store=store, on_unknown="ask"), "crash", gate
    )
    (question,) = (await resume(agent)).questions
    first = results((await resume(agent, answers={question.id: answer})).messages)[0]
    assert (question.kind, effects["slow"], first.outcome) == ("unknown", runs, outcome)
    assert not isinstance(answer, str) or first.text == answer


@rule("H2")
async def test_a_call_is_saved_as_started_before_it_runs_in_two_writes_a_round():
    store, seen = sp.MemoryStore(), []

    async def look():
        entries = (await store.read("r")).entries
        seen.append((len(entries), b'"start"' in entries[-1]))

    model = ScriptedModel([call("look")] * 3 + ["Done."])
    await sp.Agent(model, tools=[look], store=store).run("Go.", run_id="r")
    assert seen == [(2, True), (4, True), (6, True)]


@rule("H7")
@pytest.mark.parametrize(
    ("reply", "words"),
    [
        ([sp.ToolCall("c", "pay", '{"what": "a')], "not a JSON object"),
        ([sp.ToolCall("c", "pay", '{"what": "a'), sp.Finish("length")], "token limit"),
        ([sp.ToolCall("c", "pay", ""), sp.Finish("length")], "token limit"),
        ([sp.ToolCall("c", "pay", ""), sp.Opaque("p", 1), sp.Finish("length")], "token limit"),
        ([sp.ToolCall("c", "pay", "[1]")], "not a JSON object"),
        ([sp.ToolCall("c", "pay", '{"what": NaN}')], "not a JSON object"),
        ([sp.ToolCall("c", "pay", "[" * 100_000)], "nested deeper than the limit of 100"),
        ([call("pay", what=3)], "what: Input should be a valid string"),
        ([call("pay", whom="Ann")], "whom: Extra inputs"),
        ([call("nope")], "no such tool. The tools are: pay"),
    ],
)
async def test_a_bad_call_never_runs(effects, reply, words):
    agent = sp.Agent(ScriptedModel([reply, "Sorry."]), tools=[effects.tool("pay")])
    result = await agent.run("Pay.")
    (told,) = results(result.messages)
    assert (result.text, told.outcome, dict(effects)) == ("Sorry.", "failed", {})
    assert words in told.text


@rule("H7")
async def test_empty_arguments_and_bad_ids_are_repaired(effects):
    twins = [
        sp.ToolCall("x", "pay", ""),
        sp.ToolCall("x", "pay", " "),
        sp.ToolCall("", "pay", "{}"),
    ]
    agent = sp.Agent(ScriptedModel([twins, twins, "Done."]), tools=[effects.tool("pay")])
    calls = [c for message in (await agent.run("Go.")).messages for c in message.tool_calls]
    assert (effects["pay"], len({c.id for c in calls}), calls[0].id) == (6, 6, "x")
    assert {c.arguments for c in calls} == {"{}"}


@rule("H5")
@pytest.mark.parametrize("reply", [[], [" \n"], [sp.Opaque("p", 1)]])
async def test_an_empty_reply_completes_and_stays_out_of_requests(reply):
    agent = sp.Agent(ScriptedModel(lambda request: reply if len(request.messages) == 1 else "Hi."))
    result = await agent.run("Go.", run_id="r")
    assert (result.status, result.text, len(result.messages)) == ("completed", "", 1)
    assert (await resume(agent, "Hello?")).text == "Hi."


@rule("H9", "H5", "H6")
async def test_a_model_error_is_raised_once_as_itself_and_loses_nothing():
    error = ConnectionError("secret-key")
    store = sp.MemoryStore()
    agent = sp.Agent(ScriptedModel([["Half", ExceptionGroup("", [error])], "Rest."]), store=store)
    with pytest.raises(ConnectionError) as raised:
        async with agent.start("Go.", run_id="r") as run:
            body_ran_on = [event async for event in run]
    assert raised.value is error and isinstance(body_ran_on[-1], sp.RunEnded)
    assert b"secret-key" not in b"".join((await store.read("r")).entries)
    assert said((await resume(agent)).messages, "assistant") == ["Half", "Rest."]


@rule("H9", "H2")
@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("failing_write", range(1, 6))
async def test_a_failed_save_starts_nothing_and_repeats_nothing(effects, when, failing_write):
    store = Hooked()
    model = ScriptedModel([call("pay"), call("ship"), "Done."])
    agent = sp.Agent(model, tools=[effects.tool("pay"), effects.tool("ship")], store=store)
    started = []

    async def fail(write):
        if write.position == failing_write and not started:
            started.append((effects.total(), len(model.requests)))
            raise OSError("disk")

    setattr(store, when, fail)
    with pytest.raises(OSError, match="disk"):
        await agent.run("Go.", run_id="r")
    assert started == [(effects.total(), len(model.requests))]
    assert outcomes((await resume(agent)).messages) == ["ok", "ok"]
    assert (dict(effects), len(model.requests)) == ({"pay": 1, "ship": 1}, 3)


@rule("K7")
@pytest.mark.parametrize("kind", ["memory", "sqlite"])
@pytest.mark.parametrize("text", ["a\x00b", "\ud83d", "\ud83d" + "\ude00", "\U0001f600"])
async def test_any_string_survives(tmp_path, kind, text):
    async def echo(said: str):
        return said

    store = sp.MemoryStore() if kind == "memory" else sp.SqliteStore(tmp_path / "runs.db")
    script = [[text, sp.ToolCall("c", "echo", json.dumps({"said": text}, ensure_ascii=False))]]
    agent = sp.Agent(ScriptedModel([*script, text, "On."]), tools=[echo], store=store)
    await agent.run(text, run_id=text)
    async with agent.resume(text, "More.") as run:
        result = await run.wait()
    assert [m.text for m in result.messages] == [text] * 4 + ["More.", "On."]
    store.close()


@rule("K7")
@pytest.mark.parametrize("damage", ["bit", "newer", "impossible"])
async def test_a_damaged_journal_is_refused_unchanged(damage):
    from safepoint._journal import codec
    from safepoint.stores import Write

    header = codec.encode([{"k": "run", "format": 3 if damage == "newer" else 1, "salt": "s"}])
    entry = {
        "bit": header[:-3] + b"X" + header[-2:],
        "newer": header,
        "impossible": codec.encode([*codec.decode(header, ""), {"k": "start", "i": 0}]),
    }[damage]
    store = sp.MemoryStore()
    claim, _ = await store.acquire("r", print, create=True)
    await store.append(claim, Write(0, entry, 0, "completed"))
    await store.release(claim)
    cause = {"bit": "checksum", "newer": "format 3", "impossible": "record 1"}[damage]
    for _ in range(2):
        with pytest.raises(sp.DamagedData, match=cause):
            await resume(sp.Agent(ScriptedModel([]), store=store))
    assert list((await store.read("r")).entries) == [entry]


@rule("K1")
async def test_bytes_per_round_are_flat_and_requests_are_views():
    async def step(ctx: sp.ToolContext):
        ctx.data.setdefault("log", []).append("x" * 50)

    store = sp.MemoryStore()
    model = ScriptedModel([[call("step"), sp.Usage(1, 1)]] * 400 + ["Done."])
    await sp.Agent(model, tools=[step], store=store, max_rounds=500).run("Go.", run_id="r")
    sizes = list(map(len, (await store.read("r")).entries))
    assert sum(sizes[701:801]) == sum(sizes[201:301])
    early = model.requests[1].messages
    assert (len(early), early[-1].role, len(early[1:]), len(list(early))) == (3, "tool", 2, 3)
    assert early[0] is model.requests[-1].messages[0] and not hasattr(early, "append")


@rule("O1")
async def test_one_owner_and_one_start_for_an_id(gate):
    store = sp.MemoryStore()
    agent = sp.Agent(ScriptedModel([[gate, "Hi."]]), store=store)
    async with agent.start("Go.", run_id="r"):
        before = await store.read("r")
        for second in (agent.resume("r"), agent.start("Go.", run_id="r")):
            with pytest.raises(sp.RunBusy):
                await second.__aenter__()
        assert await store.read("r") == before
        gate.open()
    with pytest.raises(sp.RunExists):
        await agent.run("Go.", run_id="r")
    with pytest.raises(sp.UnknownRun):
        await agent.resume("other").__aenter__()


@rule("O2", "H9")
async def test_an_owner_that_loses_its_run_stops_at_once(effects, gate):
    store = sp.MemoryStore()
    model = ScriptedModel([call("slow"), "Done."])
    agent = sp.Agent(model, tools=[effects.tool("slow", gate)], store=store)
    with pytest.raises(sp.OwnershipLost):
        async with agent.start("Go.", run_id="r"):
            await gate.reached()
            store.close()
    assert outcomes((await resume(agent)).messages) == ["unknown"]


async def test_the_implicit_store_forgets_only_what_nobody_can_ask_for():
    agent = sp.Agent(ScriptedModel(["Hi."]))
    await agent.run("Go.")
    await agent.run("Go.", run_id="named")
    async with agent.start("Go.") as cancelled:
        cancelled.cancel()
    assert {info.run_id for info in await agent.runs.list()} == {"named", cancelled.run_id}


@rule("K6")
async def test_a_resume_rebinds_its_model_and_keeps_thinking_from_others():
    def model(name):
        made = ScriptedModel(lambda request: [sp.Opaque(name, "signed"), "Hi."], name=name)
        made.provider = name
        return made

    store, old, new = sp.MemoryStore(), model("old"), model("new")
    await sp.Agent(old, store=store, instructions="Be kind.").run("Go.", run_id="r")
    with pytest.raises(sp.Refused, match="old:old"):
        await resume(sp.Agent(new, store=store), "More.")
    await resume(sp.Agent(new, models=[old], store=store), "More.")
    assert old.requests[-1].messages[1].content[0] == sp.Opaque("old", "signed")
    result = await resume(sp.Agent(new, store=store), "More.", model=new)
    assert new.requests[-1].messages[1].content == (sp.Text("Hi."),)
    assert new.requests[-1].instructions == "Be kind."
    assert result.messages[1].content[0] == sp.Opaque("old", "signed")


async def test_readers_lose_nothing_however_late_they_are(gate):
    async def tell(ctx: sp.ToolContext):
        ctx.report("half way")
        return "told"

    model = ScriptedModel(
        [["a", "b", gate, "c", call("tell")], ["d", anyio.lowlevel.checkpoint, "e"]]
    )
    async with sp.Agent(model, tools=[tell]).start("Go.") as run:
        live = aiter(run)
        assert await anext(live) == sp.TextDelta("ab")
        gate.open()
        assert "".join([e.text async for e in live if isinstance(e, sp.TextDelta)]) == "cde"
    late = [(type(event).__name__, getattr(event, "text", None)) async for event in run]
    assert late == [
        ("TextDelta", "abc"),
        ("ToolStarted", None),
        ("ToolOutput", "half way"),
        ("ToolFinished", None),
        ("TextDelta", "de"),
        ("RunEnded", None),
    ]


USER, CALL = sp.Message("user", [sp.Text("a")]), sp.ToolCall("1", "t", "{}")
ASKS, TOLD = sp.Message("assistant", [CALL]), sp.Message("tool", [sp.ToolResult("1", "t", "")])


@pytest.mark.parametrize(
    "messages",
    [
        [],
        [USER, ASKS],
        [USER, ASKS, USER],
        [USER, TOLD],
        [USER, ASKS, TOLD, TOLD],
        [USER, ASKS, TOLD, ASKS, TOLD],
        [USER, sp.Message("assistant", [sp.Text(" ")]), USER],
        [USER, sp.Message("assistant", [sp.ToolCall("2", "t", "{}"), CALL]), TOLD],
        [USER, sp.Message("assistant", [sp.ToolCall("1", "t", "{")]), TOLD],
    ],
)
def test_the_validator_refuses(messages):
    check_history([USER, ASKS, TOLD])
    with pytest.raises(AssertionError, match="invalid history"):
        check_history(messages)
