"""Groups records into writes, and says when they are durable (H2, H9). See `machines.writer`."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from safepoint._engine import recording
from safepoint._engine.activation import Activation, Agent, Group, Proposal
from safepoint._engine.commands import AnswerHost, ReadBack, ShowMessage, Write
from safepoint._errors import StoreError
from safepoint._journal.records import Record
from safepoint.machines import schedule, writer

_WRITE, _WANT, _BEGIN = Write(), writer.Want(), writer.Begin()


class Batch(NamedTuple):
    """One transaction of the store."""

    records: Sequence[Record]
    stamp: int
    status: str | None = None
    take: Sequence[str] = ()
    must_drain: bool = False
    event: schedule.Resume | schedule.End | None = None


def is_saved(run: Activation, agent: Agent) -> bool:
    """Whether all the records that the agent relies on are durable."""
    number = agent.conversation.number
    return number not in run.queued.agents and (run.sent is None or number not in run.sent.agents)


def request_save(run: Activation, agent: Agent) -> bool:
    """Have the agent's records saved. True if it must wait for that, and is then woken."""
    if is_saved(run, agent) or writer.is_broken(run.writer):
        return False
    _await(run, agent.conversation.number in run.queued.agents)
    return True


def save_for_host(run: Activation, ticket: Hashable) -> None:
    if writer.is_broken(run.writer):
        _refuse(run, [ticket])
    elif run.queued.records or run.sent is not None:
        _await(run, bool(run.queued.records)).tickets.append(ticket)
    else:
        run.commands.append(AnswerHost(ticket))


def _await(run: Activation, queued: bool) -> Group:
    group = run.queued if queued or run.sent is None else run.sent
    group.awaited = True
    if group is run.queued:
        step(run, _WANT)
    return group


def propose(run: Activation, proposal: Proposal) -> None:
    """Save all that is queued, and with it the proposal. Only the root does, one at a time."""
    run.queued.proposal = proposal
    step(run, _WANT)


def begin(run: Activation) -> None:
    step(run, _BEGIN)
    run.sent, run.queued = run.queued, Group()


def batch(run: Activation) -> Batch:
    assert run.sent is not None
    records, proposal = run.sent.records, run.sent.proposal
    if proposal is None:
        return Batch(records, run.stamp)
    records = [*records, *proposal.records]
    conditions = (proposal.take, proposal.must_drain, proposal.event)
    return Batch(records, run.stamp, proposal.status, *conditions)


def give_up_waiting(run: Activation) -> Proposal | None:
    """After a failed write: release all who wait, and return the proposal that was open."""
    assert run.sent is not None
    proposal = run.sent.proposal or run.queued.proposal
    for group in (run.sent, run.queued):
        _refuse(run, group.tickets)
        group.tickets = []
        run.awake |= group.agents
    run.queued.proposal = None
    return proposal


def _refuse(run: Activation, tickets: Sequence[Hashable]) -> None:
    for ticket in tickets:
        error = StoreError("the run could not be saved; resume it")
        error.__cause__ = run.error
        run.commands.append(AnswerHost(ticket, error))


def step(run: Activation, event: Any) -> None:
    run.writer, effects = writer.cached_step(run.writer, event)
    for effect in effects:
        EFFECTS[effect](run)


def _offer(run: Activation) -> None:
    run.commands.append(_WRITE)


def _read_back(run: Activation) -> None:
    run.commands.append(ReadBack())


def count(run: Activation) -> None:
    group, run.sent = run.sent, None
    assert group is not None
    proposed = () if group.proposal is None else group.proposal.records
    for record in proposed:
        recording.apply(run, record)
    run.commands += group.events
    if proposed:
        run.commands += [ShowMessage(each) for each in proposed if each["k"] in ("user", "custom")]
    for ticket in group.tickets:
        run.commands.append(AnswerHost(ticket))
    run.awake |= group.agents


def requeue(run: Activation) -> None:
    """The write's proposal is dropped. Its other records come first in the next write."""
    group, later, run.sent = run.sent, run.queued, None
    assert group is not None
    run.queued = Group(
        group.records + later.records,
        group.agents | later.agents,
        group.events + later.events,
        group.tickets + later.tickets,
        group.awaited or later.awaited,
        later.proposal,
        group.keys | later.keys,
    )


EFFECTS: dict[writer.Effect, Callable[[Activation], None]] = {
    writer.Effect.OFFER: _offer,
    writer.Effect.COUNT: count,
    writer.Effect.REQUEUE: requeue,
    writer.Effect.READ_BACK: _read_back,
}
