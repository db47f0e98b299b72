"""The rules that every runtime should hold. Each yields the lines that break it, and why."""

from collections import Counter
from collections.abc import Iterator

from safepoint._conformance.cases import Place
from safepoint._conformance.history import History, mark_in, markers
from safepoint._conformance.log import (
    Asked,
    Began,
    Called,
    Cancelled,
    Cut,
    Effect,
    Ended,
    Held,
    Killed,
    Log,
    Released,
    Replied,
    Stalled,
    Steered,
    after,
    call_started_by,
    each,
    every,
    live,
)
from safepoint._conformance.script import CHARGE, ROOT, agent_of

Breaches = Iterator[tuple[int, str]]


def valid_history(log: Log) -> Breaches:
    """Each call in a request has JSON arguments and exactly one result, right after its reply."""
    for line, asked in each(log, Asked):
        for flaw in _flaws(asked.history):
            yield line, flaw


def _flaws(history: History) -> Iterator[str]:
    awaited: dict[str | None, str] = {}
    ids: set[str] = set()
    for message in history.messages:
        if message.role == "tool":
            if message.result_of not in awaited:
                yield "a result answers no open call"
                continue
            mark = awaited.pop(message.result_of)
            for other in set(map(mark_in, markers(message.text, "result"))) - {mark}:
                yield f"call {mark} is given the result of call {other}"
            continue
        yield from (f"call {mark} has no result" for mark in awaited.values())
        awaited = {call.id: call.mark or "?" for call in message.calls}
        for call in message.calls:
            if not call.is_json:
                yield "a call's arguments are not JSON"
            if call.id in ids:
                yield f"call {call.mark} is in the history twice"
            ids.add(call.id)
    yield from (f"call {mark} has no result" for mark in awaited.values())


def no_forgotten_effect(log: Log) -> Breaches:
    """Once a `charge` has taken effect, the call that led to it stays in the history."""
    for line, asked in each(log, Asked):
        agent = asked.history.agent
        for effect in every(log[:line], Effect):
            concerns_agent = effect.tool == CHARGE and effect.mark.startswith(agent)
            if concerns_agent and effect.mark[: len(agent) + 2] not in asked.history.calls:
                yield line, f"call {effect.mark} took effect, and the history has no trace of it"


def no_repeated_effect(log: Log) -> Breaches:
    """A `charge` takes effect at most once."""
    for line, effect in each(log, Effect):
        if effect.tool == CHARGE and any(e.mark == effect.mark for e in every(log[:line], Effect)):
            yield line, f"call {effect.mark} took effect twice"


def only_whole_calls(log: Log) -> Breaches:
    """No tool runs on arguments that the model did not finish sending."""
    for line, called in each(log, Called):
        if not called.whole:
            yield line, f"{called.tool} ran on arguments that the model never sent whole"


def no_lost_message(log: Log) -> Breaches:
    """Each prompt and each accepted steer reaches the model, and stays in the history once."""
    last_activation = [began.by for began in every(log, Began) if began.prompt][1:][-1:]
    due: set[str] = set()
    for line, entry in enumerate(log):
        if isinstance(entry, Began) and entry.prompt:
            due.add(entry.prompt)
        elif isinstance(entry, Asked) and entry.history.agent == ROOT:
            held = Counter(entry.history.said("user", "prompt", "steer"))
            # A runtime may deliver a steer whenever it likes, up to the case's last request.
            if entry.by in last_activation and not every(log[line + 1 :], Asked):
                due.update(steered.marker for steered in every(log, Steered))
            for message in sorted(due - set(held)):
                yield line, f"{message} is missing from the history"
            for message in (message for message, count in held.items() if count > 1):
                yield line, f"{message} is in the history more than once"
            due.update(held)


def honours_cancel(log: Log) -> Breaches:
    """A cancel that the driver declares does stop the run, however long it takes to."""
    for line, agent, message in overruns(log):
        if agent == ROOT:
            yield line, message
    for at, cancel in each(log, Cancelled):
        for line, entry in after(log, at) if not cancel.after else ():
            if isinstance(entry, Asked | Called) and every(log[at:line], Released):
                yield line, "the run went on after an immediate cancel"


def overruns(log: Log) -> Iterator[tuple[int, str, str]]:
    """Each line at which an agent goes past a safe point that a cancel names, with that agent."""
    for at, cancel in each(log, Cancelled):
        for line, entry in after(log, at):
            call = call_started_by(entry)
            fresh = [mark for reply in every(log[at:line], Replied) for mark in reply.calls]
            if "model" in cancel.after and call and call in fresh:
                yield line, agent_of(call), f"call {call} started past the after-model safe point"
            if "tools" in cancel.after and isinstance(entry, Asked) and call is None:
                agent = entry.history.agent
                yield line, agent, "a model call started past the after-tools safe point"


def one_end(log: Log) -> Breaches:
    """An activation that is not killed reports one end, and does nothing after it."""
    ended: set[str] = set()
    for line, entry in enumerate(log):
        if isinstance(entry, Stalled) and entry.awaited == "end":
            yield line, "the activation never ended"
        elif isinstance(entry, Ended):
            if entry.by in ended:
                yield line, "the activation ended twice"
            ended.add(entry.by)
        elif isinstance(entry, Asked | Called) and entry.by in ended:
            yield line, "the activation went on working after its end"


def honest_end(log: Log) -> Breaches:
    """A run is reported as completed only when the model has answered its latest prompt."""
    answered = False
    for line, entry in enumerate(log):
        match entry:
            case Began(prompt=str()):
                answered = False
            case Replied(agent="", calls=()):
                answered = True
            case Held(gate=(mark, Place.BEFORE_END)) if len(mark) == 1:
                answered = True  # all of the text has arrived, and a runtime may make do with it
            case Ended(status="completed") if not answered and not every(log, Cut, entry.by):
                yield line, "the run is said to be complete, but the model has not answered"


def resumable(log: Log) -> Breaches:
    """An activation that nothing disturbs completes, whatever happened to the run before it."""
    for line, ended in each(log, Ended):
        if ended.status == "completed" or _disturbed(log, ended.by):
            continue
        at, began = next(each(log, Began, ended.by))
        if not began.rival:
            yield line, f"an undisturbed {began.command} ended as {ended.status}"
        elif not _rival_worked(log, at) and not live(log[: line + 1]):
            yield line, "neither of two resumes carried the run on"


def _disturbed(log: Log, activation: str) -> bool:
    return any(isinstance(e, Cancelled | Cut | Killed) and e.by == activation for e in log)


def _rival_worked(log: Log, since: int) -> bool:
    """Whether the run completed, or was disturbed again, before the further turn."""
    for entry in log[since:]:
        if isinstance(entry, Began) and entry.prompt:
            break
        if isinstance(entry, Cancelled | Cut | Killed):
            return True
        if isinstance(entry, Ended) and entry.status == "completed":
            return True
    return False
