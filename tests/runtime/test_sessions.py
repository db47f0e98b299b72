"""A loop that is not ours, under the engine (X1, X2)."""

from dataclasses import dataclass

import anyio
import pytest

import safepoint as sp
from safepoint._verify.auditor import audit
from safepoint.testing import ScriptedModel, call
from tests.support.runs import Gate, Hooked, crashed, outcomes, results, resume, rule, said, until
from tests.support.sessions import OwnLoop, counting

pytestmark = [pytest.mark.anyio, rule("X1")]

both_ways = pytest.mark.parametrize("parallel", [False, True])


@pytest.fixture(autouse=True)
async def every_journal_passes_the_audit(monkeypatch):
    stores, make = [], sp.MemoryStore.__init__

    def note(store, *args, **options):
        make(store, *args, **options)
        stores.append(store)

    monkeypatch.setattr(sp.MemoryStore, "__init__", note)
    yield
    for store in stores:
        for info in await store.runs():
            assert list(map(str, audit((await store.read(info.run_id)).entries))) == []


def protected(script, *functions, parallel=False, **options):
    loop = OwnLoop(ScriptedModel(script), *functions, parallel=parallel)
    return sp.protect(loop, **{"store": sp.MemoryStore(), **options}), loop


def says(*items):
    async def live():
        return [sp.TextDelta(each) if isinstance(each, str) else each for each in items]

    return live


async def test_a_round_takes_two_writes_and_gives_the_usual_events(effects):
    store, writes = Hooked(), []

    async def note(write):
        writes.append(write)

    store.after = note
    script = [call("pay"), call("pay"), call("pay"), ["Do", "ne."]]
    agent, loop = protected(script, counting(effects, "pay"), store=store)
    async with agent.start("Go.", run_id="r") as run:
        kinds = [type(event) async for event in run]
    result = await run.wait()
    assert (result.status, result.text, result.output) == ("completed", "Done.", "Done.")
    assert (effects, loop.starts, len(set(effects.keys_seen))) == ({"pay": 3}, 1, 3)
    assert kinds[:2] == [sp.ToolStarted, sp.ToolFinished] and kinds[-1] is sp.RunEnded
    assert len(writes) == 1 + 3 * 2 + 2


@both_ways
@rule("H2", "H3")
async def test_after_a_crash_it_is_given_what_is_saved_and_nothing_runs_twice(
    effects, gate, parallel
):
    store, script = sp.MemoryStore(), [call("a"), [call("b"), call("c")], "Done."]
    tools = [counting(effects, "a"), counting(effects, "b", gate), counting(effects, "c", gate)]
    async with protected(script, *tools, parallel=parallel, store=store)[0].start(
        "Go.", run_id="r"
    ) as run:
        await gate.reached(1 + parallel)
        left = await crashed(store, "r")
        run.cancel()
    gate.open()
    agent, loop = protected(script, *tools, parallel=parallel, store=left)
    result = await resume(agent)
    assert outcomes(result.messages) == ["ok", "unknown", "unknown" if parallel else "ok"]
    assert (effects, len(loop.model.requests)) == ({"a": 1, "b": 1, "c": 1}, 1)
    assert outcomes(loop.model.requests[0].messages) == outcomes(result.messages)


@rule("H3")
async def test_a_repeat_is_asked_about_and_an_idempotent_call_runs_again(effects, gate):
    tools = [counting(effects, "pay", gate), counting(effects, "put", gate)]
    script = [[call("pay"), call("put")], call("pay"), "Done."]
    agent, _ = protected(script, *tools, parallel=True, idempotent={"put"})
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached(2)
        run.cancel()
    gate.open()
    [question] = (await resume(agent)).questions
    assert (question.kind, effects) == ("repeat", {"pay": 1, "put": 2})
    assert (await resume(agent, answers={question.id: True})).output == "Done."
    assert (effects, len(set(effects.keys_seen))) == ({"pay": 2, "put": 2}, 2)


@rule("H10")
async def test_the_guard_knows_a_tools_defaults_and_its_identity(gate):
    schema = {"properties": {"order": {}, "note": {}, "speed": {"default": "slow"}}}
    replies = [call("pay", order=7), call("pay", order=7, speed="slow", note="again"), "Done."]

    async def loop(session):
        for item in replies:
            for each in (await session.model(says(item))).tool_calls:
                await session.tool(each, lambda *_: gate(), parameters=schema)

    agent = sp.protect(loop, tool_options={"pay": {"identity": ("order", "speed")}})
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel()
    assert [each.kind for each in (await resume(agent)).questions] == ["repeat"]


@rule("C9")
@pytest.mark.parametrize(
    ("mode", "reply", "status", "paid"),
    [
        (sp.Mode.AFTER_MODEL, call("pay"), "cancelled", 0),
        (sp.Mode.AFTER_TOOLS, call("pay"), "cancelled", 1),
        (sp.Mode.AFTER_MODEL, "Done.", "completed", 0),
    ],
)
async def test_it_stops_at_the_safe_points(effects, gate, mode, reply, status, paid):
    agent, loop = protected([[gate, reply], "Done."], counting(effects, "pay"))
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel(mode)
        gate.open()
    assert ((await run.wait()).status, effects["pay"]) == (status, paid)
    assert (await resume(agent)).output == "Done."
    assert effects["pay"] + 1 == len(loop.model.requests) == 1 + (status == "cancelled")


@rule("H5")
async def test_a_cancel_keeps_the_text_and_the_loop_is_told_to_go_on(gate):
    agent, loop = protected([["Once upon", gate], " a time."])
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel()
    result = await run.wait()
    assert (result.text, result.output, result.messages[-1].partial) == ("Once upon", None, True)
    assert (await resume(agent)).output == " a time."
    assert loop.model.requests[-1].messages[-1].synthetic


@rule("Q2", "Q3")
@pytest.mark.parametrize(("interrupt", "outcome"), [(False, "ok"), (True, "unknown")])
async def test_steering_and_follow_ups_reach_it_once(effects, gate, interrupt, outcome):
    agent, loop = protected([call("pay"), "One.", "Two."], counting(effects, "pay", gate))
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        await run.follow_up("Later.")
        await run.steer("Now.", interrupt=interrupt)
        if not interrupt:
            gate.open()
    result = await run.wait()
    assert (result.output, outcomes(result.messages), effects) == ("Two.", [outcome], {"pay": 1})
    assert [said(each.messages) for each in loop.model.requests] == [
        ["Go."],
        ["Go.", "Now."],
        ["Go.", "Now.", "Later."],
    ]


@both_ways
@rule("A1", "E3")
async def test_all_approvals_of_a_reply_are_asked_and_the_other_calls_run(effects, parallel):
    tools = [counting(effects, name) for name in "abc"]
    script = [[call("a"), call("b"), call("c")], "Done."]
    agent, loop = protected(script, *tools, parallel=parallel, needs_approval={"a", "c"})
    first, second = (await agent.run("Go.", run_id="r")).questions
    assert effects == {"b": 1}
    assert (await resume(agent, answers={second.id: sp.Edit({"what": "!"})})).questions == [first]
    result = await resume(agent, answers={first.id: False})
    assert (outcomes(result.messages), effects) == (["denied", "ok", "ok"], {"b": 1, "c": 1})
    assert results(loop.model.requests[-1].messages)[2].text.endswith("c done!")
    assert len(loop.model.requests) == 2


@rule("E1")
async def test_a_sequential_call_that_waits_holds_the_later_ones_back(effects):
    tools = [counting(effects, name) for name in "ab"]
    options = {"tool_options": {"a": {"sequential": True, "needs_approval": True}}}
    agent, _ = protected([[call("a"), call("b")], "Done."], *tools, **options)
    [question] = (await agent.run("Go.", run_id="r")).questions
    assert effects == {}
    assert (await resume(agent, answers={question.id: True})).output == "Done."
    assert list(effects) == ["a", "b"]


@rule("X2", "A2")
@pytest.mark.parametrize("how", ["before", "with a reason", "within"])
async def test_the_loops_own_approval_is_a_question(effects, how):
    asks = {"before": True, "with a reason": "It is a lot.", "within": False}[how]

    async def loop(session):
        [asked] = (await session.model(says(call("pay")))).tool_calls

        def body(arguments, ctx):
            if how == "within":
                session.approve(asked, "It is a lot.")
            effects["pay"] += 1

        await session.tool(asked, body, needs_approval=asks)
        return (await session.model(says("Done."))).text

    agent = sp.protect(loop)
    result = await agent.run("Go.", run_id="r")
    [question] = result.questions
    assert (question.kind, outcomes(result.messages), effects) == ("approval", [], {})
    assert question.question.startswith("It is a lot.") == (how != "before")
    assert ((await resume(agent, answers={question.id: True})).text, effects) == (
        "Done.",
        {"pay": 1},
    )


@rule("A1")
async def test_the_reason_of_a_denial_is_told_also_if_the_body_had_begun():
    async def loop(session):
        [asked] = (await session.model(says(call("pay")))).tool_calls
        return (await session.tool(asked, lambda *_: session.approve(asked))).text

    agent = sp.protect(loop)
    [question] = (await agent.run("Go.", run_id="r")).questions
    told = (await resume(agent, answers={question.id: sp.Deny("Too dear.")})).output
    assert told.startswith("Not finished") and told.endswith("The reason: Too dear.")


@rule("A2")
async def test_a_host_serves_it_and_takes_an_answer_while_a_sibling_runs(effects, gate):
    paying = Gate()
    tools = counting(effects, "pay", paying), counting(effects, "look", gate)
    script = [[call("look"), call("pay")], "Done."]
    agent, _ = protected(
        script, *tools, parallel=True, needs_approval={"pay"}, read_output=str.upper
    )
    async with agent.serve() as host:
        await host.send("r", "Go.")
        await gate.reached()
        async for _, event in host.runs.events("r"):
            if isinstance(event, sp.QuestionAsked):
                await host.answer("r", {event.question.id: True})
                await paying.reached()
                paying.open()
                gate.open()
        assert ((await host.wait("r")).output, effects) == ("DONE.", {"pay": 1, "look": 1})


@dataclass
class Receipt:
    order: int


@rule("X2", "S1")
async def test_the_loop_says_when_its_turn_ends(effects):
    async def loop(session):
        await session.model(says("Not JSON."))
        reply = await session.model(says(call("output", order=7)), feedback="Give JSON.")
        session.keep({"turn": len(session.kept), "new": said(session.unkept)})
        effects[str(session.kept)] += 1
        return Receipt(len(reply.tool_calls) * 7)

    agent = sp.protect(loop, read_output=lambda json: Receipt(**json), max_rounds=2)
    result = await agent.run("Go.", run_id="r")
    assert (result.status, result.output, result.text) == ("completed", Receipt(7), '{"order":7}')
    assert (said(result.messages), outcomes(result.messages)) == (
        ["Go.", "Give JSON."],
        ["not_run"],
    )
    assert (await resume(agent)).output == Receipt(7)
    assert (await agent.runs.result("r")).output == {"order": 7}
    await agent.runs.fork(await agent.runs.checkpoint("r"), "fork")
    await agent.resume("fork", "Again.")
    assert effects == {"[]": 1, "[{'turn': 0, 'new': ['Go.']}]": 1}


@rule("X2")
async def test_what_a_body_keeps_comes_back_with_its_result(gate):
    seen = []

    async def loop(session):
        seen.append(session.native("c1"))
        [asked] = (await session.model(says(sp.ToolCall("c1", "look", "{}")))).tool_calls
        result = await session.tool(asked, lambda *_: session.keep({"goto": "end"}, asked) or "ok")
        seen.append((result.text, result.native))
        await gate()

    agent = sp.protect(loop)
    for attempt in (1, 2):
        async with agent.start("Go.", run_id="r") if attempt == 1 else agent.resume("r") as run:
            await gate.reached(attempt)
            run.cancel()
    native = {"goto": "end"}
    assert seen == [None, ("ok", native), native, ("ok", native)]


@rule("X2", "E2")
@pytest.mark.parametrize("returns_anyway", [False, True])
async def test_the_loops_own_timeout_never_hides_an_effect(effects, gate, returns_anyway):
    heard = []

    async def pay(arguments, ctx):
        effects["pay"] += 1
        with anyio.CancelScope(shield=returns_anyway):
            scope.cancel()
            await gate()
        return "paid"

    async def loop(session):
        nonlocal scope
        [asked] = (await session.model(says(call("pay")))).tool_calls
        told = "It timed out. Try again."
        with anyio.CancelScope() as scope:
            told = (await session.tool(asked, pay)).outcome
        if returns_anyway:
            gate.open()

        async def live():
            heard.append(told)

        await session.model(live)

    scope = None
    result = await sp.protect(loop).run("Go.")
    expected = ["ok" if returns_anyway else "unknown"]
    assert (heard, outcomes(result.messages), effects) == (expected, expected, {"pay": 1})


@rule("X2", "E2")
async def test_a_replay_that_stops_waiting_still_hears_of_the_earlier_attempt(gate):
    store, has_given_up, starts, heard = Hooked(), anyio.Event(), [], []

    async def loop(session):
        starts.append(session)
        [asked], told = (await session.model(says(call("put")))).tool_calls, "It timed out."
        with anyio.CancelScope() as scope:
            if len(starts) == 2:  # while the new mark is being saved
                store.before = lambda _: scope.cancel() or has_given_up.wait()
            told = (await session.tool(asked, lambda *_: gate())).outcome
        if scope.cancelled_caught:
            has_given_up.set()

        async def live():
            heard.append(told)

        await session.model(live)

    agent = sp.protect(loop, idempotent={"put"}, store=store)
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel()
    gate.open()
    assert (outcomes((await resume(agent)).messages), heard) == (["ok"], ["ok"])


@rule("X2")
async def test_a_reply_that_comes_as_the_loop_stops_waiting_is_not_lost():
    store, scopes = Hooked(), []

    async def time_out(write):
        if scopes:
            scopes.pop().cancel()

    async def loop(session):
        async def first():
            scopes.append(scope)
            return [sp.TextDelta("First.")]

        with anyio.CancelScope() as scope:
            return (await session.model(first)).text
        return (await session.model(says("Second."))).text

    store.after = time_out
    result = await sp.protect(loop, store=store).run("Go.")
    assert [each.text for each in result.messages] == ["Go.", "First."]


@rule("X2")
@pytest.mark.parametrize("change", ["name", "id", "arguments", "passes over", "ends early"])
async def test_a_replay_that_differs_is_refused_and_a_prompt_goes_on(effects, gate, change):
    store = sp.MemoryStore()
    script = [call("a", what="1"), call("b"), "Done."]
    agent, _ = protected(script, counting(effects, "a"), counting(effects, "b", gate), store=store)
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel()

    async def changed(session):
        if session.messages[-1].text == "Hello.":
            return (await session.model(says("Hi."))).text
        [asked] = (await session.model(says("Never."))).tool_calls
        fields = {"id": asked.id, "name": asked.name, "arguments": asked.arguments}
        if change != "passes over":
            other = sp.ToolCall(**fields | ({change: '{"x": 1}'} if change in fields else {}))
            await session.tool(other, lambda *_: effects.update(["never"]))
        return None if change == "ends early" else await session.model(says("Never."))

    agent = sp.protect(changed, store=store)
    with pytest.raises(sp.Refused, match="not the one that made this turn"):
        await resume(agent)
    result = await resume(agent, "Hello.")
    assert (result.output, outcomes(result.messages)) == ("Hi.", ["ok", "unknown"])
    assert effects == {"a": 1, "b": 1}


@rule("H9", "H8", "E4")
async def test_errors_of_the_loop_the_model_and_a_tool(effects):
    async def broken():
        raise OSError("no paper")

    replies = iter([call("broken"), ["Hm", ConnectionError()], KeyError("bug"), "Done."])
    agent, _ = protected(lambda _: next(replies), broken, retry=sp.Retry(backoff=0))
    with pytest.raises(KeyError, match="bug"):
        await agent.run("Go.", run_id="r")
    result = await resume(agent)
    assert (said(result.messages, "assistant"), outcomes(result.messages)) == (
        ["", "Done."],
        ["failed"],
    )

    async def raises(session):
        await session.model(says("Rude."))
        raise LookupError("a guardrail")

    with pytest.raises(LookupError, match="a guardrail"):
        await sp.protect(raises).run("Go.")


@rule("T6", "H11")
async def test_a_protected_sub_agent_goes_on_from_where_it_was(effects, gate):
    tools = counting(effects, "a"), counting(effects, "b", gate)
    child, inner = protected([call("a"), call("b"), "Helped."], *tools, idempotent={"b"})
    script = [call("helper", task="Help."), "Done."]
    agent, _ = protected(script, tools=[child.as_tool("helper", "Helps.")])
    async with agent.start("Go.", run_id="r") as run:
        assert (await until(run, sp.ToolStarted, 3)).address == ("helper-1",)
        await gate.reached()
        run.cancel()
    gate.open()
    result = await resume(agent)
    assert ([each.text for each in results(result.messages)], result.text) == (["Helped."], "Done.")
    assert (effects, len(inner.model.requests)) == ({"a": 1, "b": 2}, 3)


@rule("S3", "S4")
async def test_a_budget_stops_it_and_prices_the_model_that_it_names():
    async def loop(session):
        while True:
            await session.model(says("More.", sp.Usage(10, 10)), name="dear")

    prices = {"cheap": sp.Price(input=0, output=0), "dear": sp.Price(input=10**5, output=0)}
    agent = sp.protect(loop, model="cheap", stop_hooks=[sp.Budget(cost=3, prices=prices)])
    result = await agent.run("Go.")
    assert (result.suspension.reason, result.usage.input_tokens) == ("hook", 30)


@rule("X2", "K6")
async def test_what_does_not_apply_is_refused():
    store = sp.MemoryStore()
    agent, loop = protected(["Done."], store=store)
    await agent.run("Go.", run_id="r")
    for other in (sp.Agent(loop.model, store=store), sp.protect(loop, kind="other", store=store)):
        with pytest.raises(sp.Refused, match="of the kind 'loop'"):
            await resume(other, "Hello.")
    with pytest.raises(sp.Refused, match="its loop has them"):
        await resume(agent, instructions="Be brief.")
    with pytest.raises(sp.Refused, match="does not run in a tool"):
        sp.Session.current_call()
    for options, words in [
        ({"compact": None}, "no option 'compact'"),
        ({"idempotent": "lookup"}, "names of tools"),
        ({"retry": sp.Retry(fallback=[loop.model])}, "no fallback"),
        ({"tool_options": {"pay": {"idempotnt": True}}}, "no option 'idempotnt'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            sp.protect(loop, **options)


async def test_its_first_message_can_be_edited():
    agent, _ = protected(["One."])
    await agent.run("Go.", run_id="r")
    await agent.runs.restore(await agent.runs.checkpoint("r", before=0), rewind=True)
    assert said((await resume(agent, "Go now.")).messages) == ["Go now."]
