"""A model call, and the record of its reply: whole, or as far as it came (H5-H7, K9)."""

from collections.abc import Sequence
from typing import Any

from safepoint._engine import fold, hooks, loops, recording, stopping
from safepoint._engine.activation import Activation, Activity, Agent
from safepoint._engine.inputs import Replied
from safepoint._engine.state import ROOT, Conversation
from safepoint._journal import codec, limits, records
from safepoint._journal.records import Record
from safepoint._journal.transcript import counts_of
from safepoint._messages import Opaque, ToolCall
from safepoint.machines import latch, loop_events, turn

CHARACTERS_PER_TOKEN = 4
KEPT_OF_AN_OVERLONG_REPLY = 10_000  # no provider would take the whole of it back

_STREAM = turn.Stream()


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
    agent.aborted = agent.cut = agent.stalled = agent.saves_each_result = False
    agent.problems.clear()
    recording.add(run, record_of(run, agent, reply._replace(error=error) if reply.error else reply))
    if agent.hook_owners:
        hooks.tell_latches(run, agent, latch.Count())
        agent.poll_owed = reply.whole
    if error is not None:
        stopping.fail_model(run, agent, error)
    elif run.manages_loop and agent.number == ROOT and _has_answered(agent):
        loops.take(run, loop_events.Answer())
    run.wake(agent)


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
    usage, estimated = usage_of(reply, written)
    return records.reply(
        agent.conversation.number,
        run.now.wall,
        parts if has_content else [],
        usage,
        estimated=estimated,
        cut=not reply.whole,
        finish=reply.finish,
        billing=getattr(reply.usage, "billing", None),
    )


def usage_of(reply: Replied, written: int) -> tuple[list[int], bool]:
    """The counts, and whether they are an estimate."""
    if reply.usage is not None:
        counts = counts_of(reply.usage)
        if not reply.whole and reply.error is None:  # it may be an early count
            counts[1] = max(counts[1], _tokens(written))
        return counts, reply.usage.estimated or not reply.whole
    if reply.error is not None and not reply.parts:
        return [0] * 5, False  # the provider refused the request
    return [_tokens(reply.sent), _tokens(written), 0, 0, 0], True


def _tokens(characters: int) -> int:
    return -(-characters // CHARACTERS_PER_TOKEN)


def _is_last_written(parts: Sequence[object], position: int) -> bool:
    return all(isinstance(parts[later], Opaque) for later in range(position + 1, len(parts)))


def call_fields(agent: Agent, call: ToolCall, may_be_cut: bool) -> list[str]:
    """The name and the arguments as the history holds them, and the reason if it can never run."""
    name, arguments = str(call.name or "unnamed"), call.arguments or ""
    if isinstance(arguments, str) and not (arguments.strip() or may_be_cut):
        arguments = "{}"
    if fault := argument_fault(arguments, may_be_cut):
        return [name, "{}", f"its arguments {fault}"]
    if name not in agent.rules.tools:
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
