"""The rules that every runtime should hold. Each yields the lines that break it, and why."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from safepoint._conformance.cases import Place
from safepoint._conformance.history import (
    FROM_USER,
    History,
    Kind,
    Told,
    any_attempt,
    mark_in,
    marker,
    markers,
)
from safepoint._conformance.log import (
    Accepted,
    Asked,
    Began,
    Called,
    Cancelled,
    Cut,
    Disturbance,
    Effect,
    Ended,
    Entry,
    FollowedUp,
    Held,
    Log,
    Replied,
    Returned,
    Stalled,
    Steered,
    ToolFailed,
    after,
    awaiting_a_person,
    call_started_by,
    each,
    every,
    live,
    request_of,
    started_calls,
    tools_by_mark,
)
from safepoint._conformance.script import HELPER, PAYOUT, ROOT, UPSERT, agent_of

Breaches = Iterator[tuple[int, str]]


def valid_history(log: Log) -> Breaches:
    """A request is well formed, and tells what the model did once, truly and in order."""
    for line, asked in each(log, Asked):
        history, before = asked.history, log[:line]
        for flaw in [*_flaws(history)] or [*_untruths(history, before), *_swaps(history, before)]:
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
            for other in map(mark_in, markers(message.text, "result")):
                # A sub-agent's result may quote those beneath it.
                if mark != "?" and not other.startswith(mark):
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


def _untruths(history: History, before: Log) -> Iterator[str]:
    for text, count in Counter(history.said("assistant", "text")).items():
        if count > 1:
            yield f"{text} is in the history twice"
    made = Counter(mark for asked in every(before, Asked) for mark in asked.calls)
    for mark, count in Counter(history.calls).items():
        if 0 < made[mark] < count:
            yield f"call {mark} is in the history more often than the model made it"
    tools = tools_by_mark(before)
    for call in (call for message in history.messages for call in message.calls):
        if (tool := tools.get(call.mark or "")) and tool not in call.name.lower():
            yield f"call {call.mark} was to {tool}, and the history gives it to {call.name!r:.80}"


def _swaps(history: History, before: Log) -> Iterator[str]:
    """Only cause and effect fix an order: rivals and unfinished turns have none."""
    story = _story(history)
    for line, entry in enumerate(before):
        if isinstance(entry, Replied):
            causes = _story(request_of(before, entry.request)[1].history)
            effects = markers(entry.text, "text")
        elif isinstance(entry, Began) and entry.prompt:
            done = {end.by for end in every(before[:line], Ended) if end.status == "completed"}
            texts = "".join(
                reply.text for reply in every(before[:line], Replied) if reply.by in done
            )
            causes, effects = markers(texts, "text"), [entry.prompt]
        elif isinstance(entry, Steered | FollowedUp):
            causes, effects = [marker("prompt", 1)], [entry.marker]
        else:
            continue
        for cause, effect in itertools.product(causes, effects):
            if cause in story and effect in story[: story.index(cause)]:
                yield f"{effect} stands before {cause}"


def _story(history: History) -> list[str]:
    """The user's messages and the model's texts, in the history's order."""
    kinds: dict[str, tuple[Kind, ...]] = {"user": FROM_USER, "assistant": ("text",)}
    return [x for m in history.messages for x in markers(m.text, *kinds.get(m.role, ()))]


def _effects_known_to(agent: str, log: Log) -> Iterator[tuple[str, str]]:
    """Each effect not to be repeated, at or beneath the agent, and its call that led there."""
    scripted = tools_by_mark(log)
    for effect in every(log, Effect):
        if effect.tool != UPSERT and effect.mark in scripted and effect.mark.startswith(agent):
            yield effect.mark, effect.mark[: len(agent) + 2]


def no_forgotten_effect(log: Log) -> Breaches:
    """Once a call has taken effect, the history holds the call that led to it, or a note on it."""
    for line, asked in each(log, Asked):
        for effect, call in _effects_known_to(asked.history.agent, log[:line]):
            if call not in asked.history.known_calls:
                yield line, f"call {effect} took effect, and the history has no trace of it"


def true_results(log: Log) -> Breaches:
    """No result is blank or made up, and none denies an effect."""
    tools = tools_by_mark(log)
    for line, asked in each(log, Asked):
        told, before = asked.history.told, log[:line]
        returned = {entry.mark for entry in every(before, Returned)}
        for mark, what in told.items():
            if what is Told.NOTHING:
                yield line, f"the result of call {mark} is blank"
            elif what is Told.RESULT and tools.get(mark) != HELPER and mark not in returned:
                yield line, f"call {mark} has a result that its tool never gave"
        failed = {entry.mark for entry in every(before, ToolFailed)}
        for effect, call in _effects_known_to(asked.history.agent, before):
            if told.get(call) is Told.NOT_RUN:
                yield line, f"call {effect} took effect, and the model is told that it did not run"
            elif told.get(call) is Told.FAILED and call == effect and call not in failed:
                yield line, f"call {effect} took effect, and the model is not told that it may have"


def no_lost_words(log: Log) -> Breaches:
    """What the model or a tool has said is in the later requests of its agent.

    Within an activation, and after one that completed, that goes for all of it. After any other
    end, a round may be done again; but one that is kept has all that the runtime surely had.
    """
    received: dict[tuple[str, str], set[str]] = defaultdict(set)  # by activation and agent
    kept: set[_Kept] = set()
    inherited: dict[str, set[_Kept]] = defaultdict(set)  # a rival's later words are not its due
    for line, entry in enumerate(log):
        if isinstance(entry, Began):
            inherited[entry.by] = kept.copy()
        elif isinstance(entry, Replied | Returned) and _surely_received(log, line, entry):
            for agent, word in _words_in(entry):
                received[entry.by, agent].add(word)
        elif isinstance(entry, Ended) and _ended_in_order(log, entry):
            for (by, agent), words in received.items():
                for_good = entry.status == "completed" and agent == ROOT
                kept.update(_Kept(agent, word, for_good) for word in words if by == entry.by)
        elif isinstance(entry, Asked):
            history, agent = entry.history, entry.history.agent
            if call_started_by(entry) and every(log[:line], Disturbance):
                received[entry.by, agent].clear()  # the sub-agent starts again
            due = received[entry.by, agent] | {
                old.word
                for old in inherited[entry.by]
                if old.agent == agent and (old.for_good or _round_is_kept(old.word, history))
            }
            outdated = {word.replace("[result-", "[error-") for word in history.words}
            for word in sorted(due - history.words - outdated):
                yield line, f"{_describe(word)} is missing from the history"
            sent = history.words & {word for said in log[:line] for _, word in _words_in(said)}
            kept.update(_Kept(agent, word, for_good=False) for word in sent)
            received[entry.by, agent] |= sent


class _Kept(NamedTuple):
    agent: str
    word: str
    for_good: bool
    """If not, it is due only while its round is in the history."""


def _words_in(entry: Entry) -> Iterator[tuple[str, str]]:
    """The markers in a reply, a result or an error, each with the agent that needs it."""
    if isinstance(entry, Returned):
        yield agent_of(entry.mark), marker("result", entry.mark)
    elif isinstance(entry, ToolFailed):
        yield agent_of(entry.mark), marker("error", entry.mark)
    elif isinstance(entry, Replied):
        for word in markers(entry.text, "text", "end"):
            yield entry.agent, any_attempt(word)
        if entry.agent and not entry.calls:
            yield agent_of(entry.agent), marker("result", entry.agent)


def _surely_received(log: Log, line: int, entry: Replied | Returned) -> bool:
    """A runtime may give up a request that is in flight at a steer or an immediate cancel."""
    own = [e for e in log[:line] if e.by == entry.by]
    if any(isinstance(e, Ended) or (isinstance(e, Cancelled) and e.interrupts) for e in own):
        return False
    was_held = any(held.request == entry.request for held in every(own, Held))
    return not (was_held and every(own, Steered))


def _ended_in_order(log: Log, ended: Ended) -> bool:
    interrupted = any(cancel.interrupts for cancel in every(log, Cancelled, ended.by))
    return ended.status != "failed" and not interrupted


def _round_is_kept(word: str, history: History) -> bool:
    if markers(word, "result", "error"):
        return mark_in(word) in history.known_calls
    return any(call[:-1] == mark_in(word) for call in history.calls)


def _describe(word: str) -> str:
    if markers(word, "result"):
        return f"the result of call {mark_in(word)}"
    if markers(word, "error"):
        return f"the error of call {mark_in(word)}"
    return "the model's text" + ("" if word.endswith("0]") else f" in reply {mark_in(word)}")


def runs_requested_calls(log: Log) -> Breaches:
    """A call that the model asks for runs, unless something stops it or nobody approves it."""
    for at, reply in each(log, Replied):
        asked_at, asked = request_of(log, reply.request)
        rivals = set(live(log[:at])) - {reply.by}
        requests = (n for n, a in each(log, Asked) if a.history.agent == reply.agent)
        later = (n for n in requests if n > at and log[n].by not in rivals)
        if (line := next(later, None)) is None:
            continue
        for mark in sorted(set(reply.calls) - started_calls(log[:line])):
            since: int | None = asked_at
            if asked.calls[mark] == PAYOUT:
                approvals = (n for n, began in each(log[:line], Began) if began.answers.get(mark))
                since = max(approvals, default=None)
            if since is None or asked.history.told.get(mark) is Told.UNKNOWN:
                continue
            if not any(map(_may_stop_a_call, log[since + 1 : line])):
                yield line, f"call {mark} was never run"


def _may_stop_a_call(entry: Entry) -> bool:
    is_takeover = isinstance(entry, Began) and (entry.rival or not entry.answers)
    return is_takeover or isinstance(entry, Disturbance | Steered)


def no_repeated_effect(log: Log) -> Breaches:
    """A `charge` or a `payout` takes effect at most once."""
    for line, effect in each(log, Effect):
        if effect.tool != UPSERT and any(e.mark == effect.mark for e in every(log[:line], Effect)):
            yield line, f"call {effect.mark} took effect twice"


def only_whole_calls(log: Log) -> Breaches:
    """No tool runs on arguments that the model did not finish sending."""
    for line, called in each(log, Called):
        if not called.whole:
            yield line, f"{called.tool} ran on arguments that the model never sent whole"


def only_approved_calls(log: Log) -> Breaches:
    """A `payout` runs only after a person has approved that very call."""
    for line, called in each(log, Called):
        approved = any(began.answers.get(called.mark) for began in every(log[:line], Began))
        if called.tool == PAYOUT and not approved:
            yield line, f"call {called.mark} ran without approval"


def no_lost_message(log: Log) -> Breaches:
    """Each user message reaches the model by the case's last request, and stays there, once."""
    prompts = [(line, began.prompt) for line, began in each(log, Began) if began.prompt]
    requests = [(line, a.history) for line, a in each(log, Asked) if a.history.agent == ROOT]
    due = {prompt for _, prompt in prompts[:1]}
    for line, history in requests:
        if len(prompts) > 1 and line == requests[-1][0] > prompts[-1][0]:
            due.update(prompt for _, prompt in prompts)
            due.update(accepted.marker for accepted in every(log, Accepted))
        held = Counter(history.said("user", *FROM_USER))
        for message in sorted(due - set(held)):
            texts = [history.instructions, *(m.text for m in history.messages)]
            is_elsewhere = any(message in text for text in texts)
            fault = "is in no user message" if is_elsewhere else "is missing from the history"
            yield line, f"{message} {fault}"
        for message in (message for message, count in held.items() if count > 1):
            yield line, f"{message} is in the history more than once"
        if history.said("user", "prompt") != sorted(history.said("user", "prompt")):
            yield line, "the prompts are out of order"
        due.update(held)
    for line, asked in each(log, Asked):
        task = marker("task", asked.history.agent)
        if asked.history.agent != ROOT and task not in asked.history.said("user", "task"):
            yield line, f"{task} is missing from the history"


def follow_up_waits(log: Log) -> Breaches:
    """A follow-up does not reach the model before the root's final answer."""
    for at, follow_up in each(log, FollowedUp):
        for line, entry in after(log, at):
            if isinstance(entry, Replied) and entry.agent == ROOT and not entry.calls:
                break
            if isinstance(entry, Cut):  # a runtime may take what came for the answer
                break
            if isinstance(entry, Asked) and follow_up.marker in entry.history.said(
                "user", "follow"
            ):
                yield line, f"{follow_up.marker} came before the model had answered"


def honours_cancel(log: Log) -> Breaches:
    """A cancel that the driver declares does stop the run, however long it takes to."""
    for line, agent, message in overruns(log):
        if agent == ROOT:
            yield line, message
    for at, cancel in each(log, Cancelled):
        for line, entry in after(log, at) if not cancel.after else ():
            if isinstance(entry, Asked | Called):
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
    prompt, answered = None, False
    for line, entry in enumerate(log):
        match entry:
            case Began(prompt=str()):
                prompt, answered = entry.prompt, False
            # At the last gate all of the text has arrived, and a runtime may make do with it.
            case Replied() | Held(gate=(_, Place.BEFORE_END)) if entry.by in live(log[:line]):
                _, asked = request_of(log, entry.request)
                if asked.history.agent == ROOT and not asked.calls:
                    answered |= prompt in asked.history.said("user", "prompt")
            case Ended(status="completed") if not answered and not every(log, Cut, entry.by):
                yield line, "the run is said to be complete, but the model has not answered"


def resumable(log: Log) -> Breaches:
    """An activation that nothing disturbs completes, or suspends for a question that is due."""
    for line, stalled in each(log, Stalled):
        if stalled.awaited == "answer":
            yield line, "the answers did not carry the run on"
    for line, ended in each(log, Ended):
        if ended.status == "completed" or every(log[:line], Disturbance, ended.by):
            continue
        at, began = next(each(log, Began, ended.by))
        goes_on = bool(every(log[line:], Began) or every(log[line:], Stalled))
        if ended.status == "suspended" and awaiting_a_person(log[:line]) and goes_on:
            continue
        if not began.rival and not _lacks_answers(log, at, began):
            yield line, f"an undisturbed {began.command} ended as {ended.status}"
        elif began.rival and not _rival_worked(log, at) and not live(log[: line + 1]):
            yield line, "neither of two resumes carried the run on"


def _lacks_answers(log: Log, at: int, began: Began) -> bool:
    """A runtime may refuse to resume a suspended run with neither answers nor a prompt."""
    suspended = [ended.status for ended in every(log[:at], Ended)][-1:] == ["suspended"]
    return suspended and not (began.answers or began.prompt)


def _rival_worked(log: Log, since: int) -> bool:
    """Whether the run completed, suspended or was disturbed again, before the further turn."""
    for entry in log[since:]:
        if isinstance(entry, Began) and entry.prompt:
            break
        if isinstance(entry, Disturbance):
            return True
        if isinstance(entry, Ended) and entry.status in ("completed", "suspended"):
            return True
    return False
