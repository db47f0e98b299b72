"""What is the OpenAI Agents SDK's own. What all frameworks share is in test_all.py."""

import base64
import json
import sys

import anyio
import pytest
from pydantic import BaseModel

import safepoint as sp
from tests.support.provider_server import Call, Counts, Limit, Stall, Think
from tests.support.runs import crashed, outcomes, resume, rule

pytestmark = [pytest.mark.anyio, pytest.mark.slow, rule("X2")]

PICTURE = b"\x89PNG\r\n\x1a\n\xff"


@pytest.fixture
def harness():
    from tests.frameworks import harness_openai_agents  # the SDK takes seconds to import

    return harness_openai_agents


@pytest.fixture
def sdk(harness):
    return harness.agents


@pytest.fixture
def protect(harness):
    store = sp.MemoryStore()
    return lambda agent, **options: harness.protect(agent, **{"store": store, **options})


@pytest.fixture
def make(harness, server):
    """An agent whose model has its name."""

    def make(name="clerk", tools=(), **fields):
        fields.setdefault("model", harness.model_for(server.url, name=name))
        return harness.agents.Agent(name, tools=list(tools) or [harness.idle], **fields)

    return make


@pytest.fixture
def tool(sdk, effects):
    def tool(name, gate=None, returns=None, **options):
        async def body(what: str = ""):
            effects[name] += 1
            if gate is not None:
                await gate()
            if isinstance(returns, Exception):
                raise returns
            return f"{name} done{what}" if returns is None else returns

        return sdk.function_tool(body, name_override=name, strict_mode=False, **options)

    return tool


def sent(server, number=-1):
    return json.dumps(server.requests[number].history)


def models(server):
    return [each.body["model"] for each in server.requests]


async def stop_in(agent, gate):
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel()
    gate.open()


async def test_it_keeps_context_hooks_and_filters_and_leaves_the_agent_alone(
    sdk, make, protect, server
):
    seen = []

    class Hooks(sdk.RunHooks):
        async def on_agent_end(self, context, agent, output):
            seen.append((output, context.usage.total_tokens))

    @sdk.function_tool
    def who(context: sdk.RunContextWrapper) -> str:
        return context.context

    def shout(data):
        return sdk.run.ModelInputData(data.model_data.input, data.model_data.instructions.upper())

    server.script([Call("who"), Counts(3, 4)], ["Hi.", Counts(5, 6)], Call("who"), "Bye.")
    clerk = make(tools=[who], instructions=lambda context, agent: f"serve {context.context}")
    before, config = dict(vars(clerk)), sdk.RunConfig(call_model_input_filter=shout)
    await protect(clerk, hooks=Hooks(), run_config=config).run("Go.", deps="u7")
    assert (server.requests[0].body["instructions"], seen) == ("SERVE U7", [("Hi.", 18)])
    assert "u7" in sent(server) and vars(clerk) == before
    bare = sdk.Runner.run_streamed(clerk, "Go.", context="u8")
    async for _ in bare.stream_events():
        pass
    assert bare.final_output == "Bye." and "u8" in sent(server)


@pytest.mark.parametrize("given", ["object", "name", "agent's name"])
async def test_no_way_to_name_a_model_gets_round_the_journal(
    sdk, harness, make, protect, tool, server, gate, effects, given
):
    server.script(Call("pay"), "Done.")
    provider = sdk.OpenAIProvider(openai_client=harness.client_for(server.url))
    model = {"object": harness.model_for(server.url, name="other"), "name": "other"}.get(given)
    clerk = make(tools=[tool("pay", gate)], model="own" if model else "other")
    agent = protect(clerk, run_config=sdk.RunConfig(model=model, model_provider=provider))
    await stop_in(agent, gate)
    assert ((await resume(agent)).output, effects) == ("Done.", {"pay": 1})
    assert models(server) == ["other"] * 2


async def test_a_model_need_not_stream_and_its_call_ids_are_mended(
    sdk, make, protect, tool, effects
):
    from openai.types.responses import Response

    def calls(name):
        return [{"type": "function_call", "call_id": "same", "name": name, "arguments": ""}] * 2

    text = {"type": "output_text", "text": "Done.", "annotations": []}
    answer = [{"type": "message", "role": "assistant", "content": [text]}]
    replies = iter([calls("transfer_to_billing"), calls("pay"), answer])

    class Whole(sdk.Model):
        stream_response = None

        async def get_response(self, **request):
            output = Response.model_construct(output=next(replies)).output
            return sdk.ModelResponse(output, sdk.Usage(output_tokens=2, total_tokens=2), None)

    clerk = make(model=Whole(), handoffs=[make("billing", [tool("pay")], model=Whole())])
    result = await protect(clerk, stream=False).run("Go.")
    assert (result.output, result.text, result.usage.output_tokens) == ("Done.", "Done.", 6)
    assert (outcomes(result.messages), effects) == (["ok", "not_run", "ok", "ok"], {"pay": 2})


async def test_the_sdks_timeout_of_a_model_fails_the_run(sdk, make, protect, server):
    server.script(["Once", Stall()])
    agent = protect(make(model_settings=sdk.ModelSettings(timeout=0.05)))
    with pytest.raises(sdk.ModelTimeoutError):
        await agent.run("Go.")


async def test_a_long_turn_is_replayed_whole(make, protect, tool, server, gate, effects):
    server.script(*(Call("a", {"what": str(n)}) for n in range(11)), Call("b"), "Done.")
    agent = protect(make(tools=[tool("a"), tool("b", gate)]))
    await stop_in(agent, gate)
    assert ((await resume(agent)).output, effects) == ("Done.", {"a": 11, "b": 1})


async def test_calls_that_cannot_run_are_told_to_the_model(make, protect, tool, server, effects):
    server.script([Call("pay", {"what": 5}), Call("pay", "{"), Call("pya")], "Done.")
    result = await protect(make(tools=[tool("pay")])).run("Go.")
    assert (result.output, effects) == ("Done.", {})
    assert outcomes(result.messages) == ["failed", "failed", "not_run"]


@rule("H6")
async def test_a_call_that_the_token_limit_cut_does_not_run(
    sdk, harness, make, protect, tool, server, effects
):
    cut = [Call("pay", '{"what": "2'), Limit()]
    server.script(cut, "Done.", cut)
    tools = [tool("pay")]
    result = await protect(make(tools=tools, model=harness.model_for(server.url, "chat"))).run(
        "Go."
    )
    assert outcomes(result.messages) == ["failed"]
    with pytest.raises(sdk.ModelBehaviorError, match="incomplete"):
        await protect(make(tools=tools)).run("Go.")
    assert not effects


class Receipt(BaseModel):
    order: int


async def test_a_tools_value_ends_a_turn_also_on_a_replay(
    sdk, make, protect, tool, server, effects
):
    @sdk.function_tool
    def pay() -> Receipt:
        effects["pay"] += 1
        return Receipt(order=7)

    server.script([Call("pay"), Call("mail")])
    tools = [pay, tool("mail", needs_approval=True)]
    agent = protect(make(tools=tools, tool_use_behavior="stop_on_first_tool", output_type=Receipt))
    [question] = (await agent.run("Go.", run_id="r")).questions
    result = await resume(agent, answers={question.id: True})
    assert (result.output, effects) == (Receipt(order=7), {"pay": 1, "mail": 1})


async def test_a_tools_picture_outlives_a_stop(sdk, make, protect, tool, server, gate):
    url = f"data:image/png;base64,{base64.b64encode(PICTURE).decode()}"
    server.script(Call("look"), Call("b"), "Done.")
    look = tool("look", returns=sdk.ToolOutputImage(image_url=url))
    agent = protect(make(tools=[look, tool("b", gate)]))
    await stop_in(agent, gate)
    await resume(agent)
    assert [each.files for each in server.requests[1:]] == [[("image/png", PICTURE)]] * 2


async def test_a_failure_need_not_fit_the_tools_output_schema(make, protect, tool, server):
    server.script([Call("a"), Call("b")], "Done.")
    a = tool("a", returns=Receipt(order=7), output_type=Receipt)
    b = tool("b", returns=OSError("no paper"), output_type=Receipt)
    result = await protect(make(tools=[a, b])).run("Go.")
    assert (result.output, outcomes(result.messages)) == ("Done.", ["ok", "failed"])


@rule("H8")
@pytest.mark.parametrize("prompt", [None, "Well?"])
async def test_an_error_function_words_a_failure(make, protect, tool, server, gate, prompt):
    server.script(Call("a"), Call("b"), "Done.")
    a = tool("a", returns=OSError("secret"), failure_error_function=lambda context, error: "Sorry.")
    agent = protect(make(tools=[a, tool("b", gate)]))
    await stop_in(agent, gate)
    assert outcomes((await resume(agent, prompt)).messages) == ["failed", "unknown"]
    for number in (1, 2):
        assert "Sorry." in sent(server, number) and "secret" not in sent(server, number)


@rule("E2")
async def test_a_timeout_leaves_the_outcome_unknown(sdk, make, protect, tool, server):
    server.script(Call("a"), Call("b"), "Done.")
    a = tool("a", anyio.sleep_forever, timeout=0.001, timeout_error_function=lambda *_: "Slow.")
    b = tool("b", anyio.sleep_forever, timeout=0.001, timeout_behavior="raise_exception")
    agent = protect(make(tools=[a, b]))
    with pytest.raises(sdk.ToolTimeoutError):
        await agent.run("Go.", run_id="r")
    assert outcomes((await resume(agent)).messages) == ["unknown"] * 2
    assert "Slow." in sent(server)


@rule("A1")
async def test_its_approvals_are_questions(sdk, make, protect, server):
    paid = []

    async def is_large(context, arguments, call_id):
        return arguments["amount"] == 500

    @sdk.function_tool(needs_approval=is_large)
    async def pay(amount: int) -> str:
        paid.append(amount)
        return "Paid."

    server.script([Call("pay", {"amount": each}) for each in (5, 500, "500")], "Done.")
    agent = protect(make(tools=[pay]))
    large, disguised = (await agent.run("Go.", run_id="r")).questions
    assert paid == [5]
    await resume(agent, answers={large.id: sp.Edit({"amount": 50}), disguised.id: False})
    assert paid == [5, 50] and "were changed" in sent(server)


@pytest.mark.parametrize("kind", ["plain", "listed", "unlisted"])
@pytest.mark.parametrize("prompt", [None, "Well?"])
async def test_the_current_agent_outlives_a_crash_and_a_turn(
    sdk, make, protect, tool, server, gate, effects, kind, prompt, recwarn
):
    server.script(Call("transfer_to_billing"), Call("pay"), "Paid.", "Yes.")
    billing, store = make("billing", [tool("pay", gate)]), sp.MemoryStore()
    noted = sdk.handoff(billing, on_handoff=lambda context: effects.update(["noted"]))
    clerk = make(handoffs=[billing if kind == "plain" else noted])
    others = [billing] * (kind == "listed")
    async with protect(clerk, agents=others, store=store).start("Go.", run_id="r") as run:
        await gate.reached()
        left = await crashed(store, "r")
        run.cancel()
    agent = protect(clerk, agents=others, store=left)
    await resume(agent, prompt)
    await resume(agent, "Sure?")
    assert (models(server), effects["pay"]) == (["clerk", *["billing"] * 3], 1)
    is_warned_of = any("callback of transfer_to_billing" in str(each.message) for each in recwarn)
    assert is_warned_of == (kind == "unlisted")
    assert effects["noted"] == {"plain": 0, "listed": 1, "unlisted": 3}[kind]


async def test_hand_offs_may_go_round_and_be_denied(make, protect, server):
    there, back = Call("transfer_to_billing"), Call("transfer_to_clerk")
    server.script(there, back, there, '{"order": 7}')
    clerk = make()
    billing = make("billing", handoffs=[clerk], output_type=Receipt)
    clerk.handoffs.append(billing)
    agent = protect(clerk)
    assert (await agent.run("Go.", run_id="r")).output == Receipt(order=7)
    assert (await resume(agent)).output == Receipt(order=7)
    server.script(back, '{"order": 8}')
    agent = protect(clerk, needs_approval={"transfer_to_clerk"})
    [question] = (await resume(agent, "Again.")).questions
    await resume(agent, answers={question.id: False})
    assert models(server) == ["clerk", "billing", "clerk", "billing", "billing", "billing"]
    with pytest.raises(sp.Refused, match="'billing', which protect"):
        await resume(protect(make()), "Hello.")


@pytest.mark.parametrize("how", ["filter", "nest"])
async def test_a_hand_offs_filter_holds_in_a_turn_that_was_cut(
    sdk, make, protect, tool, server, gate, how
):
    from agents.extensions.handoff_filters import remove_all_tools

    server.script([Think(), Call("look")], Call("transfer_to_billing"), Call("pay"))
    server.script("Paid.", "Yes.")
    billing = make("billing", [tool("pay", gate)])
    options = {"input_filter": remove_all_tools} if how == "filter" else {}
    handoff = sdk.handoff(billing, nest_handoff_history=how == "nest", **options)
    config = sdk.RunConfig(
        handoff_history_mapper=lambda items: [{"role": "user", "content": f"{len(items)} items"}]
    )
    clerk = make(tools=[tool("look")], handoffs=[handoff])
    agent = protect(clerk, agents=[billing], run_config=config)
    await stop_in(agent, gate)
    await resume(agent, "Well?")
    await resume(agent, "Sure?")
    by_the_sdk, *later = (each.history for each in server.requests[2:])
    assert [each[: len(by_the_sdk)] for each in later] == [by_the_sdk] * 2
    assert "look done" not in sent(server)


async def test_a_prompt_that_trips_a_guardrail_never_reaches_a_model(
    sdk, make, protect, tool, server, gate
):
    @sdk.input_guardrail
    async def polite(context, agent, items):
        await anyio.wait_all_tasks_blocked()  # a model that did not wait would be called now
        return sdk.GuardrailFunctionOutput(None, "Rude" in items[-1]["content"])

    server.script(Call("transfer_to_billing"), Call("pay"), "One.", "Two.")
    billing = make("billing", [tool("pay", gate)])
    agent = protect(make(input_guardrails=[polite], handoffs=[billing]))
    with pytest.raises(sdk.InputGuardrailTripwireTriggered):
        await agent.run("Rude.", run_id="r")
    async with agent.resume("r", "Kind.") as run:
        await gate.reached()
        run.cancel()
    await resume(agent, "Go on.")
    for prompt in ("Rude again.", None):
        with pytest.raises(sdk.InputGuardrailTripwireTriggered):
            await resume(agent, prompt)
    assert (await resume(agent, "Thanks.")).output == "Two."
    assert not any("Rude" in sent(server, n) for n in range(4)) and "Kind." in sent(server)


async def test_a_hand_off_that_trips_its_targets_guardrail_is_undone(sdk, make, protect, server):
    @sdk.input_guardrail
    def polite(context, agent, items):
        return sdk.GuardrailFunctionOutput(None, "Rude" in str(items))

    server.script(Call("transfer_to_billing"), "Hello.")
    clerk = make(handoffs=[make("billing", input_guardrails=[polite])])
    agent = protect(clerk, run_config=sdk.RunConfig(run_handoff_input_guardrails=True))
    with pytest.raises(sdk.InputGuardrailTripwireTriggered):
        await agent.run("Rude.", run_id="r")
    assert ((await resume(agent, "Sorry.")).output, models(server)) == ("Hello.", ["clerk"] * 2)


async def test_a_tools_guardrail_sees_its_failure_too(sdk, make, protect, tool, server):
    @sdk.tool_output_guardrail
    def discreet(data):
        verdicts = sdk.ToolGuardrailFunctionOutput
        return verdicts.reject_content("Hidden.") if "secret" in data.output else verdicts.allow()

    server.script(Call("pay"), "Done.")
    pay = tool("pay", returns=OSError("secret"), tool_output_guardrails=[discreet])
    assert outcomes((await protect(make(tools=[pay])).run("Go.")).messages) == ["failed"]
    assert "Hidden." in sent(server) and "secret" not in sent(server)


async def test_an_answer_that_trips_a_guardrail_is_never_the_output(sdk, make, protect, server):
    @sdk.output_guardrail
    def polite(context, agent, output):
        return sdk.GuardrailFunctionOutput(None, "Rude" in output)

    server.script("Rude.", "Kind.")
    agent = protect(make(output_guardrails=[polite]))
    with pytest.raises(sdk.OutputGuardrailTripwireTriggered):
        await agent.run("Go.", run_id="r")
    with pytest.raises(sdk.OutputGuardrailTripwireTriggered):
        await resume(agent)
    assert (await resume(agent, "Again.")).output == "Kind."


@pytest.mark.parametrize("trips", [False, True])
@pytest.mark.parametrize("side", ["input", "output"])
async def test_a_tools_guardrail_decides_once(
    sdk, make, protect, tool, server, effects, side, trips
):
    def refuse(data):
        effects["asked"] += 1
        verdicts = sdk.ToolGuardrailFunctionOutput
        return verdicts.raise_exception() if trips else verdicts.reject_content("Not that.")

    server.script(Call("pay"), "Done.")
    guardrail = getattr(sdk, f"tool_{side}_guardrail")(refuse)
    agent = protect(make(tools=[tool("pay", **{f"tool_{side}_guardrails": [guardrail]})]))
    if trips:
        tripwire = getattr(sdk, f"Tool{side.title()}GuardrailTripwireTriggered")
        with pytest.raises(tripwire):
            await agent.run("Go.", run_id="r")
        with pytest.raises(tripwire):
            await resume(agent)
    result = await (resume(agent, "Well?") if trips else agent.run("Go."))
    assert (effects["asked"], effects["pay"]) == (1, side == "output")
    assert outcomes(result.messages) == ["ok" if side == "output" else "failed"]
    assert "pay done" not in sent(server) and ("Not that." in sent(server)) != trips


@rule("X3")
@pytest.mark.parametrize("needs_approval", [False, True])
async def test_the_sdks_own_sub_agent_is_one_call(
    sdk, harness, make, protect, tool, server, effects, needs_approval
):
    server.script(Call("helper", {"input": "Help."}), Call("pay"))
    server.script(*["Helped."] * (not needs_approval), "Done.")
    helper = make("helper", [tool("pay", needs_approval=needs_approval)])
    config = sdk.RunConfig(model=harness.model_for(server.url, name="other"))
    nested = helper.as_tool("helper", "Helps.", on_stream=lambda event: None)
    with pytest.warns(UserWarning, match="the calls within helper"):
        agent = protect(make(tools=[nested]), run_config=config)
    result = await agent.run("Go.")
    assert (result.output, effects["pay"]) == ("Done.", not needs_approval)
    assert outcomes(result.messages) == ["failed" if needs_approval else "ok"]


MCP_SERVER = """
import os
from mcp.server import MCPServer

server = MCPServer("shop")

@server.tool()
def pay(order: int) -> str:
    return f"Paid {order}."

@server.tool()
def die() -> str:
    os._exit(1)

server.run()
"""


async def test_an_mcp_servers_tools_are_guarded(make, protect, server, tmp_path):
    from agents.mcp import MCPServerStdio

    (script := tmp_path / "shop.py").write_text(MCP_SERVER)
    server.script(Call("pay", {"order": 7}), Call("die"), "Done.")
    command = {"command": sys.executable, "args": [str(script)]}
    approvals = {"pay": "always"}
    async with MCPServerStdio(
        command,
        cache_tools_list=True,
        client_session_timeout_seconds=120,
        require_approval=approvals,
    ) as shop:
        clerk = make(mcp_servers=[shop])
        with pytest.raises(ValueError, match="'pya', which is no tool"):
            await protect(clerk, needs_approval={"pya"}).run("Go.")
        agent = protect(clerk, idempotent={"pay"})
        [question] = (await agent.run("Go.", run_id="r")).questions
        result = await resume(agent, answers={question.id: True})
    assert outcomes(result.messages) == ["ok", "unknown"] and "Paid 7." in sent(server)


@rule("X3")
def test_what_cannot_be_guarded_is_refused_or_named(sdk, make, protect):
    with pytest.warns(UserWarning, match="the hosted tool web_search") as caught:
        protect(make(handoffs=[make("finder", [sdk.WebSearchTool()])]))
    assert caught[0].filename == __file__
    with pytest.raises(sp.Refused, match="cannot guard a ShellTool"):
        protect(make(tools=[sdk.ShellTool(executor=print)]))
    with pytest.raises(sp.Refused, match="approvals of a HostedMCPTool"):
        protect(make(tools=[sdk.HostedMCPTool({"type": "mcp", "server_label": "shop"})]))
    with pytest.raises(sp.Refused, match="take 'conversation' out"):
        protect(make(model_settings=sdk.ModelSettings(extra_body={"conversation": "c1"})))
    for option in ("conversation_id", "previous_response_id", "session", "max_turns"):
        with pytest.raises(TypeError, match=f"no option '{option}'"):
            protect(make(), **{option: 1})
    with pytest.raises(ValueError, match="two agents are called 'clerk'"):
        protect(make(handoffs=[make()]))
    with pytest.raises(TypeError, match="agents of the OpenAI Agents SDK"):
        protect("clerk")


async def test_the_example_refunds_once(harness, capsys):
    from examples import with_openai_agents

    await with_openai_agents.main()
    assert capsys.readouterr().out == 'Run refund({"order":7})?\nrefunding\nOrder 7 is refunded.\n'


async def test_a_replay_is_offered_what_has_since_turned_itself_off(
    sdk, make, protect, tool, server, effects
):
    login = tool("login", is_enabled=lambda *_: not effects["login"])
    billing = make("billing", [tool("pay", needs_approval=True), login])
    handoff = sdk.handoff(
        billing,
        on_handoff=lambda _: effects.update(["handoff"]),
        is_enabled=lambda *_: not effects["handoff"],
    )
    agent = protect(make(tools=[login], handoffs=[handoff]), agents=[billing])
    server.script(Call("login"), Call(handoff.tool_name), Call("pay"), Call("login"), "Done.")
    [question] = (await agent.run("Go.", run_id="r")).questions
    result = await resume(agent, answers={question.id: True})
    assert (result.output, effects) == ("Done.", {"login": 1, "handoff": 1, "pay": 1})
    assert [each["name"] for each in server.requests[-1].body["tools"]] == ["pay"]
