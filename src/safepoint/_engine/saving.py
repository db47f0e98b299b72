"""What follows from each of a write's outcomes: accepted, declined, or failed and in doubt (H9)."""

from safepoint._engine import ending, inbox, opening, stopping, writes
from safepoint._engine.activation import Activation, Cause, Proposal, Purpose, Stage
from safepoint._engine.commands import Opened
from safepoint._engine.inputs import Found, WriteFailed
from safepoint._engine.requests import ABANDON
from safepoint._errors import OwnershipLost
from safepoint.machines import writer

_ACCEPT = writer.Accept()


def on_written(run: Activation, accepted: bool) -> None:
    assert run.sent is not None
    proposal = run.sent.proposal
    writes.step(run, _ACCEPT if accepted else writer.Decline(run.sent.awaited))
    if proposal is None:
        return
    if not accepted and proposal.purpose is Purpose.OPEN:
        stopping.fail(run, opening.overtaken())
        ending.release(run)
    elif not accepted:
        withdraw(run, proposal)
    elif proposal.purpose is Purpose.OPEN:
        run.stage = Stage.OPENED
        run.commands.append(Opened())
        inbox.on_delivered(run, run.root, proposal)
    elif proposal.purpose in (Purpose.COMPLETE, Purpose.END):
        ending.release(run)
    else:
        inbox.on_delivered(run, run.root, proposal)
        _free_root(run)


def withdraw(run: Activation, proposal: Proposal) -> None:
    """The proposal does not count, and the root decides afresh."""
    if proposal.purpose is Purpose.COMPLETE:
        ending.undo_completion(run)
    _free_root(run)


def _free_root(run: Activation) -> None:
    run.root.activity = None
    run.wake(run.root)


def on_failure(run: Activation, failed: WriteFailed) -> None:
    writes.step(run, writer.Fail(isinstance(failed.error, OwnershipLost)))
    if failed.by_cancel and run.stage is Stage.OPENING:  # the host went away, which is a cancel
        run.cause = Cause.CANCEL
        stopping.request(run, run.root, ABANDON)
    else:
        stopping.fail(run, failed.error)
    proposal = writes.give_up_waiting(run)
    if proposal is None:
        return
    if proposal.purpose in (Purpose.DELIVER, Purpose.TAKE_COMMAND):
        _free_root(run)
    else:  # nothing is under way, and an end may have landed: the run takes no more changes
        run.stage = Stage.ENDING
        ending.save_end(run)


def on_found(run: Activation, found: Found) -> None:
    """An opening that never landed is not tried again: its caller is told that nothing changed."""
    assert run.sent is not None
    proposal = run.sent.proposal
    was_opening = proposal is not None and proposal.purpose is Purpose.OPEN
    if found.landed is None or (was_opening and not found.landed):
        writes.step(run, writer.GiveUp())
    else:
        writes.step(run, writer.Find(found.landed))
    ending.save_end(run)
