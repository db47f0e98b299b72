"""The end of an activation: saving it, and letting the run go (C8, C12, C13, H9, Q4)."""

from safepoint._engine import acts, alarms, children, fold, loops, serving, stopping, writes
from safepoint._engine.activation import Activation, Agent, Cause, Proposal, Purpose, Stage
from safepoint._engine.commands import End, Release, Resolve
from safepoint._engine.state import ROOT
from safepoint._journal import records
from safepoint._journal.records import Record
from safepoint.machines import cancel, lifecycle, schedule, writer
from safepoint.machines.lifecycle import Status


def complete(run: Activation) -> None:
    """The store declines this write if a message has arrived meanwhile."""
    fold.move(run.state, lifecycle.Finalize())
    run.stage = Stage.ENDING
    end = records.end(run.now.wall, Status.COMPLETED.value, polls=run.polls)
    last = (loops.completion(), end) if run.manages_loop else (end,)
    status, event = Status.COMPLETED.value, schedule.End()
    writes.propose(run, Proposal(Purpose.COMPLETE, last, status, must_drain=True, event=event))


def undo_completion(run: Activation) -> None:
    fold.move(run.state, lifecycle.Run())
    run.stage = Stage.RUNNING
    rearm_deadline(run)


def rearm_deadline(run: Activation) -> None:
    """It may have passed while the completion was being saved."""
    if run.root.control.asked.armed:
        stopping.set_deadline(run, run.root)


def stop(run: Activation, root: Agent) -> None:
    cause = acts.cause(root)
    if tries_again(run, cause):
        run.freed_a_call = run.was_answered = False
        root.stalled = frozenset()
        run.woken |= _ready(run)
        children.rouse(run, root)
        children.start_ready(run, root)
    else:
        run.stage, run.cause = Stage.ENDING, cause
        save_end(run)


def tries_again(run: Activation, cause: Cause) -> bool:
    """Whether only a child held the root up, and that child has been cancelled since; or
    whether a wait has ended, or an answer has come, since the child that it concerns stopped.
    """
    if cause in (Cause.QUESTION, Cause.WAIT):
        return run.was_answered or not _ready(run) <= run.woken
    return cause is Cause.ANCESTOR and (run.freed_a_call or run.was_answered)


def _ready(run: Activation) -> set[tuple[str, tuple[str, ...]]]:
    return {(call.key, call.awaits) for _, call in alarms.ready_calls(run.state, run.now.wall)}


def save_end(run: Activation) -> None:
    """Take the next step towards a saved end. It is called again after each outcome of a write."""
    if run.writer.phase is writer.Phase.IN_DOUBT:
        writes.step(run, writer.Read())
    elif run.writer.phase is writer.Phase.CLOSED or run.state.status not in lifecycle.ACTIVE:
        release(run)
    else:
        cause = Cause.ERROR if run.error is not None else run.cause
        assert cause is not None
        end = end_record(run, cause)
        status = serving.listed(run, cause, Status(end["status"]))
        event = serving.ending(run, cause)
        writes.propose(run, Proposal(Purpose.END, (end,), status.value, event=event))


def end_record(run: Activation, cause: Cause) -> Record:
    root, now, polls = run.root, run.now.wall, run.polls
    asked = root.control.asked
    outcome = str(cancel.outcome(cancel.step(asked, cancel.Stopped())[0]))
    if cause is Cause.ERROR:
        return records.failure(now, run.error, polls)
    if cause is Cause.CANCEL:
        stopped = [a.conversation for a in run.agents.values() if a.has_run or a is root]
        info = {
            "mode": cancel.mode_names(asked),
            "escalated": asked.escalated,
            "timed_out": asked.timed_out,
            "addresses": sorted(list(each.address) for each in stopped if each.end is None),
        }
        return records.end(now, Status.CANCELLED.value, outcome=outcome, cancel=info, polls=polls)
    hook, detail = root.vote if root.vote and cause is Cause.HOOK else (None, None)
    if cause is Cause.MAX_ROUNDS:
        detail = f"this activation has made {root.rules.max_rounds} model calls"
    elif cause is Cause.PAUSE and run.hands_over:
        detail = records.HANDED_OVER
    return records.end(
        now,
        Status.SUSPENDED.value,
        outcome=outcome if cause is Cause.PAUSE else None,
        reason=cause.value,
        hook=hook,
        detail=detail,
        polls=polls,
    )


def release(run: Activation) -> None:
    run.stage = Stage.RELEASING
    run.commands.append(Release())


def on_released(run: Activation) -> None:
    """Only now do the handles resolve, so that whoever waited for one can resume the run."""
    root = run.root
    stopped_early = run.error is None and run.cause in (Cause.CANCEL, Cause.PAUSE)
    stopping.clear_deadline(run, root)
    stopping.send(run, root, cancel.Stopped() if stopped_early else cancel.Finished())
    outcome = cancel.outcome(root.control.asked)
    assert outcome is not None
    status = Status.FAILED if run.error is not None else run.state.status
    run.commands += (Resolve(ROOT, outcome), End(status, run.error))
