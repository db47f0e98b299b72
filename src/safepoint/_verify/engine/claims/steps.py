"""Claims about the steps, waits and signals of resumable calls, and about going back."""

from safepoint._engine import commands
from safepoint._engine.commands import Verdict
from safepoint._journal.records import Record
from safepoint._messages import Message
from safepoint._verify.engine import bodies, signals
from safepoint._verify.engine.claims.declaring import claim, given, goal
from safepoint._verify.engine.claims.ends import OTHERS_WORK, has_failed
from safepoint._verify.engine.scenario import TOOLS, Await, Do
from safepoint._verify.engine.world import World

STEP_BEGINS = "RunStep begins"


def _key(world: World, record: Record) -> str:
    return world.deed(record.get("n", 0), world.stored.call_of(record)).key


def _is_stopped(world: World, place: commands.RunStep | commands.AnswerBody) -> bool:
    is_aborted = bodies.body_of(world, place).aborted
    return is_aborted or has_failed(world) or world.is_beneath(place.agent, world.failed)


# Steps


@claim("D1", STEP_BEGINS)
def step_is_marked_first(world: World, offer: commands.RunStep) -> bool:
    """A step begins only when the store holds a mark of it that no attempt has used."""
    step = world.resumables.step(bodies.body_of(world, offer).command.key, offer.name)
    return step.marks > step.is_spent


@claim("D1", STEP_BEGINS)
def step_acts_at_most_once(world: World, offer: commands.RunStep) -> bool:
    """A finished step never runs again. One that was cut off does if it is repeatable, and one at
    which its call broke off does once for each repeat that a person allows.
    """
    step = world.resumables.step(bodies.body_of(world, offer).command.key, offer.name)
    move = bodies.move_of(world, bodies.asker(world, offer))
    assert isinstance(move, Do)
    return step.result is None and (move.repeatable or not step.is_spent)


@claim("D1", STEP_BEGINS)
def no_step_begins_after_a_stop(world: World, offer: commands.RunStep) -> bool:
    """No step begins in a body that has been aborted, or after an error."""
    return not _is_stopped(world, offer)


@claim("D1", commands.AnswerBody)
def step_gives_what_is_saved(world: World, answer: commands.AnswerBody) -> bool | None:
    """A body gets a step's result once that is durable. It is told that the outcome is unknown
    only of a step that was cut off, and to stop only with cause.
    """
    task = bodies.asker(world, answer)
    if answer.verdict is Verdict.STOP:
        return _is_stopped(world, answer)
    if not isinstance(move := bodies.move_of(world, task), Do):
        return None
    step = world.resumables.step(bodies.body_of(world, answer).command.key, answer.name)
    if answer.verdict is Verdict.UNKNOWN:
        is_shared = sum(j.command[3:4] == (step.key,) for j in world.running) > 1  # with a repeat
        may_not_run = task.phase == "ending its step" or not move.repeatable or is_shared
        return step.marks > 0 and step.result is None and may_not_run
    saved = {"returned": (bodies.VALUE, None), "raised": (None, bodies.ERROR)}
    return saved.get(step.result or "") == (answer.value, answer.error)


@claim("D1", "step")
def step_that_never_began_is_withdrawn(world: World, record: Record) -> bool | None:
    """A step is put in doubt if it has begun, and its mark is withdrawn if it has not."""
    step = world.resumables.step(_key(world, record), record["name"])
    if record["event"] == "withdraw":
        return step.marks > step.is_spent
    return given(record["event"] == "abort", step.is_spent)


@claim("D2", "result")
def call_with_steps_is_ok_or_unknown(world: World, result: Record) -> bool | None:
    """A call that has begun a step is never said to have failed, or to have had no effect."""
    call = world.stored.call_of(result)
    if call.name not in TOOLS or not TOOLS[call.name].tasks:
        return None
    key = _key(world, result)
    has_acted = any(step.key == key and step.is_spent for step in world.resumables.steps)
    is_the_first = key == call.key or "settled" not in result
    return given(has_acted and is_the_first, result.get("outcome", "ok") in ("ok", "unknown"))


# Waits and signals


@claim("D3", "await")
def wake_time_is_fixed(world: World, record: Record) -> bool:
    """A wait gets its wake time when it is first asked for. Only one that timed out last of all
    gets another, for each repeat that a person allows.
    """
    return world.resumables.wait(_key(world, record), record["name"]) is None


@claim("D3", "signal")
def signal_is_saved_once(world: World, record: Record) -> bool:
    """A known id changes nothing."""
    return all(each.id != record["id"] for each in world.resumables.signals)


@claim("D3", "wake")
def signal_goes_to_one_wait(world: World, record: Record) -> bool:
    """A wait takes the oldest signal that no other has, if that came in time. Only without one
    does its time end it, and not before that has come.
    """
    wait = world.resumables.wait(_key(world, record), record["name"])
    if wait is None or not world.resumables.can_end(wait, world.wall):
        return False
    return not wait.is_over and record.get("id") == world.resumables.next_signal(wait)


@claim("D3", commands.AnswerBody)
def wait_gives_what_is_saved(world: World, answer: commands.AnswerBody) -> bool | None:
    """A body goes on with the signal that the store says it has taken, and otherwise parks."""
    move = bodies.move_of(world, bodies.asker(world, answer))
    if not isinstance(move, Await) or answer.verdict is Verdict.STOP:
        return None
    wait = world.resumables.wait(bodies.body_of(world, answer).command.key, answer.name)
    if wait is None or answer.verdict is Verdict.PARK:
        return wait is not None and not wait.is_over
    return wait.is_over and answer.value == (wait.taken and signals.value_of(wait.taken))


@claim("D3", "unpark")
def parked_call_runs_only_when_it_can_go_on(world: World, record: Record) -> bool:
    """A resume leaves a call parked until one of its waits can end."""
    key, held = _key(world, record), world.resumables
    waits = [held.wait(key, name) for name in world.stored.call_of(record).awaits]
    return any(wait is not None and held.can_end(wait, world.wall) for wait in waits)


@claim("D3", "end")
def live_run_takes_its_signals(world: World, end: Record) -> bool | None:
    """A run does not suspend for a wait whose signal it has saved, unless a limit stops it."""
    is_limited = world.votes or any(
        world.calls_made.count(number) >= world.role(number).rules.max_rounds
        for number in world.calls_made
    )
    in_background = any(
        world.stored.conversations[member].background
        for number, _ in world.stored.parked()
        for member in world.stored.lineage(number)
    )
    if end.get("reason") != "wait" or is_limited or in_background:
        return None
    return all(world.resumables.next_signal(wait) is None for wait in world.open_waits())


@claim("D3", "end")
def due_run_gets_further(world: World, end: Record) -> bool | None:
    """A resume runs each call whose wait was over, at any depth, or the run were due for ever."""
    is_signalled = any(signals.is_posted(world, each.id) for each in world.resumables.signals)
    if end.get("reason") not in ("question", "wait") or "wait" in world.facts or is_signalled:
        return None
    waits = world.open_waits()
    return given(waits, not any(world.resumables.can_end(each, world.opened_at) for each in waits))


@claim("D3", "is signalled")
def signal_makes_only_a_waiting_run_due(world: World, before: str, was_waiting: bool) -> bool:
    """A signal queues a run whose wait it ends, and none that a person has stopped."""
    held = world.resumables
    is_over = any(wait.is_over or held.next_signal(wait) for wait in world.open_waits())
    return world.status == ("idle" if was_waiting and is_over else before)


@claim("D3", "cancel finds a run at rest")
def cancel_ends_being_due(world: World, stops: bool) -> bool:
    """A cancel stops a run that a signal or a time would wake, and no other that is at rest."""
    may_wake = bool(world.stored.parked()) or signals.is_due(world, 2**63)
    return stops == (signals.is_waiting(world) and may_wake)


@goal("D3", *OTHERS_WORK)
def owner_saves_a_signal_at_once(world: World) -> bool:
    """Its sender does not have to wait for the model or a tool."""
    is_posted = any(signals.is_posted(world, each) for each in world.sending)
    return is_posted and not (has_failed(world) or "deposed" in world.facts)


# Going back


@claim("M5", "checkpoint is taken")
def checkpoint_ends_before_its_message(
    world: World, index: int, messages: list[Message], kept: list[Message] | None
) -> bool:
    """It holds the messages before that one. Only a cut among the results of a batch may leave
    more of that batch out. An index that the run lacks is refused.
    """
    if kept is None or index >= len(messages):
        return kept is None and index >= len(messages)
    first = index
    while messages[first].role == "tool":
        first -= 1
    return kept[:first] == messages[:first] and all(each in messages[:index] for each in kept)
