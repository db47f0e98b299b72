"""The spans of runs, as the real SDK exports them."""

import json

import pytest
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from opentelemetry.sdk.trace.sampling import Decision, StaticSampler

import safepoint as sp
from safepoint.adapters.otel import instrument
from safepoint.testing import ScriptedModel, call
from tests.support.runs import Effects, Gate, outcomes, resume

pytestmark = pytest.mark.anyio


class Traces:
    def __init__(self):
        self.exporter, self.provider = InMemorySpanExporter(), TracerProvider()
        self.provider.add_span_processor(SimpleSpanProcessor(self.exporter))
        self.tracer = self.provider.get_tracer("test")

    def named(self, name):
        return [span for span in self.exporter.get_finished_spans() if span.name == name]

    def tree(self, parent=None, depth=0):
        """A line for each span, in the order of their starts."""
        lines = []
        for span in sorted(self.exporter.get_finished_spans(), key=lambda span: span.start_time):
            if (span.parent and span.parent.span_id) == parent:
                facts = filter(None, map(span.attributes.get, ("safepoint.outcome", "error.type")))
                lines.append(" ".join(["-" * depth + span.name, *facts]))
                lines += self.tree(span.context.span_id, depth + 1)
        return lines


@pytest.fixture
def traces(caplog, monkeypatch):
    monkeypatch.delenv("OTEL_SDK_DISABLED", raising=False)  # the tests of the examples set it
    made = Traces()
    made.stop = instrument(tracer_provider=made.provider)
    yield made
    made.stop()
    assert not [each for each in caplog.get_records("call") if "opentelemetry" in each.name]


async def test_spans_nest_as_the_work_does(traces):
    def look():
        with traces.tracer.start_as_current_span("query"):
            raise KeyError("secret")

    clerk = sp.Agent(ScriptedModel([call("look"), "None."], name="small"), tools=[look])
    usage = sp.Usage(9, 2, cache_read_tokens=4)
    model = ScriptedModel([call("clerk", task="Look."), ["Done.", usage, sp.Finish("stop")]])
    agent = sp.Agent(model, name="support", tools=[clerk.as_tool("clerk", "Looks.")])
    with traces.tracer.start_as_current_span("request"):
        await agent.run("Go.", run_id="r")
    assert traces.tree() == [
        "request",
        "-invoke_agent support completed",
        "--chat scripted ok",
        "--execute_tool clerk ok",
        "---invoke_agent clerk completed",
        "----chat small ok",
        "----execute_tool look failed KeyError",
        "-----query",
        "----chat small ok",
        "--chat scripted ok",
    ]
    assert dict(traces.named("chat scripted")[1].attributes) == {
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "_OTHER",
        "gen_ai.request.model": "scripted",
        "gen_ai.conversation.id": "r",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 9,
        "gen_ai.usage.output_tokens": 2,
        "gen_ai.usage.cache_read.input_tokens": 4,
        "safepoint.outcome": "ok",
    }


async def test_a_resume_links_to_the_activation_that_was_cut(traces):
    gate = Gate()
    agent = sp.Agent(ScriptedModel([call("pay"), "Unsure."]), tools=[Effects().tool("pay", gate)])
    async with agent.start("Go.", run_id="r") as run:
        await gate.reached()
        run.cancel()
    await resume(agent)
    assert traces.tree() == [
        "invoke_agent cancelled",
        "-chat scripted ok",
        "-execute_tool pay open",
        "invoke_agent completed",
        "-execute_tool pay unknown unknown",
        "-chat scripted ok",
    ]
    first, second = traces.named("invoke_agent")
    links = [(link.context.trace_id, link.context.span_id) for link in second.links]
    assert (list(first.links), links) == ([], [(first.context.trace_id, first.context.span_id)])


async def test_each_attempt_has_a_span_and_a_failed_run_names_its_error(traces):
    agent = sp.Agent(ScriptedModel([ConnectionError()]), retry=sp.Retry(attempts=2, backoff=0))
    with pytest.raises(ConnectionError):
        await agent.run("Go.")
    attempt = "-chat scripted failed ConnectionError"
    assert traces.tree() == ["invoke_agent failed ConnectionError", attempt, attempt]


async def test_a_sub_agent_that_is_closed_by_another_agent_is_traced(traces, caplog):
    pay, store = Effects().tool("pay", needs_approval=True), sp.MemoryStore()
    clerk = sp.Agent(ScriptedModel([call("pay")]), tools=[pay]).as_tool("clerk", "Pays.")
    model = ScriptedModel([call("clerk", task="Pay."), "Left."])
    await sp.Agent(model, tools=[clerk], store=store).run("Go.", run_id="r")
    assert traces.named("invoke_agent")[0].attributes["safepoint.reason"] == "question"
    await resume(sp.Agent(model, store=store), "Leave it.")
    assert "-invoke_agent clerk cancelled" in traces.tree()
    assert "tracing has failed" not in caplog.text


@pytest.mark.parametrize("content", [False, True])
async def test_content_is_recorded_only_if_asked_for(traces, content):
    async def echo(word: str):
        return "secret result \ud800"

    traces.stop = instrument(tracer_provider=traces.provider, content=content)
    model = ScriptedModel([call("echo", word="secret argument"), ["secret", OSError("a key")]])
    agent = sp.Agent(model, tools=[echo], instructions="secret instructions")
    with pytest.raises(OSError):
        await agent.run(["secret prompt", sp.Media(b"GIF89a", "image/gif")])
    spans = traces.exporter.get_finished_spans()
    exported = "".join(
        json.dumps(json.loads(s.to_json()), ensure_ascii=False) for s in spans
    ).encode()
    for what in (b"instructions", b"prompt", b"argument", b"result"):
        assert (b"secret " + what in exported) == content
    assert (b"secret" in exported, b"a key" in exported) == (content, False)


@pytest.mark.parametrize("kind", ["invoke_agent", "chat", "execute_tool"])
async def test_a_faulty_sampler_costs_no_work(traces, caplog, kind):
    class Faulty(StaticSampler):
        def should_sample(self, context, trace_id, name, *args, **options):
            assert not name.startswith(kind)
            return super().should_sample(context, trace_id, name, *args, **options)

    provider = TracerProvider(sampler=Faulty(Decision.RECORD_AND_SAMPLE))
    traces.stop = instrument(tracer_provider=provider)
    agent = sp.Agent(ScriptedModel([call("pay"), "Done."]), tools=[Effects().tool("pay")])
    assert outcomes((await agent.run("Go.")).messages) == ["ok"]
    assert "tracing has failed" in caplog.text


async def test_tracing_can_be_stopped(traces):
    traces.stop()
    await sp.Agent(ScriptedModel(["Done."])).run("Go.")
    assert traces.tree() == []


async def test_a_protected_loop_makes_its_own_spans_beneath_the_runs(traces):
    async def traced(name, value):
        with traces.tracer.start_as_current_span(name):
            return value

    async def loop(session):
        calls = [sp.ToolCall("1", "pay", "{}"), sp.ToolCall("2", "helper", '{"task": "Help."}')]
        for each in (await session.model(lambda: traced("their chat", calls))).tool_calls:
            await session.tool(each, lambda *_: traced("their tool", "Paid."))

    helper = sp.Agent(ScriptedModel(["Helped."])).as_tool("helper", "Helps.")
    await sp.protect(loop, name="shop", tools=[helper]).run("Go.")
    assert traces.tree() == [
        "invoke_agent shop completed",
        "-their chat",
        "-their tool",
        "-execute_tool helper ok",
        "--invoke_agent helper completed",
        "---chat scripted ok",
    ]
