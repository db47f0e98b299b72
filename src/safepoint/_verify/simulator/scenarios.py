"""The scripted runs. A new feature of the runtime joins one of them, or adds its own."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import anyio

import safepoint as sp
from safepoint._verify.simulator import policies, retries, steps, turns, views
from safepoint._verify.simulator.records import Journal
from safepoint._verify.simulator.scripted import (
    AGAIN,
    COUNT_CHANGED,
    TIMEOUT,
    TOOLS,
    Reply,
    ScriptedModel,
    is_whole_reply,
    use,
)
from safepoint._verify.simulator.world import RUN_ID, World
from safepoint.stores import Store

PROMPT = "Go"
GRACE = 0.05


@dataclass(frozen=True)
class Scenario:
    name: str
    script: tuple[Reply, ...]
    children: tuple[sp.Tool, ...] = ()
    options: dict[str, Any] = field(default_factory=dict)
    hooks: Callable[[World], list[Any]] = lambda world: []
    prompt: str = PROMPT
    iterations: int | None = None
    host: Callable[[World, sp.Run], Awaitable[None]] | None = None
    """What the host does inside each activation's block."""
    check: Callable[[World], None] | None = None
    """What else must hold at the very end."""
    model: type[ScriptedModel] = ScriptedModel
    answer: Callable[[World, sp.Question], sp.Deny | sp.Edit | None] = lambda world, question: None
    """A person's answer, where it is not left to the seed."""
    at_rest: Callable[[World, sp.Result], Awaitable[None]] | None = None
    """What happens between two activations."""
    has_timeouts: bool = False

    def agent(self, world: World, store: Store) -> sp.Agent:
        options = {"store": store, "stop_hooks": self.hooks(world), **self.options}
        return _agent(self.script, self.children, options, self.model)


def _agent(
    script: tuple[Reply, ...],
    children: tuple[sp.Tool, ...],
    options: Any,
    model: type[ScriptedModel],
) -> sp.Agent:
    names = {name for reply in script for name, _ in reply}
    tools = [tool for tool in (*TOOLS.values(), *steps.RESUMABLE) if tool.name in names]
    return sp.Agent(model(*script), tools=[*tools, *children], grace=GRACE, **options)


def child(
    name: str,
    *script: Reply,
    children: tuple[sp.Tool, ...] = (),
    background: bool = False,
    model: type[ScriptedModel] = ScriptedModel,
    **options: Any,
) -> sp.Tool:
    return _agent(script, children, options, model).as_tool(name, "Helps.", background=background)


def calls(names: str) -> Reply:
    return [use(name) for name in names.split()]


def wait(until: str) -> Reply:
    return [use("wait_for_children", until=until)]


async def _chat(world: World, run: sp.Run) -> None:
    """Every activation sends the same ids again, as a host that lost its answers would."""
    await run.follow_up("Then this.", id="then")
    await run.steer("Be brief.", id="brief")
    await run.steer("Be kind.", id="kind")
    await run.follow_up("And that.", id="and")


async def _keep_notes(world: World, run: sp.Run) -> None:
    run.data.setdefault("visits", []).append(len(world.processes))
    await run.checkpoint()


def _check_plan(world: World) -> None:
    was_approved = any(kind == "plan" for kind, _ in world.approved.values())
    for attempt in world.attempts:
        allowed = attempt.tool == "read" or (was_approved and attempt.what >= f"{PROMPT}/3")
        world.demand(allowed, "plan mode holds tools back", attempt.what)


def _check_count(world: World) -> None:
    """Each increment with a saved result is in the count, or else the host was told of its loss."""
    result = world.result()
    kept = [
        a for a in world.attempts if a.tool == "count" and a.text in result.data.get("effects", ())
    ]
    told = sum(COUNT_CHANGED in warning for warning in world.loop.warnings) or sum(
        process.dead or COUNT_CHANGED in str(process.failure)
        for process in {attempt.process for attempt in kept}
    )
    lost = len(kept) - result.data.get("count", 0)
    world.demand(0 <= lost <= told, "no change to data is lost silently", result.data)


def _call_cap(world: World) -> int:
    return 4 * (1 + world.hook_stops)


async def _slow_hook(progress: sp.Progress) -> None:
    await anyio.sleep(0.001)


def _budgets(world: World) -> list[Any]:
    """The host raises the caps after each stop."""
    return [_slow_hook, sp.MaxCalls(_call_cap(world)), sp.Budget(tokens=10 * _call_cap(world))]


def _check_budget(world: World) -> None:
    made = len(Journal(world.entries()).replies)
    world.demand(made <= _call_cap(world), "a cap on calls holds", made)


def _operation(number: int) -> str:
    return f"00000000-0000-4000-8000-{number:012}"


async def _supervise(world: World, run: sp.Run) -> None:
    await run.grant()
    reply = await world.outsider.loop_command(
        RUN_ID, "update", objective="Polish", operation_id=_operation(2), expected_revision=1
    )
    world.note(f"the supervisor is told {reply}")
    if "error" not in reply:
        world.facts["updated"] = True


def _check_loop(world: World) -> None:
    result = world.result()
    loop = result.loop
    if loop is None:
        world.demand(world.closes_calls or "stopped" in world.facts, "a loop starts", "none has")
        return
    said = [message.text for message in result.messages if message.role == "user"]
    objectives = sum(text in ("Improve", "Polish") for text in said)
    counts = {objectives, loop["iterations_started"], loop["iterations_completed"]}
    if "stopped" in world.facts:
        world.demand(objectives == loop["iterations_started"], "each iteration runs once", loop)
    else:
        world.demand(counts == {loop["max_iterations"]}, "each iteration runs once", (said, loop))
    world.demand(loop["status"] != "running", "a loop ends", loop)
    cuts = world.struck["steer-interrupt"] + world.struck["steer-heard-late"]
    rounds = cuts + ("stopped" in world.facts) + sum(map(is_whole_reply, result.messages))
    world.demand(loop["rounds_started"] <= rounds, "a round is charged once", (rounds, loop))
    revisions = (2,) if world.facts.get("updated") else (1, 2)
    world.demand(loop["control_revision"] in revisions, "a command applies once", loop)


_CEILINGS = sp.LoopControl(max_iterations=5, max_total_rounds=60)
_START_LOOP = use(
    "loop_control",
    action="start",
    operation_id=_operation(1),
    expected_generation=None,
    expected_revision=0,
    objective="Improve",
    max_iterations=2,
    max_total_rounds=40,
)
_THIRD_LEVEL = child("third", calls("write idempotent"))
_SECOND_LEVEL = child("second", calls("third"), children=(_THIRD_LEVEL,))
_DELEGATES_TWICE = (calls("helper"), [use("helper", task=f"{PROMPT}/0.0{AGAIN}")])
_RESPELLED = (
    [use("charge", what="card"), use("refund", what="order", note="Please.")],
    [use("charge", amount="5", what="card"), use("refund", what="order", note="Once more.")],
    [use("charge", what="card", amount=5.0, card={"number": "1"})],
)
_RETRIED = (calls("helper write"),)
_ORDER, _OVERDUE = use("order", what="order"), use("overdue", what="overdue")
_UNSURE, _DOUBTFUL = use("unsure", what="repeated"), use("doubtful", what="twice")
_VETTED = [use("noted", what=what) for what in ("denied", "edited", "asked", "asked-and-edited")]
_LONG = ([_DOUBTFUL], calls("bulky"), calls("bulky bulky"), [_DOUBTFUL])

_ALL = (
    Scenario("single", (calls("write"),)),
    Scenario(
        "tools",
        (
            calls("write idempotent read shielded streamed threaded broken unwieldy absent"),
            calls("slow doubtful"),
        ),
        host=_keep_notes,
    ),
    Scenario("slow-sibling", (calls("write slow"),)),
    Scenario("chat", (calls("write"),), options={"steering": "one"}, host=_chat),
    Scenario(
        "doubt",
        ([use("write"), use("doubtful", what="twice")], [use("doubtful", what="twice")]),
        options={"on_unknown": "ask"},
    ),
    Scenario("respelled", _RESPELLED),
    Scenario("counter", (calls("count count read"), calls("count")), check=_check_count),
    Scenario(
        "delegated-again",
        _DELEGATES_TWICE,
        (child("helper", calls("third read"), calls("write"), children=(_THIRD_LEVEL,)),),
    ),
    Scenario(
        "capped-delegate",
        _DELEGATES_TWICE,
        (child("helper", calls("write idempotent read"), max_rounds=1),),
    ),
    Scenario(
        "background-twins",
        ([use("twin"), use("twin", task=f"{PROMPT}/0.0{AGAIN}")], wait("all")),
        (child("twin", calls("write"), background=True),),
    ),
    Scenario(
        "nested",
        (calls("first write"),),
        (child("first", calls("second slow"), children=(_SECOND_LEVEL,)),),
    ),
    Scenario(
        "background",
        (calls("quick lengthy"), wait("any"), wait("all")),
        (
            child("quick", calls("write"), background=True),
            child("lengthy", calls("slow"), calls("idempotent"), background=True),
        ),
        {"wait_lease": 0.1},
    ),
    Scenario(
        "mixed-tree",
        (calls("manager"),),
        (
            child(
                "manager",
                calls("worker"),
                [*wait("first_error"), use("write")],
                children=(
                    child(
                        "worker", calls("third shielded"), children=(_THIRD_LEVEL,), background=True
                    ),
                ),
            ),
        ),
    ),
    Scenario(
        "questions",
        (calls("guarded expiring write curious"),),
        (child("curious", calls("asking")),),
    ),
    Scenario(
        "background-questions",
        (calls("careful"), [*wait("all"), use("write")]),
        (child("careful", calls("guarded idempotent"), background=True),),
    ),
    Scenario(
        "plan",
        (
            calls("read write scout"),
            [use("set_plan_phase", phase="designing")],
            [use("submit_plan", plan="Write.")],
            calls("write"),
        ),
        (child("scout", calls("write read")),),
        {"plan": sp.PlanMode(start=True)},
        check=_check_plan,
    ),
    Scenario(
        "budgets",
        (calls("free capped"), calls("write")),
        (
            child("free", calls("write")),
            child("capped", calls("write"), calls("write"), stop_hooks=[sp.MaxCalls(2)]),
        ),
        {"max_rounds": 2},
        hooks=_budgets,
        check=_check_budget,
    ),
    Scenario(
        "supervised-loop",
        (calls("write"), (), calls("idempotent")),
        options={"loop": _CEILINGS},
        prompt="Improve",
        iterations=3,
        host=_supervise,
        check=_check_loop,
    ),
    Scenario(
        "model-loop",
        ([_START_LOOP, use("write")], (), calls("write")),
        options={"loop": _CEILINGS},
        check=_check_loop,
    ),
    Scenario(
        "turns",
        (calls("shielded write idempotent guarded alone read write write"),),
        options={"max_parallel": turns.MAX_PARALLEL},
        check=turns.check_turns,
    ),
    Scenario(
        "timeouts",
        ([_OVERDUE, *calls("overdue_read timely tardy")], [_OVERDUE]),
        (child("tardy", calls("write"), calls("slow")).with_options(timeout=4 * TIMEOUT),),
        {"max_parallel": turns.MAX_PARALLEL},
        check=turns.check_timeouts,
        has_timeouts=True,
    ),
    Scenario(
        "policies",
        ([*_VETTED, _UNSURE, use("helper")], [_UNSURE]),
        (child("helper", [use("noted", what="beneath")], before_call=policies.childs_policy),),
        {"before_call": policies.roots_policy},
        check=policies.check,
        answer=policies.answer,
    ),
    Scenario(
        "retries",
        _RETRIED,
        (child("helper", model=retries.FlakyModel),),
        {"retry": retries.retry_for(_RETRIED)},
        check=retries.check,
        model=retries.FlakyModel,
    ),
    Scenario("steps", ([_ORDER, use("write")], [_ORDER]), check=steps.check),
    Scenario(
        "waits",
        ([use("shipment", what="shipment"), use("helper")],),
        (child("helper", [use("reminder", what="reminder")]),),
        check=steps.check,
        at_rest=steps.wait_until_due,
    ),
    Scenario(
        "summarized",
        _LONG,
        options={"compact": views.SUMMARIZE},
        check=views.check,
        model=views.WindowedModel,
    ),
    Scenario(
        "forgetful",
        _LONG,
        options={"compact": views.forget_all},
        check=views.check,
        model=views.StubbornModel,
    ),
)
SCENARIOS = {scenario.name: scenario for scenario in _ALL}
