"""A model call, and the record of its reply: whole, or as far as it came (H5-H7, E4, K9)."""

from collections.abc import Sequence
from typing import Any

from safepoint._engine import (
    compaction,
    fold,
    hooks,
    loops,
    recording,
    retries,
    scheduling,
    sessions,
    stopping,
    usage,
)
from safepoint._engine.activation import Activation, Activity, Agent
from safepoint._engine.commands import CallModel, ShowDiscard
from safepoint._engine.inputs import Replied
from safepoint._engine.state import ROOT, Conversation
from safepoint._journal import codec, limits, records
from safepoint._journal.models import ModelRef
from safepoint._journal.records import Record
from safepoint._messages import Opaque, ToolCall
from safepoint.machines import latch, loop_events, turn

KEPT_OF_AN_OVERLONG_REPLY = 10_000  # no provider would take the whole of it back

_STREAM = turn.Stream()


def offer(run: Activation, agent: Agent) -> None:
    agent.activity = Activity.OFFERING
    fallback = retries.fallback(agent)
    run.commands.append(CallModel(agent.conversation.number, agent.model, fallback, agent.retry))


def begin(run: Activation, agent: Agent) -> None:
    agent.activity = Activity.STREAMING
    agent.rounds += 1
    agent.steered = agent.charged = agent.cut = False
    fold.step_turn(agent.conversation, _STREAM)
    if agent.hook_owners:
        hooks.tell_latches(run, agent, latch.Reserve())
        hooks.release(run, agent)


def on_reply(run: Activation, reply: Replied) -> None:
    agent = run.agents[reply.agent]
    error = None if agent.aborted else reply.error  # what an aborted stream raises means nothing
    agent.activity = None
    agent.aborted = agent.cut = agent.saves_each_result = agent.is_measured = False
    agent.problems.clear()
    if agent.hook_owners:
        hooks.tell_latches(run, agent, latch.Count())
        agent.poll_owed = reply.whole
    if error is not None:
        on_error(run, agent, reply, error)
    else:
        whole_or_cut = reply._replace(error=None) if reply.error else reply
        recording.add(run, record_of(run, agent, whole_or_cut))
        agent.failures = agent.overflows = 0
        if run.manages_loop and agent.number == ROOT and _has_answered(agent):
            loops.step(run, loop_events.Answer())
    if agent.rules.session is not None:
        sessions.on_reply(agent, reply.whole)
    scheduling.survey(agent)
    run.wake(agent)


def on_error(run: Activation, agent: Agent, reply: Replied, error: BaseException) -> None:
    """Only the last attempt's text is kept. Each attempt's usage is."""
    record, spent = record_of(run, agent, reply), retries.next_attempt(agent, reply.failure)
    if compaction.may_recover(agent, reply):
        discard(run, agent, record, reply, announces=bool(reply.parts))
        compaction.on_overflow(run, agent, error)
    elif spent is not None:
        discard(run, agent, record, reply, announces=True)
        retries.back_off(run, agent, spent, reply.failure)
    else:
        recording.add(run, record)
        stopping.fail_model(run, agent, error)


def discard(run: Activation, agent: Agent, record: Record, reply: Replied, announces: bool) -> None:
    recording.add(run, record | {"parts": []})
    if announces:
        text = "".join(part for part in reply.parts if isinstance(part, str))
        reason = type(reply.error).__name__
        run.commands.append(ShowDiscard(text, agent.conversation.address, reason))


def _has_answered(agent: Agent) -> bool:
    return agent.conversation.turn.phase is turn.Phase.ANSWERED


def record_of(run: Activation, agent: Agent, reply: Replied) -> Record:
    parts: list[Any] = []
    ids: set[str] = set()
    written, has_content = 0, False
    for position, part in enumerate(reply.parts):
        if isinstance(part, str):
            parts.append(part)
            written += len(part)
            has_content = has_content or not part.isspace()
        elif isinstance(part, Opaque):
            parts.append(["opaque", part.provider, part.data])
            has_content = has_content or (reply.whole and agent.rules.session is not None)
        elif reply.whole:
            may_be_cut = reply.finish == "length" and _is_last_written(reply.parts, position)
            call_id = unique_id(agent.conversation, str(part.id or ""), ids)
            parts.append(["call", call_id, *call_fields(agent, part, may_be_cut)])
            written += len(parts[-1][2]) + len(parts[-1][3])
            has_content = True
    if reply.overlong:
        text = "".join(part for part in parts if isinstance(part, str))
        parts = [text[:KEPT_OF_AN_OVERLONG_REPLY]]
        has_content = bool(parts[0].strip())
    counts, estimated = usage.of(reply, written)
    return records.reply(
        agent.conversation.number,
        run.now.wall,
        parts if has_content else [],
        counts,
        estimated=estimated,
        cut=not reply.whole,
        finish=reply.finish,
        billing=getattr(reply.usage, "billing", None),
        by=stand_in(agent, reply),
    )


def stand_in(agent: Agent, reply: Replied) -> ModelRef | None:
    """The model that made the reply, if that is not the conversation's."""
    if reply.by is not None and reply.by != agent.conversation.model:
        return reply.by
    return retries.fallback_model(agent)


def _is_last_written(parts: Sequence[object], position: int) -> bool:
    return all(isinstance(parts[later], Opaque) for later in range(position + 1, len(parts)))


def call_fields(agent: Agent, call: ToolCall, may_be_cut: bool) -> list[str]:
    """The name and the arguments as the history holds them, and the reason if it can never run."""
    name, arguments = str(call.name or "unnamed"), call.arguments or ""
    if isinstance(arguments, str) and not (arguments.strip() or may_be_cut):
        arguments = "{}"
    if fault := argument_fault(arguments, may_be_cut):
        return [name, "{}", f"its arguments {fault}"]
    if not agent.rules.has_tool(name):
        known = ", ".join(agent.rules.tools) or "none"
        return [name, arguments, f"there is no such tool. The tools are: {known}"]
    return [name, arguments]


def argument_fault(arguments: object, may_be_cut: bool) -> str | None:
    if not isinstance(arguments, str):
        return "were not JSON text"
    if len(arguments) > limits.ARGUMENT_CHARACTERS:
        return f"are longer than the limit of {limits.ARGUMENT_CHARACTERS:,} characters"
    if codec.is_deeper_than(limits.ARGUMENT_DEPTH, arguments):
        return f"are nested deeper than the limit of {limits.ARGUMENT_DEPTH}"
    if codec.parse_object(arguments) is None:
        fault = "were cut off by the token limit" if may_be_cut else "are not a JSON object"
        return f"{fault}: {arguments[:200]!r}"
    return None


def unique_id(conversation: Conversation, call_id: str, in_reply: set[str]) -> str:
    attempt = len(in_reply)
    while not call_id or call_id in in_reply or call_id in conversation.call_ids:
        call_id = f"call_{conversation.replies}_{attempt}"
        attempt += 1
    in_reply.add(call_id)
    return call_id
