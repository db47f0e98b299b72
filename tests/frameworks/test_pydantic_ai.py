"""What a pydantic-ai agent keeps when it is protected. test_all.py has what it gains."""

import sys
import threading
from dataclasses import dataclass, replace
from pathlib import Path
from types import ModuleType

import anyio
import pytest
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryContent,
    CallDeferred,
    DeferredToolRequests,
    ExternalToolset,
    FunctionToolset,
    ModelResponse,
    ModelRetry,
    RunContext,
    TextPart,
    Tool,
    ToolDefinition,
    ToolReturn,
    UsageLimitExceeded,
    UsageLimits,
    WebSearchTool,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    HandleDeferredToolCalls,
    ModelFallback,
    NativeTool,
    ProcessHistory,
)
from pydantic_ai.exceptions import ModelHTTPError, SkipModelRequest, ToolRetriesExceeded
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel

import safepoint as sp
from examples import with_pydantic_ai
from safepoint.adapters.pydantic_ai import protect
from tests.frameworks import harness_pydantic_ai as harness
from tests.frameworks.test_all import counting, sent
from tests.support.provider_server import Call, Counts, Drop, Pause, Stall, Status
from tests.support.runs import outcomes, results, resume, rule, said, until

pytestmark = [pytest.mark.anyio, pytest.mark.slow, rule("X2")]


@pytest.fixture
def model(server):
    return harness.model(server.url)


@pytest.fixture
def claude(server):
    """For two system or user parts in a row, which the strict chat server refuses."""
    return harness.model(server.url, "messages")


async def replayed(agent, server, *script, **options):
    """Runs the script, whose last request fails. After a replay, that request is the same."""
    server.script(*script[:-1], Status(500), script[-1])
    with pytest.raises(ModelHTTPError):
        await agent.run("Go.", run_id="r", **options)
    result = await resume(agent, **options)
    assert server.requests[-1].body == server.requests[-2].body
    return result


class Receipt(BaseModel):
    order: int


async def test_deps_prompts_an_output_tool_and_its_validator(claude, server):
    agent = Agent(claude, deps_type=str, output_type=[Receipt], system_prompt="Be a clerk.")
    agent.instructions(lambda ctx: f"Serve {ctx.deps}.")

    @agent.tool
    def whose(ctx: RunContext[str]) -> Receipt:
        return Receipt(order=len(ctx.deps))

    @agent.output_validator
    def check(receipt: Receipt) -> Receipt:
        if receipt.order != 3:
            raise ModelRetry("Wrong order.")
        return receipt

    protected = protect(agent)
    finals = [Call("final_result", {"order": each}) for each in (1, 3)]
    result = await replayed(protected, server, Call("whose"), *finals, deps="Ann")
    assert (result.output, outcomes(result.messages)) == (Receipt(order=3), ["ok"])
    assert said(result.messages)[1].startswith("Wrong order.") and "Serve Ann." in str(
        server.requests[-1].body
    )
    assert (await resume(protected)).output == Receipt(order=3)
    server.script(Call("final_result", {"order": 3}), Call("final_result", {"order": 3}))
    await resume(protected, "Again.", deps="Bo")
    assert [str(server.requests[-1].body).count(each) for each in ("a clerk", "Wrong order")] == [
        1,
        1,
    ]
    async with agent.run_stream("Unprotected.", deps="Cy") as bare:
        assert await bare.get_output() == Receipt(order=3)


async def test_the_system_prompt_outlives_a_first_turn_that_was_cut(model, server):
    server.script(["Once", Stall()], "Twice.")
    agent = protect(Agent(model, system_prompt="Be a bard."))
    async with agent.start("Go.", run_id="r") as run:
        await until(run, sp.TextDelta)
        run.cancel()
    await resume(agent)
    assert server.requests[-1].history[0] == {"role": "system", "content": "Be a bard."}


async def test_user_messages_in_a_row_are_sent_as_one(model, server):
    server.script(Status(500), "Done.")
    agent = protect(Agent(model))
    with pytest.raises(ModelHTTPError):
        await agent.run("One.", run_id="r")
    await resume(agent, "Two.")
    assert server.requests[-1].history == [{"role": "user", "content": "One.\n\nTwo."}]


async def test_text_that_no_sdk_can_encode_does_not_end_the_conversation(model, server, caplog):
    caplog.set_level("ERROR", "safepoint")  # nor can pytest-xdist encode the tool's warning
    name = "caf\udce9"

    def look(how: str):
        if how == "raise":
            raise OSError(name)
        return name if how == "text" else {"name": name}

    calls = [Call("look", {"how": each}) for each in ("text", "json", "raise")]
    agent = protect(Agent(model, tools=[look]))
    await replayed(agent, server, calls, "Done.")
    server.script("Yes.")
    assert (await resume(agent, name)).output == "Yes."
    assert sent(server).count("caf") == 4


async def test_a_paused_reply_is_saved_as_one(claude, server, effects):
    script = ["A.", Pause()], ["B.", Call("pay")], "Done."
    result = await replayed(
        protect(Agent(claude, tools=[counting(effects, "pay")])), server, *script
    )
    assert (said(result.messages, "assistant"), effects) == (["A.B.", "Done."], {"pay": 1})


async def test_rich_results_are_the_same_in_a_replay_and_in_later_turns(claude, server, effects):
    picture, seen = BinaryContent(b"\x89PNG\r\n\x1a\n\xff", media_type="image/png"), []

    def look(what: str):
        effects[what] += 1
        return {
            "none": None,
            "file": ["Here.", picture],
            "rich": ToolReturn({"a": None}, content=["Also this.", picture], metadata={"m": 1}),
            "odd": object(),
        }[what]

    def note(messages):
        seen[:] = [getattr(part, "metadata", None) for each in messages for part in each.parts]
        return messages

    agent = protect(Agent(claude, tools=[look], capabilities=[ProcessHistory(note)]))
    calls = [Call("look", {"what": each}) for each in ("none", "file", "rich", "odd")]
    result = await replayed(agent, server, calls, "Hm.")
    assert outcomes(result.messages) == ["ok"] * 4 and set(effects.values()) == {1}
    before = server.requests[-1].history
    server.script("Yes.")
    await resume(agent, "Sure?")
    assert server.requests[-1].history[: len(before)] == before
    assert server.requests[-1].files == [("image/png", picture.data)] * 2 and {"m": 1} in seen


async def test_a_history_processor_keeps_its_effect(claude, server):
    summaries = []

    def summarize(messages):
        if len(messages) < 5:
            return messages
        summaries.append(len(messages))
        return [
            replace(
                messages[0],
                parts=[replace(messages[0].parts[0], content="In short."), *messages[-1].parts],
            )
        ]

    agent = protect(Agent(claude, capabilities=[ProcessHistory(summarize)]))
    server.default = "Fine."
    await agent.run("One.", run_id="r")
    for prompt in ("Two.", "Three.", "Four."):
        result = await resume(agent, prompt)
    texts = [part["text"] for each in server.requests[-1].history for part in each["content"]]
    assert texts == ["In short.", "Three.", "Fine.", "Four."]
    assert (summaries, len(result.messages)) == ([5], 8)


async def test_model_retry_and_invalid_calls_use_the_frameworks_budget(model, server, effects):
    def pay(amount: int):
        effects["pay"] += 1
        raise ModelRetry("Too much.")

    agent = protect(Agent(model, tools=[pay], retries=3))
    script = Call("pay", {"amount": 9}), Call("pay", "{bad"), [Call("pay", {"amount": "x"})], "No."
    result = await replayed(agent, server, *script)
    assert (outcomes(result.messages), effects) == (["failed", "failed", "not_run"], {"pay": 1})
    assert "Too much." in results(result.messages)[0].text and "Too much." in sent(server)
    server.default = Call("pay", {"amount": 9})
    with pytest.raises(ToolRetriesExceeded):
        await resume(agent, "Try.")
    assert effects == {"pay": 5}


@dataclass
class Gatekeeper(AbstractCapability):
    async def before_tool_execute(self, ctx, *, call, tool_def, args):
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return args


@dataclass
class Brackets(AbstractCapability):
    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        return f"<{await handler(args)}>"


@rule("A1", "A2")
@pytest.mark.parametrize("how", ["declared", "raised", "toolset", "hook", "validator"])
async def test_its_approvals_are_questions(model, server, how):
    paid = []

    def ask(ctx, **arguments):
        if not ctx.tool_call_approved:
            raise ApprovalRequired({"why": "a lot"})

    def pay(ctx: RunContext, amount: int) -> str:
        if how == "raised":
            ask(ctx)
        paid.append((amount, ctx.tool_call_approved))
        return "paid"

    validator = ask if how == "validator" else None
    tools = FunctionToolset(
        [Tool(pay, requires_approval=how == "declared", args_validator=validator)]
    )
    hooks = [Brackets(), *[Gatekeeper()] * (how == "hook")]
    tools = tools.approval_required() if how == "toolset" else tools
    agent = protect(Agent(model, toolsets=[tools], capabilities=hooks))
    server.script([Call("pay", {"amount": each}) for each in range(4)], "Done.")
    waiting = await agent.run("Go.", run_id="r")
    assert ([each.kind for each in waiting.questions], paid) == (["approval"] * 4, [])
    assert ("a lot" in waiting.questions[0].question) == (how in ("raised", "validator"))
    questions = sorted(waiting.questions, key=lambda each: each.call.arguments)
    replies = [True, False, sp.Edit({"amount": "7"}), sp.Edit({"amount": "x"})]
    can_be_edited = how in ("declared", "validator")  # the others ask once the call has begun
    replies[2:] = replies[2:] if can_be_edited else [False, False]
    result = await resume(agent, answers={q.id: a for q, a in zip(questions, replies, strict=True)})
    rest = ["ok", "failed"] if can_be_edited else ["denied"] * 2
    assert outcomes(result.messages) == ["ok", "denied", *rest]
    assert sorted(paid) == [(0, True), (7, True)][: 1 + can_be_edited]
    assert '"<paid>"' in sent(server) and ("were changed to" in sent(server)) == can_be_edited


async def test_its_own_handler_of_approvals_goes_first(model, server, effects):
    def allow(ctx, requests):
        return requests.build_results(approve_all=True)

    tools = [Tool(counting(effects, "pay"), requires_approval=True)]
    agent = protect(Agent(model, tools=tools, capabilities=[HandleDeferredToolCalls(allow)]))
    assert (await replayed(agent, server, Call("pay"), "Done.")).output == "Done."
    assert effects == {"pay": 1}


@rule("A2")
async def test_the_answer_to_a_deferred_call_is_its_result(model, server, effects):
    def start_job() -> str:
        effects["job"] += 1
        raise CallDeferred({"job": 12})

    outside = ExternalToolset([ToolDefinition(name="locate")])
    agent = protect(
        Agent(model, tools=[start_job], toolsets=[outside], output_type=[str, DeferredToolRequests])
    )
    server.script([Call("start_job"), Call("locate")], "Done.")
    job, place = (await agent.run("Go.", run_id="r")).questions
    assert (job.kind, job.question) == ("ask", 'What is the result of start_job({})? {"job":12}')
    assert (await resume(agent, answers={place.id: "Oslo"})).questions == [job]
    result = await resume(agent, answers={job.id: "Built."})
    assert [each.text for each in results(result.messages)] == ["Built.", "Oslo"]
    assert (result.output, effects) == ("Done.", {"job": 1})
    assert "Built." in sent(server) and "Oslo" in sent(server)


@rule("E2")
async def test_its_timeout_leaves_the_outcome_unknown(model, server, effects, gate):
    server.script(Call("pay"), Call("pay"))
    tools = [Tool(counting(effects, "pay", gate), timeout=0.01)]
    result = await protect(Agent(model, tools=tools, retries=0)).run("Go.")
    assert (outcomes(result.messages), effects) == (["unknown"], {"pay": 1})
    assert [each.kind for each in result.questions] == ["repeat"]


@rule("E1")
async def test_sequential_calls_that_were_not_reached_are_not_unknown(model, server, effects, gate):
    server.script([Call("a"), Call("b")], "Done.")
    tools = [Tool(counting(effects, "a", gate), sequential=True), counting(effects, "b")]
    agent = protect(Agent(model, tools=tools))
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel()
    assert effects == {"a": 1}
    assert outcomes((await resume(agent)).messages) == ["unknown", "ok"]


@rule("E1")
async def test_an_abandoned_thread_holds_a_sequential_call_back(model, server, effects):
    began, release = threading.Event(), threading.Event()

    def slow():
        began.set()
        release.wait(30)

    server.script(Call("slow"), Call("pay"), "Done.")
    agent = Agent(model, tools=[slow, counting(effects, "pay")])
    async with protect(agent, tool_options={"pay": {"sequential": True}}).start("Go.") as run:
        await anyio.to_thread.run_sync(began.wait, 30)
        await run.steer("Pay now.", interrupt=True)
    release.set()
    assert (outcomes((await run.wait()).messages), effects) == (["unknown", "not_run"], {})


@dataclass
class Stubborn(AbstractCapability):
    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        try:
            return await handler(args)
        except Exception:
            return await handler(args)


@dataclass
class Swallows(AbstractCapability):
    async def on_tool_execute_error(self, ctx, *, call, tool_def, args, error):
        return "Never mind."


@rule("H8")
@pytest.mark.parametrize("hook", [Stubborn, Swallows])
async def test_no_hook_repeats_a_body_or_hides_its_failure(model, server, effects, hook):
    def pay(known: bool):
        effects[known] += 1
        raise OSError("declined") if known else sp.OutcomeUnknown("no answer")

    agent = protect(Agent(model, tools=[pay], capabilities=[hook()]))
    calls = [Call("pay", {"known": each}) for each in (True, False)]
    result = await replayed(agent, server, calls, "Done.")
    assert (outcomes(result.messages), effects) == (["failed", "unknown"], {True: 1, False: 1})
    assert sent(server).count("Never mind.") == (hook is Swallows)


async def test_an_mcp_call_that_gets_no_result_is_unknown(model, server, tmp_path):
    from fastmcp.client.transports import StdioTransport
    from pydantic_ai.mcp import MCPToolset

    script, effects = Path(__file__).with_name("shop_over_mcp.py"), tmp_path / "effects"
    transport = StdioTransport(sys.executable, [str(script), str(effects)], keep_alive=False)
    shop = MCPToolset(transport, init_timeout=120).prefixed("shop")
    ways = ["live", "break", "blame", "die"]
    server.script(*(Call("shop_charge", {"then": each}) for each in ways), "Done.")
    result = await protect(Agent(model, toolsets=[shop])).run("Go.")
    assert (result.output, outcomes(result.messages)) == ("Done.", ["ok", *["unknown"] * 3])
    assert effects.read_text().split() == ways


async def test_its_event_handler_sees_the_stream_as_it_comes(model, server, effects):
    stall, kinds = Stall(), []

    async def handler(ctx, events):
        async for event in events:
            kinds.append(event.event_kind)
            if getattr(getattr(event, "part", None), "content", None) == "Do":
                stall.release.set()

    agent = Agent(model, tools=[counting(effects, "pay")])
    agent = protect(agent, run_options={"event_stream_handler": handler})
    calls = [Call("pay", id="same")], [Call("pay", {"what": "!"}, id="same")]
    result = await replayed(agent, server, *calls, ["Do", stall, "ne."])
    assert (result.text, result.output, effects) == ("Done.", "Done.", {"pay": 2})
    assert "function_tool_result" in kinds
    server.script(["Cut", Drop(clean=True)])
    with pytest.raises(sp.ModelError, match="ended before its reply did"):
        await resume(agent, "More.")


@rule("S4")
@pytest.mark.parametrize("how", ["model", "capability"])
async def test_its_fallback_answers_and_is_priced(model, server, how):
    spare = harness.model(server.url, name="spare")
    if how == "model":
        agent = Agent(FallbackModel(model, spare))
    else:
        agent = Agent(model, capabilities=[ModelFallback(spare)])
    prices = {"scripted": sp.Price(input=0, output=0), "spare": sp.Price(input=10**6, output=0)}
    protected = protect(agent, stop_hooks=[sp.Budget(cost=5, prices=prices)])
    server.script(Status(503), ["Done.", Counts(10, 1)])
    assert (await protected.run("Go.", run_id="r")).output == "Done."
    assert [each.body["model"] for each in server.requests] == ["scripted", "spare"]
    assert (await resume(protected, "More.")).status == "suspended"


@rule("H7")
async def test_no_fallback_adds_to_text_that_has_streamed(model, server):
    server.script(["Half", Drop()], "Whole.")
    agent = Agent(model, capabilities=[ModelFallback(harness.model(server.url, name="spare"))])
    result = await protect(agent, retry=sp.Retry(backoff=0)).run("Go.")
    assert (result.output, said(result.messages, "assistant")) == ("Whole.", ["Whole."])
    assert [each.body["model"] for each in server.requests] == ["scripted"] * 2


@pytest.mark.parametrize("how", ["no stream", "skipped", "cached"])
async def test_a_reply_that_does_not_stream_is_saved_too(how):
    def answer(*_):
        return ModelResponse([TextPart("Known.")])

    class Cache(AbstractCapability):
        async def wrap_model_request(self, ctx, *, request_context, handler):
            if how == "skipped":
                raise SkipModelRequest(answer())
            return answer() if how == "cached" else await handler(request_context)

    result = await protect(Agent(FunctionModel(answer), capabilities=[Cache()])).run("Go.")
    assert (result.output, said(result.messages, "assistant")) == ("Known.", ["Known."])


async def test_run_options_reach_the_framework(model, server, effects):
    server.default = Call("pay")
    options = {"model_settings": {"seed": 7}, "usage_limits": UsageLimits(request_limit=2)}
    with pytest.raises(UsageLimitExceeded):
        await protect(Agent(model, tools=[counting(effects, "pay")]), run_options=options).run(
            "Go."
        )
    assert [each.body["seed"] for each in server.requests] == [7, 7]


@rule("X3")
async def test_what_cannot_be_guarded_or_done_is_said(model, server, effects):
    def send_mail(text: str) -> int: ...

    hosted = Agent(model, output_type=send_mail, capabilities=[NativeTool(WebSearchTool())])
    with pytest.warns(UserWarning, match="web_search, .* the output function send_mail") as caught:
        protect(hosted)
    assert caught[0].filename == __file__
    tools = FunctionToolset([counting(effects, "pay")])
    with pytest.raises(ValueError, match="'pay', which is no tool of this agent; it has shop_pay"):
        protect(Agent(model, toolsets=[tools.prefixed("shop")]), needs_approval={"pay"})
    late = protect(Agent(model, toolsets=[lambda ctx: tools]), needs_approval={"pya"})
    with pytest.raises(ValueError, match="'pya', which is no tool of this agent; it has pay"):
        await late.run("Go.")
    for agent, options, words in [
        (model, {}, "takes an Agent"),
        (hosted, {"message_history": []}, "safepoint sees to that"),
        (hosted, {"modle": 1}, "no such option"),
    ]:
        with pytest.raises(TypeError, match=words):
            protect(agent, run_options=options)
    assert not server.requests


async def test_the_example(capsys):
    await with_pydantic_ai.main()
    assert capsys.readouterr().out == "Run refund({})?\nrefunding\nOrder 7 is refunded.\n"


async def closed_by_steering(agent, gate):
    async with agent.start("Card 4242.", run_id="r") as run:
        await gate.reached()
        await run.steer("Hurry.")
        gate.open()
    return await run.wait()


async def test_a_processors_work_outlives_a_turn_that_steering_closes(model, server, effects, gate):
    def redact_the_newest(messages):
        for part in messages[-1].parts:
            part.content = part.content.replace("4242", "****")
        return messages

    tools, hooks = [counting(effects, "pay", gate)], [ProcessHistory(redact_the_newest)]
    server.script(Call("pay"), "One.", "Two.")
    agent = protect(Agent(model, tools=tools, capabilities=hooks))
    await closed_by_steering(agent, gate)
    await resume(agent, "More.")
    assert "4242" not in str([each.history for each in server.requests])
    assert [sent(server).count(each) for each in ("****", "pay done", "Hurry.", "One.")] == [1] * 4


async def test_feedback_is_not_passed_off_as_the_users(claude, server):
    agent = Agent(claude)

    @agent.output_validator
    def check(text: str) -> str:
        if text == "Bad.":
            raise ModelRetry("Say it better.")
        return text

    server.script("Bad.", Status(500), "Good.")
    with pytest.raises(ModelHTTPError):
        await (agent := protect(agent)).run("Go.", run_id="r")
    assert (await resume(agent, "Well?")).output == "Good."
    assert "Say it better." in sent(server) and "pyai:" not in sent(server)


@pytest.mark.parametrize("how", ["external", "deferred"])
@pytest.mark.parametrize("prompt", [None, "And now?"])
async def test_what_its_own_handler_answers_is_saved(model, server, effects, how, prompt):
    def mail():
        raise CallDeferred

    def send(ctx, requests):
        effects["mail"] += len(requests.calls)
        return requests.build_results(calls={c.tool_call_id: {"sent": 1} for c in requests.calls})

    own = ExternalToolset([ToolDefinition(name="mail")]) if how == "external" else None
    toolsets = [own or FunctionToolset([mail]), FunctionToolset([counting(effects, "pay")])]
    agent = Agent(model, toolsets=toolsets, capabilities=[HandleDeferredToolCalls(send)])
    agent = protect(agent, needs_approval={"pay"})
    server.script(Call("mail"), Call("pay"), "Done.")
    [question] = (await agent.run("Go.", run_id="r")).questions
    result = await resume(agent, prompt, answers=None if prompt else {question.id: True})
    assert (result.output, outcomes(result.messages)[0], effects["mail"]) == ("Done.", "ok", 1)
    assert "sent" in sent(server)


async def test_a_call_that_has_run_is_not_put_to_the_handler_again(model, server, effects):
    def once(ctx, requests):
        effects["asked"] += 1
        verdicts = {each.tool_call_id: effects["asked"] == 1 for each in requests.approvals}
        return requests.build_results(approvals=verdicts)

    tools = [Tool(counting(effects, "pay"), requires_approval=True)]
    agent = protect(Agent(model, tools=tools, capabilities=[HandleDeferredToolCalls(once)]))
    assert (await replayed(agent, server, Call("pay"), "Done.")).output == "Done."
    assert effects == {"asked": 1, "pay": 1}


@pytest.mark.parametrize(
    ("priority", "prompt"), [("asap", None), ("asap", "And now?"), ("when_idle", None)]
)
async def test_what_a_tool_enqueues_reaches_the_model_once(
    claude, server, effects, priority, prompt
):
    async def note(ctx: RunContext) -> str:
        ctx.enqueue("Mind the fee.", priority=priority)
        return "noted"

    agent = protect(Agent(claude, tools=[note, counting(effects, "pay")]), needs_approval={"pay"})
    first = [[Call("note"), Call("pay")]]
    server.script(*([Call("note"), "Idle.", Call("pay")] if priority != "asap" else first), "Done.")
    [question] = (await agent.run("Go.", run_id="r")).questions
    result = await resume(agent, prompt, answers=None if prompt else {question.id: True})
    assert (result.output, sent(server).count("Mind the fee.")) == ("Done.", 1)
    assert "not accepted" not in str(result.messages)


def test_the_command_line_prints_an_output_tools_value(
    model, server, inline, monkeypatch, tmp_path
):
    server.script(Call("final_result", {"order": 7}))
    monkeypatch.setitem(sys.modules, "typed_app", app := ModuleType("typed_app"))
    app.agent = protect(Agent(model, output_type=Receipt))
    done = inline("run", "Go.", "--agent", "typed_app:agent", "--store", tmp_path / "runs.db")
    assert done.json == {"order": 7}
