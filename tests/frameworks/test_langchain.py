"""What is LangChain's own: middleware, state, commands, interrupts, and graphs of one's own."""

import importlib
import json
import operator
import sys
import threading
from dataclasses import dataclass
from functools import partial, reduce
from pathlib import Path
from typing import Annotated, Any, NotRequired

import pytest
from langchain.agents import AgentState, create_agent
from langchain.agents import middleware as mw
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import ToolRuntime, tool
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import StructuredTool
from langgraph.channels import DeltaChannel, UntrackedValue
from langgraph.channels.transcript import TranscriptChannel
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph, add_messages
from langgraph.prebuilt import ToolNode, tools_condition
from langgraph.types import Command, interrupt
from pydantic import BaseModel

import safepoint as sp
from safepoint.adapters.langchain import SafepointMiddleware, SafepointToolNode, call_model, protect
from tests.frameworks import harness_langchain
from tests.frameworks.test_all import counting, sent
from tests.support.provider_server import Call, Counts, Limit, Status, Think
from tests.support.runs import outcomes, results, resume, rule, until

pytestmark = [pytest.mark.anyio, pytest.mark.slow, rule("X2")]

# The server only streams, and an unprotected agent does not unless it is told to.
chat_model = partial(harness_langchain.chat_model, streaming=True)
either_place = pytest.mark.parametrize("first", [True, False], ids=["first", "last"])


@pytest.fixture
def make(server):
    def make(*tools, others=(), first=True, protocol="chat", **options):
        ours = [SafepointMiddleware()]
        middleware = [*ours, *others] if first else [*others, *ours]
        return create_agent(
            chat_model(server.url, protocol), tools, middleware=middleware, **options
        )

    return make


async def stopped(agent, gate, **options):
    async with agent.start("Go.", run_id="r", **options) as run:
        await gate.reached()
        run.cancel()
    gate.open()


async def test_unprotected_the_middleware_does_nothing(make, server):
    def look() -> str:
        """Looks."""
        return "seen"

    agent = make(look, checkpointer=InMemorySaver())
    protect(agent)
    server.script(Call("look"), "One.", Call("look"), "Two.")
    given, config = {"messages": "Go."}, {"configurable": {"thread_id": "t"}}
    assert agent.invoke(given, config).keys() == {"messages"}
    texts = [each.text for each in (await agent.ainvoke(given, config))["messages"]]
    assert texts == ["Go.", "", "seen", "One.", "Go.", "", "seen", "Two."]


async def test_what_cannot_be_guarded_is_refused_when_it_is_wrapped(make, server, effects):
    model, pay = chat_model(server.url), counting(effects, "pay")
    helper = protect(make()).as_tool("pay", "Pays.")
    for agent, options, words in [
        (create_agent(model, [pay]), {}, r"middleware=\[SafepointMiddleware"),
        (create_agent(model), {}, r"middleware=\[SafepointMiddleware"),
        (own_graph(model, ToolNode([pay])), {}, "'tools' cannot be guarded"),
        (own_graph(model, SafepointToolNode([])), {"tools": [helper]}, "binds its own tools"),
        (make(pay, interrupt_before=["tools"]), {}, "no interrupt_before"),
        (make(pay), {"tools": [helper]}, "has a tool 'pay' already"),
        (make(pay), {"state": {"cart": []}}, "cannot set 'cart'"),
        (make(), {"stop_hooks": [sp.Budget(cost=1)]}, "needs the name of the model"),
        (make(), {"state": 3}, "state takes a mapping"),
        (make(), {"output": 3}, "output takes a function"),
        (model, {}, "not ChatOpenAI"),
    ]:
        with pytest.raises((TypeError, ValueError), match=words):
            protect(agent, **options)


@rule("X3")
async def test_a_providers_tool_is_named_in_a_warning(make, server):
    server.script("Done.")
    with pytest.warns(UserWarning, match="cannot guard the provider's tool web_search"):
        await protect(make({"type": "web_search"}, protocol="responses")).run("Go.")


@dataclass
class Shopper:
    name: str


class Cart(AgentState):
    items: Annotated[list[str], operator.add]
    last: NotRequired[dict[int, str]]


@pytest.mark.parametrize("prompt", [None, "And now?"])
async def test_commands_state_and_context_outlive_a_stop_and_a_turn(
    make, server, effects, gate, prompt
):
    @tool
    def add(item: str, runtime: ToolRuntime[Shopper]) -> Command:
        """Adds."""
        effects[item] += 1
        told = f"{runtime.context.name} had {runtime.state['items']}"
        message = {"role": "tool", "content": told, "tool_call_id": runtime.tool_call_id}
        return Command(update={"items": [item], "last": {1: item}, "messages": [message]})

    saver = InMemorySaver()
    graph = make(add, counting(effects, "wait", gate), state_schema=Cart, checkpointer=saver)
    agent = protect(graph, state={"items": ["bag"]}, output=lambda s: [s["items"], s["last"]])
    server.script(Call("add", {"item": "tea"}), Call("wait"), "One.")
    await stopped(agent, gate, deps=Shopper("Ann"))
    assert (await resume(agent, prompt)).output == [["bag", "tea"], {1: "tea"}]
    server.script(Call("add", {"item": "jam"}), "Two.")
    result = await resume(agent, "More.", deps=Shopper("Bo"))
    assert result.output == [["bag", "tea", "jam"], {1: "jam"}]
    assert "Ann had ['bag']" in sent(server) and "Bo had ['bag', 'tea']" in sent(server)
    assert (effects, saver.storage) == ({"tea": 1, "wait": 1, "jam": 1}, {})


async def test_a_middlewares_private_state_outlives_a_turn(make, server):
    agent = protect(make(others=[mw.ModelCallLimitMiddleware(thread_limit=2, run_limit=1)]))
    server.script("One.", "Two.")
    await agent.run("Go.", run_id="r")
    assert (await resume(agent, "Again.")).output == "Two."
    assert "thread limit (2/2)" in (await resume(agent, "Again.")).output


async def test_a_summary_is_made_once_and_stays(make, server):
    summarizer = GenericFakeChatModel(messages=iter(["In short."]))
    summary = mw.SummarizationMiddleware(summarizer, trigger=("messages", 7), keep=("messages", 2))
    agent = protect(make(others=[summary]))
    server.script("One.", "Two.", "Three.", "Four.", "Five.")
    await agent.run("First.", run_id="r")
    for prompt in ("Second.", "Third.", "Fourth.", "Fifth."):
        result = await resume(agent, prompt)
    assert [each in sent(server) for each in ("First.", "In short.", "Three.")] == [
        False,
        True,
        True,
    ]
    assert (result.messages[0].text, len(result.messages)) == ("First.", 10)


class Receipt(BaseModel):
    order: int


async def test_an_output_tool_is_retried_and_replayed(make, server, gate):
    @mw.after_agent
    async def wait(state, runtime):
        await gate()

    agent = protect(make(others=[wait], response_format=ToolStrategy(Receipt)))
    server.script(Call("Receipt", {"order": "x"}), Call("Receipt", {"order": 7}))
    await stopped(agent, gate)
    result = await resume(agent)
    assert (result.output, outcomes(result.messages)) == (Receipt(order=7), [])
    assert len(server.requests) == 2


@pytest.mark.parametrize("protocol", ["chat", "responses", "messages"])
async def test_calls_that_share_an_id_are_told_apart(make, server, effects, protocol):
    server.script([Call("pay", {"what": each}, id="same") for each in "12"], "Done.")
    result = await protect(make(counting(effects, "pay"), protocol=protocol)).run("Go.")
    assert [each.text for each in results(result.messages)] == ["pay done1", "pay done2"]


@pytest.mark.parametrize("protocol", ["chat", "responses", "messages"])
async def test_arguments_that_were_cut_off_are_not_completed_and_run(
    make, server, effects, protocol
):
    server.script([Call("pay", {"what": "1"}), Call("pay", '{"what": "2'), Limit()], "Done.")
    result = await protect(make(counting(effects, "pay"), protocol=protocol)).run("Go.")
    assert (outcomes(result.messages), effects) == (["ok", "failed"], {"pay": 1})
    assert "cut off by the token limit" in sent(server)


async def test_thinking_is_streamed(make, server):
    server.script([Think("Hm."), "Done."])
    async with protect(make(protocol="messages")).start("Go.") as run:
        assert [each.text async for each in run if isinstance(each, sp.ThinkingDelta)] == ["Hm."]


async def test_blocks_and_an_artifact_are_replayed_and_what_cannot_be_saved_is_left(
    make, server, effects, gate
):
    @tool(response_format="content_and_artifact")
    def look(saved: bool):
        """Looks."""
        return [{"type": "text", "text": "Seen."}], b"\xff" if saved else object()

    def artifacts(state):
        return [(each.text, each.artifact) for each in state["messages"] if each.name == "look"]

    agent = protect(
        make(look, counting(effects, "wait", gate), protocol="messages"), output=artifacts
    )
    server.script([Call("look", {"saved": each}) for each in (True, False)], Call("wait"), "Done.")
    await stopped(agent, gate)
    assert (await resume(agent)).output == [("Seen.", b"\xff"), ("Seen.", None)]


@either_place
@pytest.mark.parametrize("mode", ["batched", "per_call"])
async def test_human_in_the_loop_asks_for_approvals(make, server, effects, first, mode):
    review = {"allowed_decisions": ["approve", "edit"], "when": lambda r: r.tool_call["args"]}
    human = mw.HumanInTheLoopMiddleware(
        {"pay": review, "refund": {"allowed_decisions": ["approve"], "description": "Mind."}},
        interrupt_mode=mode,
    )
    tools = counting(effects, "pay"), counting(effects, "refund")
    agent = protect(make(*tools, others=[human], first=first))
    server.script(
        [*(Call("pay", {"what": n}) for n in "1234"), Call("pay"), Call("refund")], "Done."
    )
    questions = (await agent.run("Go.", run_id="r")).questions
    questions = sorted(questions, key=lambda each: (each.call.name, each.call.arguments))
    assert ([each.kind for each in questions], effects) == (["approval"] * 5, {"pay": 1})
    assert questions[-1].question.startswith("Mind.")
    has_begun = first and mode == "per_call"  # it asks from within the call
    answers = [True, False, sp.Deny("Too dear."), has_begun or sp.Edit({"what": "!"}), True]
    result = await resume(agent, answers={q.id: a for q, a in zip(questions, answers, strict=True)})
    assert outcomes(result.messages) == ["ok", "denied", "denied", "ok", "ok", "ok"]
    assert (effects, len(server.requests)) == ({"pay": 3, "refund": 1}, 2)
    assert "Too dear." in sent(server) and ("pay done!" in sent(server)) != has_begun


async def test_decisions_that_are_not_allowed_run_nothing(make, server, effects):
    def allowing(*decisions):
        human = mw.HumanInTheLoopMiddleware({"pay": {"allowed_decisions": list(decisions)}})
        return protect(make(counting(effects, "pay"), others=[human]))

    server.script(Call("pay"), Call("pay"), "Done.")
    with pytest.raises(sp.Refused, match="lack 'approve'"):
        await allowing("respond").run("Go.")
    agent = allowing("approve")
    [question] = (await agent.run("Go.", run_id="r")).questions
    result = await resume(agent, answers={question.id: sp.Edit({"what": "!"})})
    assert (outcomes(result.messages), effects) == (["failed"], {})


@rule("A2")
@pytest.mark.parametrize("is_sync", [True, False])
async def test_interrupts_in_a_tool_are_questions(make, server, effects, is_sync):
    def book() -> str:
        """Books."""
        city, nights = interrupt("Where?"), interrupt({"ask": "nights"}, response_schema=int)
        effects["book"] += 1
        return f"{city} for {nights + 1} days"

    async def abook() -> str:
        return book()

    agent = protect(make(StructuredTool.from_function(book, None if is_sync else abook)))
    server.script(Call("book"), "Done.")
    [where] = (await agent.run("Go.", run_id="r")).questions
    [nights] = (await resume(agent, answers={where.id: "Rome"})).questions
    assert (where.question, json.loads(nights.question)) == ("Where?", {"ask": "nights"})
    result = await resume(agent, answers={nights.id: "2"})
    assert ([each.text for each in results(result.messages)], effects) == (
        ["Rome for 3 days"],
        {"book": 1},
    )


@pytest.mark.parametrize("mode", ["batched", "per_call"])
async def test_the_approval_of_an_agent_in_a_hook_is_never_given_for_it(
    make, server, effects, mode
):
    human = mw.HumanInTheLoopMiddleware({"pay": True}, interrupt_mode=mode)

    @mw.before_agent
    async def hook(state, runtime):
        await make(counting(effects, "pay"), others=[human]).ainvoke({"messages": "Help."})

    server.script(Call("pay"), "Helped.", "Done.")
    with pytest.raises(sp.Refused, match="cannot ask a person"):
        await protect(make(others=[hook])).run("Go.")
    assert not effects


async def test_an_interrupt_outside_a_tool_is_refused(make):
    hook = mw.before_model(lambda state, runtime: interrupt("Sure?"), name="ask")
    with pytest.raises(sp.Refused, match="outside a tool"):
        await protect(make(others=[hook])).run("Go.")


@either_place
@pytest.mark.parametrize(
    ("error", "outcome"), [(OSError, "failed"), (sp.OutcomeUnknown, "unknown")]
)
@pytest.mark.parametrize("retries", [True, False])
async def test_no_middleware_repeats_a_body_or_hides_its_outcome(
    make, server, effects, first, error, outcome, retries
):
    async def pay() -> str:
        """Pays."""
        effects["pay"] += 1
        raise error("no answer")

    other = (
        mw.ToolRetryMiddleware(initial_delay=0)
        if retries
        else mw.ToolErrorMiddleware(lambda *_: "Oh.")
    )
    server.script(Call("pay"), "Done.")
    result = await protect(make(pay, others=[other], first=first)).run("Go.")
    assert (outcomes(result.messages), effects) == ([outcome], {"pay": 1})


async def test_a_middleware_that_answers_for_a_tool_must_come_after_ours(make, server, effects):
    @mw.wrap_tool_call
    async def answer(request, handler):
        return ToolMessage("Done here.", tool_call_id=request.tool_call["id"])

    server.script(Call("pay"), Call("pay"), "Done.")
    pay = counting(effects, "pay")
    with pytest.raises(sp.Refused, match="List SafepointMiddleware first"):
        await protect(make(pay, others=[answer], first=False)).run("Go.")
    assert outcomes((await protect(make(pay, others=[answer])).run("Go.")).messages) == ["ok"]


async def test_a_tool_that_a_middleware_adds_is_guarded(make, server, effects):
    pay = tool(counting(effects, "pay"))

    @mw.wrap_tool_call
    async def add(request, handler):
        return await handler(request.override(tool=pay))

    agent = protect(make(others=[add]), dynamic_tools={"pay"}, needs_approval={"pay"})
    server.script(Call("pay"), "Done.")
    [question] = (await agent.run("Go.", run_id="r")).questions
    assert ((await resume(agent, answers={question.id: True})).text, effects) == (
        "Done.",
        {"pay": 1},
    )


async def test_a_call_with_no_such_tool_or_bad_arguments_fails(make, server, effects):
    server.script([Call("pya"), Call("pay", {"what": []})], "Done.")
    result = await protect(make(counting(effects, "pay"))).run("Go.")
    assert (outcomes(result.messages), effects) == (["failed", "failed"], {})


@rule("S4")
async def test_a_fallback_model_is_the_one_that_is_priced(make, server):
    spare = chat_model(server.url).model_copy(update={"model_name": "spare"})
    prices = {"spare": sp.Price(input=10**6, output=0), "scripted": sp.Price(input=0, output=0)}
    graph = make(others=[mw.ModelFallbackMiddleware(spare)])
    agent = protect(graph, model="scripted", stop_hooks=[sp.Budget(cost=5, prices=prices)])
    server.script(Status(503), [Call("look"), Counts(10, 1)])
    assert (await agent.run("Go.")).suspension.reason == "hook"


@pytest.mark.parametrize("place", ["tool", "hook"])
async def test_a_nested_agent_does_not_take_the_session(make, server, effects, place):
    def look() -> str:
        """Looks."""
        return "seen"

    async def helper() -> str:
        """Helps."""
        return (await make(look).ainvoke({"messages": "Help."}))["messages"][-1].text

    @mw.before_agent
    async def hook(state, runtime):
        await helper()

    server.script(*[Call("helper")] * (place == "tool"), Call("look"), "Helped.", "Done.")
    async with protect(make(helper, others=[hook] * (place == "hook"))).start("Go.") as run:
        assert [each.text async for each in run if isinstance(each, sp.TextDelta)] == ["Done."]
    texts = [each.text for each in results((await run.wait()).messages)]
    assert texts == ["Helped."] * (place == "tool")


async def test_a_nested_agent_that_interrupts_is_not_run_again(make, server, effects):
    tools = counting(effects, "pay"), counting(effects, "refund")
    inner = make(*tools, others=[mw.HumanInTheLoopMiddleware({"refund": True})])

    async def helper() -> Any:
        """Helps."""
        return await inner.ainvoke({"messages": "Help."})

    server.script(Call("helper"), Call("pay"), Call("refund"), "Done.")
    result = await protect(make(helper)).run("Go.")
    assert (outcomes(result.messages), effects) == (["unknown"], {"pay": 1})


async def test_a_sync_tool_has_its_config_and_a_thread_that_can_be_abandoned(make, server):
    def look(config: RunnableConfig) -> list:
        """Looks."""
        place = config["configurable"]
        return [place["thread_id"], place["shop"], threading.current_thread().daemon]

    server.script(Call("look"), "Done.")
    agent = protect(make(look), config={"configurable": {"shop": "north"}})
    [result] = results((await agent.run("Go.", run_id="r")).messages)
    assert json.loads(result.text) == ["r", "north", True]


async def test_an_mcp_call_that_gets_no_result_is_unknown(make, server, tmp_path):
    from fastmcp.client.transports import StdioTransport
    from langchain.mcp import MCPAdapter

    script, effects = Path(__file__).with_name("shop_over_mcp.py"), tmp_path / "effects"
    transport = StdioTransport(sys.executable, [str(script), str(effects)], keep_alive=False)
    calls = [{"then": "live"}, {"then": []}, {"then": "break"}, {"then": "blame"}, {"then": "die"}]
    server.script(*(Call("charge", each) for each in calls), "Done.")
    async with MCPAdapter(transport) as shop:
        result = await protect(make(*await shop.list_tools(), protocol="messages")).run("Go.")
    assert (result.output, outcomes(result.messages)) == (
        "Done.",
        ["ok", "failed", *["unknown"] * 3],
    )
    assert effects.read_text().split() == ["live", "break", "blame", "die"]


def appended(messages, writes):
    return reduce(add_messages, writes, messages)


class Deltas(AgentState):
    messages: Annotated[list, DeltaChannel(appended)]
    handle: NotRequired[Any]


class Transcript(AgentState):
    messages: Annotated[list, TranscriptChannel(list)]


@pytest.mark.parametrize("schema", [Deltas, Transcript])
async def test_other_channels_keep_their_messages_through_an_approval(
    make, server, effects, schema
):
    human = mw.HumanInTheLoopMiddleware({"pay": True})
    agent = protect(make(counting(effects, "pay"), others=[human], state_schema=schema))
    server.script("One.", Call("pay"), "Two.", "Three.")
    await agent.run("First.", run_id="r")
    [question] = (await resume(agent, "Second.")).questions
    await resume(agent, answers={question.id: True})
    await resume(agent, "Third.")
    words = ["First.", "One.", "Second.", "pay done", "Two.", "Third."]
    assert [sent(server).count(each) for each in words] == [1] * 6


async def test_state_that_cannot_be_saved_is_named(make):
    with pytest.raises(TypeError, match="key 'handle' cannot be saved"):
        await protect(make(state_schema=Deltas), state={"handle": object()}).run("Go.")


def own_graph(model, tool_node):
    async def think(state):
        return {"messages": [await call_model(model, state["messages"])]}

    builder = StateGraph(MessagesState).add_node("think", think).add_node("tools", tool_node)
    builder.add_edge(START, "think").add_edge("tools", "think")
    return builder.add_conditional_edges("think", tools_condition).compile()


async def test_a_graph_of_ones_own_repeats_nothing(server, effects, gate):
    tools = [counting(effects, "a"), counting(effects, "b", gate), counting(effects, "c")]
    model = chat_model(server.url).bind_tools(tools)
    graph = own_graph(model, SafepointToolNode(tools, handle_tool_errors=True))
    agent = protect(graph, needs_approval={"c"})
    server.script(Call("a"), [Call("b"), Call("c")], "Done.", "Bare.")
    await stopped(agent, gate)
    [question] = (await resume(agent)).questions
    result = await resume(agent, answers={question.id: True})
    assert (result.output, outcomes(result.messages)) == ("Done.", ["ok", "unknown", "ok"])
    assert effects == {"a": 1, "b": 1, "c": 1}
    assert (await graph.ainvoke({"messages": "Go."}))["messages"][-1].text == "Bare."


async def test_a_graph_that_calls_its_model_unguarded_runs_no_tool(server, effects):
    async def think(state):
        return {"messages": [await chat_model(server.url).ainvoke(state["messages"])]}

    builder = StateGraph(MessagesState).add_sequence(
        [
            ("think", think),
            ("tools", SafepointToolNode([counting(effects, "pay")], handle_tool_errors=True)),
        ]
    )
    server.script(Call("pay"))
    with pytest.raises(sp.Refused, match="use call_model"):
        await protect(builder.add_edge(START, "think").compile()).run("Go.")
    assert not effects


async def test_the_example(capsys):
    await importlib.import_module("examples.with_langchain").main()
    assert capsys.readouterr().out == "refunding order 7\ncancelled\nOrder 7 is refunded.\n"


@mw.before_agent
def hint(state, runtime):
    return {"messages": [AIMessage("Noted."), HumanMessage("Be brief.")]}


REWRITES = {
    "removes": lambda seen: [RemoveMessage(id=each.id) for each in seen[:2]],
    "echoes": lambda seen: seen,
    "replaces": lambda seen: [seen[0].model_copy(update={"content": "Scrubbed."})],
}


@pytest.mark.parametrize("prompt", [None, "And now?"])
@pytest.mark.parametrize(
    ("how", "counts"), [("removes", [0, 0, 0]), ("echoes", [1, 1, 0]), ("replaces", [0, 1, 1])]
)
async def test_a_command_finds_the_messages_that_it_names(make, server, how, counts, prompt):
    @tool
    def rewrite(runtime: ToolRuntime) -> Command:
        """Rewrites the history."""
        told = ToolMessage("Rewritten.", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [*REWRITES[how](runtime.state["messages"]), told]})

    agent = protect(make(rewrite, others=[hint]))
    server.script(Call("rewrite"), "Done.")
    async with agent.start("Go.", run_id="r") as run:
        run.cancel(sp.Mode.AFTER_MODEL)
    async with agent.resume("r") as run:  # a replay, in which the tool then runs
        await until(run, sp.ToolFinished)
        run.cancel()
    assert (await resume(agent, prompt)).output == "Done."
    counts = [counts[0], counts[1] + bool(prompt), counts[2]]  # the hook runs in each turn
    assert [sent(server).count(each) for each in ("Go.", "Noted.", "Scrubbed.")] == counts


@pytest.mark.parametrize("rounds", [1, 2])
async def test_a_hooks_state_outlives_a_turn_that_steering_closes(
    make, server, effects, gate, rounds
):
    limit = mw.ToolCallLimitMiddleware(tool_name="pay", thread_limit=1)
    tools = counting(effects, "pay", gate if rounds == 1 else None), counting(effects, "b", gate)
    server.script(*[Call("pay"), Call("b")][:rounds], Call("pay", {"what": "again"}), "Done.")
    async with protect(make(*tools, others=[limit])).start("Go.") as run:
        await gate.reached()
        await run.steer("Once more.")
        gate.open()
    assert ((await run.wait()).output, effects["pay"]) == ("Done.", 1)


async def test_a_value_that_cannot_be_saved_costs_a_command_no_other(make, server, gate, effects):
    class Held(Cart):
        helper: NotRequired[Annotated[Any, UntrackedValue]]

    @tool
    def add(runtime: ToolRuntime) -> Command:
        """Adds."""
        told = ToolMessage("Added.", tool_call_id=runtime.tool_call_id)
        return Command(update={"items": ["tea"], "helper": helper, "messages": [told]})

    @mw.before_model(state_schema=Held)
    def look(state, runtime):
        seen.append(state.get("helper"))

    helper, seen = lambda: None, []
    graph = make(add, counting(effects, "wait", gate), others=[look], state_schema=Held)
    agent = protect(graph, output=lambda state: state["items"])
    server.script(Call("add"), Call("wait"), "Done.")
    await stopped(agent, gate)
    assert seen == [None, helper]
    assert (await resume(agent)).output == ["tea"]
