"""The agents whose journals are recorded: the simulator's scenarios, with no two timers alike.

The recording depends on every word and duration here, so this copy never follows the simulator.
"""

import json
import zlib
from contextvars import ContextVar
from dataclasses import dataclass, field

import anyio

import safepoint as sp

RUN_ID = "golden"


@dataclass
class Outside:
    """What the model and the tools share with the test."""

    runs: sp.Runs
    activations: int = 0
    hook_stops: int = 0
    model_fails: bool = False  # at its next chunk
    effects: list = field(default_factory=list)
    moments: set = field(default_factory=set)  # at which one of their timers fired


OUTSIDE = ContextVar("outside")


async def take_time(seconds, label):
    """Each label adds an amount of its own, so that parallel work never ends together."""
    await anyio.sleep(seconds + zlib.crc32(label.encode()) % 9973 / 100_000)
    OUTSIDE.get().moments.add(anyio.current_time())


class ScriptedModel:
    name = "scripted"

    def __init__(self, script):
        self.script = script

    async def stream(self, request):
        outside, messages = OUTSIDE.get(), list(request.messages)
        place = sum(message.role == "assistant" and not message.partial for message in messages)
        label = f"{messages[0].text}/{place}"
        for text in (label, " speaks."):
            await take_time(0.2, label + text)
            if outside.model_fails:
                outside.model_fails = False
                raise sp.ModelError("the provider fails")
            yield sp.TextDelta(text)
        reply = self.script[place] if place < len(self.script) else ()
        for index, (name, arguments) in enumerate(reply):
            arguments = arguments or {"what" if name in TOOLS else "task": f"{label}.{index}"}
            yield sp.ToolCall("", name, json.dumps(arguments))
        yield sp.Usage(7, 3)


def begin(tool, what, ctx):
    OUTSIDE.get().effects.append(f"{tool}({what}) under {ctx.idempotency_key}")
    ctx.data.setdefault("effects", []).append(what)
    return f"did {what}"


async def act(tool, what, ctx, seconds):
    text = begin(tool, what, ctx)
    await take_time(seconds, what)
    return text


def plain(name, seconds, **options):
    async def body(what: str, ctx: sp.ToolContext):
        return await act(name, what, ctx, seconds)

    return sp.tool(body, name=name, **options)


async def broken(what: str, ctx: sp.ToolContext):
    raise RuntimeError(await act("broken", what, ctx, 0.2))


async def doubtful(what: str, ctx: sp.ToolContext):
    raise sp.OutcomeUnknown(await act("doubtful", what, ctx, 0.2))


async def streamed(what: str, ctx: sp.ToolContext):
    yield "Working. "
    yield await act("streamed", what, ctx, 0.4)


def threaded(what: str, ctx: sp.ToolContext):
    return begin("threaded", what, ctx)


async def asking(what: str, ctx: sp.ToolContext):
    answers = [await ctx.ask(f"{word} {what}?") for word in ("Which", "Why")]
    return f"{await act('asking', what, ctx, 0.2)}: {answers}"


TOOLS = {
    tool.name: tool
    for tool in (
        plain("write", 0.3),
        plain("slow", 50),
        plain("idempotent", 0.5, idempotent=True),
        plain("read", 0.1, read_only=True),
        plain("shielded", 0.8, shield=True),
        plain("guarded", 0.2, needs_approval=True),
        plain("expiring", 0.2, needs_approval=True, approval_timeout=2),
        *map(sp.tool, (broken, doubtful, streamed, threaded, asking)),
    )
}


def agent(*script, children=(), **options):
    names = {name for reply in script for name, _ in reply}
    tools = [tool for tool in TOOLS.values() if tool.name in names]
    return sp.Agent(ScriptedModel(script), tools=[*tools, *children], grace=5, **options)


def child(name, *script, background=False, **options):
    return agent(*script, **options).as_tool(name, "Helps.", background=background)


def use(name, **arguments):
    return [(name, arguments)]


def calls(names):
    return [(name, {}) for name in names.split()]


def wait(until):
    return use("wait_for_children", until=until)


class Scenario:
    def __init__(self, *script, host=None, hooks=tuple, iterations=None, **options):
        self.script, self.options, self.hooks = script, options, hooks
        self.host = host  # what the host does in each activation's block
        self.iterations = iterations

    def agent(self, store):
        return agent(*self.script, store=store, stop_hooks=self.hooks(), **self.options)


async def chat(run):
    await run.follow_up("Then this.", id="then")
    await run.steer("Be brief.", id="brief")
    await run.steer("Be kind.", id="kind")
    await run.follow_up("And that.", id="and")


async def keep_notes(run):
    run.data.setdefault("visits", []).append(OUTSIDE.get().activations)
    await run.checkpoint()


async def supervise(run):
    await run.grant()
    await OUTSIDE.get().runs.loop_command(
        RUN_ID, "update", objective="Polish", operation_id=operation(2), expected_revision=1
    )


def operation(number):
    return f"00000000-0000-4000-8000-{number:012}"


async def quick_hook(progress):
    await anyio.lowlevel.checkpoint()


async def slow_hook(progress):
    await take_time(0.1, "hook")


def budgets():
    """The host raises the caps after each stop."""
    cap = 4 * (1 + OUTSIDE.get().hook_stops)
    return [quick_hook, sp.MaxCalls(cap), sp.Budget(tokens=10 * cap)]


CEILINGS = sp.LoopControl(max_iterations=5, max_total_rounds=60)
START_LOOP = use(
    "loop_control",
    action="start",
    operation_id=operation(1),
    expected_generation=None,
    expected_revision=0,
    objective="Improve",
    max_iterations=2,
    max_total_rounds=40,
)
THIRD = child("third", calls("write idempotent"))
SECOND = child("second", calls("third"), children=[THIRD])
WORKER = child("worker", calls("third shielded"), children=[THIRD], background=True)
TWICE = use("doubtful", what="twice")

SCENARIOS = {
    "single": Scenario(calls("write"), instructions="Be useful."),
    "tools": Scenario(
        calls("write idempotent read shielded streamed threaded broken absent"),
        calls("slow doubtful"),
        host=keep_notes,
    ),
    "slow-sibling": Scenario(calls("write slow")),
    "chat": Scenario(calls("write"), steering="one", host=chat),
    "doubt": Scenario(calls("write") + TWICE, TWICE, on_unknown="ask"),
    "nested": Scenario(
        calls("first write"), children=[child("first", calls("second slow"), children=[SECOND])]
    ),
    "background": Scenario(
        calls("quick lengthy"),
        wait("any"),
        wait("all"),
        children=[
            child("quick", calls("write"), background=True, instructions="Be quick."),
            child("lengthy", calls("slow"), calls("idempotent"), background=True),
        ],
        wait_lease=10,
    ),
    "mixed-tree": Scenario(
        calls("manager"),
        children=[
            child(
                "manager", calls("worker"), wait("first_error") + calls("write"), children=[WORKER]
            )
        ],
    ),
    "questions": Scenario(
        calls("guarded expiring write curious"), children=[child("curious", calls("asking"))]
    ),
    "background-questions": Scenario(
        calls("careful"),
        wait("all") + calls("write"),
        children=[child("careful", calls("guarded idempotent"), background=True)],
    ),
    "plan": Scenario(
        calls("read write scout"),
        use("set_plan_phase", phase="designing"),
        use("submit_plan", plan="Write."),
        calls("write"),
        children=[child("scout", calls("write read"))],
        plan=sp.PlanMode(start=True),
    ),
    "budgets": Scenario(
        calls("free capped"),
        calls("write"),
        children=[
            child("free", calls("write")),
            child("capped", calls("write"), calls("write"), stop_hooks=[sp.MaxCalls(2)]),
        ],
        max_rounds=2,
        hooks=budgets,
    ),
    "slow-hook": Scenario(calls("write"), hooks=lambda: [slow_hook]),
    "supervised-loop": Scenario(
        calls("write"), (), calls("idempotent"), loop=CEILINGS, iterations=3, host=supervise
    ),
    "model-loop": Scenario(START_LOOP + calls("write"), (), calls("write"), loop=CEILINGS),
}
