"""The engine with background children and waits for them."""

from dataclasses import replace
from typing import Any

from safepoint._engine import (
    acts,
    children,
    commands,
    opening,
    recording,
    stopping,
    waits,
)
from safepoint._engine.activation import (
    Activation,
    Agent,
)
from safepoint._engine.acts import Act
from safepoint._engine.state import ChildEnd
from safepoint._journal import records
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import (
    ANSWER,
    Scenario,
    reply,
    role,
    use,
)
from safepoint._verify.variants import Variants

_WORKER = role(reply("pay"))
_WAITS = [reply(use("wait", until=until)) for until in ("any", "first_error")]
_BAD_WAITS = reply(
    use("wait", children=["nobody"]), use("wait", children=1), use("wait", until="never")
)

SCENARIOS = [
    Scenario(
        role(reply("worker"), [reply("wait"), ANSWER], background={"worker": role()}), [e.Crashes()]
    ),
    Scenario(
        role(reply("worker"), [reply("wait"), ANSWER], background={"worker": _WORKER}),
        [
            e.IMMEDIATE,
            e.AFTER_TOOLS,
            e.WITH_DEADLINE,
            e.PAUSE,
            e.CANCEL_CHILD,
            e.FOLLOW_UP,
            e.CUT,
            e.Crashes(),
            e.ModelFails(),
        ],
        deepens=False,  # each disturbance multiplies its states by about 70
    ),
    Scenario(
        role(reply("worker", "worker"), [*_WAITS, _BAD_WAITS], background={"worker": role()}),
        [e.ModelFails()],
    ),
    Scenario(
        role(
            reply("careful"),
            [reply("wait"), ANSWER],
            background={"careful": role(reply("approved"))},
        ),
        [e.CANCEL_CHILD, e.Prompts()],
        refuses=False,
    ),
    Scenario(
        role(
            reply("manager"),
            children={"manager": role(reply("worker"), background={"worker": _WORKER})},
        ),
        [e.CANCEL_CHILD],
    ),
    Scenario(role(reply("worker"), reply("wait"), background={"worker": role()}), [e.WriteFails()]),
    # Steering starts a child again that the root's answer has stopped.
    Scenario(
        role(reply("worker"), background={"worker": _WORKER}),
        [e.Sends("steer"), e.Stops(e.AFTER_MODEL.request, e.ANY_CHILD)],
        2,
        deepens=False,
    ),
]

variants = Variants()


@variants.add(stopping.fail_model, breaks=claims.ends.error_reaches_as_far_as_it_should)
def background_failure_fails_the_run(real: Any, run: Activation, agent: Agent, error: Any) -> Any:
    stopping.fail(run, error)


@variants.add(acts.stop, breaks=claims.tree.children_are_hurried_only_with_cause)
def pause_hurries_the_children(real: Any, run: Activation, agent: Agent) -> Any:
    act = real(run, agent)
    return Act.HURRY_CHILDREN if act is Act.STOP_CHILDREN else act


@variants.add(children.recall, breaks=claims.tree.completion_does_not_wait_for_children)
def completion_waits_for_their_safe_points(
    real: Any, run: Activation, parent: Agent, timeout: Any
) -> Any:
    real(run, parent, None)


@variants.add(acts.stop, breaks=claims.ends.lets_go_with_nothing_under_way)
def stop_leaves_the_children_running(real: Any, run: Activation, agent: Agent) -> Any:
    return Act.STOP


@variants.add(children.enrol_descendants, breaks=claims.ends.resumes_complete_the_run)
def dormant_children_are_not_started(real: Any, run: Activation, root: Agent) -> Any:
    real(run, root)
    root.dormant.clear()


@variants.add(children.activate, breaks=claims.ends.stops_at_its_safe_point)
def restarted_child_forgets_its_safe_point(real: Any, run: Activation, agent: Agent) -> Any:
    agent.has_run = False
    real(run, agent)


@variants.add(waits.set_lease, breaks=claims.tree.lease_is_fixed)
def lease_starts_again_on_resume(real: Any, run: Activation, agent: Agent, slot: Any) -> Any:
    run.commands.append(
        commands.SetTimer(commands.Timer(agent.number, slot), agent.rules.wait_lease)
    )


@variants.add(waits.on_child_left, breaks=claims.tree.activation_needs_no_lease)
def wait_outlasts_its_stopped_children(real: Any, run: Activation, parent: Agent, left: Any) -> Any:
    if left.end is not None:
        real(run, parent, left)


@variants.add(waits.on_child_left, breaks=claims.tree.wait_wakes_with_cause)
def stopped_child_counts_as_ended(real: Any, run: Activation, parent: Agent, left: Any) -> Any:
    real(run, parent, replace(left, end=left.end or ChildEnd("stopped", "")))


@variants.add(opening.record_input, breaks=claims.outside.prompt_closes_every_open_call)
def prompt_leaves_background_calls_open(real: Any, run: Activation, asked: Any, served: Any) -> Any:
    if asked.prompt is None:
        return real(run, asked, served)
    recording.close_calls(run, run.state.root)
    return recording.add(run, records.user(0, asked.prompt, "prompt"))


SUBJECT = composition(
    "background",
    "background children, waits and leases",
    SCENARIOS,
    variants,
    [
        claims.tree.deadline_with_a_live_background_child,
        claims.tree.plain_cancel_with_a_live_background_child,
    ],
)
