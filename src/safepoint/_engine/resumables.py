"""The steps, waits and signals of resumable calls (D1-D3). They follow from the journal, as part
of the fold.

A step is to a call what a call is to a run, so it has a `call` machine of its own. Steps and waits
are kept by their call's key: a repeat runs under the first call's key, and so finds them.
"""

from typing import Any

from safepoint._engine import alarms
from safepoint._engine.state import Call, Signal, State, Step, ToolWait
from safepoint._journal.records import Record
from safepoint.machines import IllegalEvent, call
from safepoint.machines.call import Outcome, Phase, QuestionKind

_CUT = call.State(doubt=True)


def moved(state: call.State, *events: Any) -> call.State:
    for event in events:
        state = call.cached_step(state, event)[0]
    return state


# Steps


def on_step(state: State, owner: Call, record: Record) -> None:
    steps, name = state.steps.setdefault(owner.key, {}), record["name"]
    event = record["event"]
    if event == "start":
        before = steps.get(name, Step()).state
        if name in steps:
            _recount(steps, -1)
        steps[name] = Step(moved(before, call.Mark("repeatable" in record)))
        # From here on, any end but the body's own return leaves the call unknown (D2).
        owner.state = moved(owner.state, call.Abort(), call.Mark(True), call.Begin())
    elif event == "withdraw":
        steps[name] = Step(moved(steps[name].state, call.Withdraw()))
        if steps[name].state.doubt:
            _recount(steps, 1)
        else:
            del steps[name]
    elif event == "abort":
        steps[name] = Step(moved(steps[name].state, call.Abort()))
    elif event == "result":
        finish = call.Finish(Outcome.FAILED if "failed" in record else Outcome.OK)
        done = moved(steps[name].state, call.Begin(), finish)
        steps[name] = Step(done, record.get("value"), record.get("error"), len(steps))
    else:
        raise IllegalEvent(f"step: no event is called {event!r:.40}")
    if not steps:
        del state.steps[owner.key]


def _recount(steps: dict[str, Step], by: int) -> None:
    """Adjust the ended steps' counts when one begins again, which adds no row to the table."""
    ended = {name: step for name, step in steps.items() if step.state.phase is Phase.DONE}
    steps |= {name: step._replace(steps=max(step.steps + by, 0)) for name, step in ended.items()}


def recover(state: State, key: str) -> None:
    steps = state.steps.get(key, {})
    for name, step in steps.items():
        if step.state.phase is Phase.MARKED:
            steps[name] = Step(moved(step.state, call.Abort()))


def allow_again(state: State, key: str) -> None:
    """A person has approved a repeat: it may run once more the steps at which the call broke off.

    So too with a wait that timed out. A failure or a timeout after which another step began was
    dealt with by the tool, and stands.
    """
    steps = state.steps.get(key, {})
    asked, answered = call.Ask(QuestionKind.UNKNOWN), call.Answer(QuestionKind.UNKNOWN)
    steps |= dict.fromkeys(broken_steps(state, key), Step(moved(_CUT, asked, answered)))
    in_use = {(each.key, name) for _, each in alarms.parked_calls(state) for name in each.awaits}
    state.tool_waits = {
        place: wait
        for place, wait in state.tool_waits.items()
        if place[0] != key or place in in_use or not _timed_out_last(wait, len(steps))
    }


def has_broken_off(state: State, key: str) -> bool:
    """Whether a repeat would only meet the saved failure again, until `allow_again`."""
    count = len(state.steps.get(key, ()))
    waits = (wait for (owner, _), wait in state.tool_waits.items() if owner == key)
    return bool(broken_steps(state, key)) or any(_timed_out_last(wait, count) for wait in waits)


def broken_steps(state: State, key: str) -> list[str]:
    steps = state.steps.get(key, {})
    return [
        name
        for name, step in steps.items()
        if step.state.phase is Phase.WAITING
        or (step.state.outcome is Outcome.FAILED and step.steps >= len(steps))
    ]


def _timed_out_last(wait: ToolWait, steps: int) -> bool:
    return wait.is_over and wait.signal is not None and wait.value is None and wait.steps == steps


# Waits and signals


def on_signal(state: State, record: Record) -> None:
    if record["id"] in state.signals:
        raise IllegalEvent("signal: its id has been used")
    _add_signal(state, record["id"], Signal(record["name"], record["t"], record["value"]))


def _add_signal(state: State, signal_id: str, signal: Signal) -> None:
    state.signals[signal_id] = signal
    state.unclaimed.setdefault(signal.name, []).append(signal_id)


def _claim(state: State, signal_id: str) -> Signal:
    signal = state.signals[signal_id]
    state.unclaimed[signal.name].remove(signal_id)
    if not state.unclaimed[signal.name]:
        del state.unclaimed[signal.name]
    return signal


def on_await(state: State, owner: Call, record: Record) -> None:
    place = (owner.key, record["name"])
    if place in state.tool_waits:
        raise IllegalEvent("wait: its wake time is fixed already")
    state.tool_waits[place] = ToolWait(record.get("signal"), record.get("until"))


def on_wake(state: State, owner: Call, record: Record) -> None:
    wait = state.tool_waits[place := (owner.key, record["name"])]
    if wait.is_over:
        raise IllegalEvent("wait: it has woken already")
    value = _claim(state, record["id"]).value if "id" in record else None
    state.tool_waits[place] = wait._replace(
        is_over=True, value=value, steps=len(state.steps.get(owner.key, ()))
    )


# Across a restore


def kept(state: State) -> Record | None:
    """All that a rewind keeps, as a `restored` record holds it. None if there is nothing."""
    if not (state.steps or state.tool_waits or state.signals):
        return None
    unclaimed = {each for ids in state.unclaimed.values() for each in ids}
    return {
        "steps": [
            _given(key=key, name=name, **step._asdict() | {"state": None}, outcome=_outcome(step))
            for key, steps in state.steps.items()
            for name, step in steps.items()
        ],
        "waits": [
            _given(key=key, name=name, **wait._asdict())
            for (key, name), wait in state.tool_waits.items()
        ],
        "signals": [
            {"id": signal_id, **signal._asdict(), "is_taken": signal_id not in unclaimed}
            for signal_id, signal in state.signals.items()
        ],
    }


def _outcome(step: Step) -> str:
    return (step.state.outcome if step.state.phase is Phase.DONE else Outcome.UNKNOWN).value


def _given(**fields: Any) -> Record:
    return {name: value for name, value in fields.items() if value is not None}


def merge(state: State, later: Record) -> None:
    """Join what was kept to the checkpoint's own. Whichever has come further counts."""
    for each in later["steps"]:
        steps, outcome = state.steps.setdefault(each["key"], {}), Outcome(each["outcome"])
        if steps.get(each["name"], Step()).state.outcome is not Outcome.OK:
            phase = _CUT if outcome is Outcome.UNKNOWN else call.State(Phase.DONE, outcome=outcome)
            steps[each["name"]] = Step(phase, each.get("value"), each.get("error"), each["steps"])
    for each in later["waits"]:
        place = (each["key"], each["name"])
        if place not in state.tool_waits or state.tool_waits[place].value is None:
            fields = (each.get("signal"), each.get("until"), each["is_over"], each.get("value"))
            state.tool_waits[place] = ToolWait(*fields, each["steps"])
    for each in later["signals"]:
        if each["id"] not in state.signals:
            _add_signal(state, each["id"], Signal(each["name"], each["t"], each["value"]))
        if each["is_taken"] and each["id"] in state.unclaimed.get(each["name"], ()):
            _claim(state, each["id"])
