"""The engine with a store whose writes fail, land late, or find the run taken over."""

from typing import Any

from safepoint._engine import (
    commands,
    ending,
    engine,
    host,
    saving,
    stopping,
    writes,
)
from safepoint._engine.activation import (
    Activation,
    Agent,
    Stage,
)
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import (
    START,
    Scenario,
    reply,
    role,
)
from safepoint._verify.variants import Variants
from safepoint.machines import writer

_FAILURES = [*e.FAILED_WRITES, e.WriteFails("late"), e.StoreIsUnreadable()]
_HOST = [e.HostAsks("set state"), e.HostEditsData()]

SCENARIOS = [
    Scenario(
        role(reply("pay", "pay")), [*_FAILURES, e.LosesOwnership(), e.LosesOwnership(False)], 2
    ),
    Scenario(
        role(reply("pay")),
        [*_HOST, *e.FAILED_WRITES, e.Sends("follow_up", heard_late=True), e.AFTER_TOOLS],
        2,
        START._replace(data={"notes": 0}),
    ),
    Scenario(
        role(),
        [
            e.WITH_DEADLINE,
            e.Sends("steer", heard_late=True),
            e.WriteFails("at once", by_cancel=True),
            e.WriteFails(by_cancel=True),
            e.HostAsks("save"),
        ],
        2,
    ),
    # At the start of a resume there is no safe point, so a declined completion leads to work.
    Scenario(
        role(),
        [
            e.ResumesOtherwise("with nothing new"),
            e.WITH_DEADLINE,
            e.Sends("steer", heard_late=True),
        ],
        3,
    ),
    # The second tool keeps the activation going after the write has failed.
    Scenario(role(reply("pay", "pay")), [e.WriteFails(), e.HostAsks("set state")], 2),
]

variants = Variants()


@variants.add(writes.requeue, breaks=claims.writes.write_takes_all_that_is_unsaved)
def declined_write_loses_its_records(real: Any, run: Activation) -> Any:
    assert run.sent is not None
    run.sent.records = []
    real(run)


@variants.add(saving.on_found, breaks=claims.writes.write_takes_all_that_is_unsaved)
def write_that_landed_is_made_again(real: Any, run: Activation, found: Any) -> Any:
    real(run, found._replace(landed=False))


@variants.add(ending.save_end, breaks=claims.writes.failed_write_is_read_back_first)
def failed_write_is_taken_for_absent(real: Any, run: Activation) -> Any:
    if run.writer.phase is writer.Phase.IN_DOUBT:
        run.writer = writer.State(last=True)
        writes.requeue(run)
    real(run)


@variants.add(saving.on_found, breaks=claims.writes.all_is_saved_at_the_end)
def results_after_a_failed_write_are_lost(real: Any, run: Activation, found: Any) -> Any:
    real(run, found._replace(landed=None))


@variants.add(host.can_still_save, breaks=claims.writes.all_is_saved_at_the_end)
def data_is_taken_after_the_last_write(real: Any, run: Activation) -> Any:
    return True


@variants.add(host.can_still_save, breaks=claims.writes.host_data_joins_the_next_write)
def data_misses_the_last_write(real: Any, run: Activation) -> Any:
    return run.stage is not Stage.ENDING


@variants.add(writes.begin, breaks=claims.writes.readers_hear_only_of_what_is_saved)
def readers_hear_as_the_write_begins(real: Any, run: Activation) -> Any:
    run.commands += run.queued.events
    run.queued.events = []
    real(run)


@variants.add(writes.save_for_host, breaks=claims.writes.host_is_told_the_truth)
def host_is_answered_before_the_save(real: Any, run: Activation, ticket: Any) -> Any:
    run.commands.append(commands.AnswerHost(ticket))


@variants.add(writes.save_for_host, breaks=claims.writes.host_is_told_the_truth)
def host_is_not_told_of_a_failed_write(real: Any, run: Activation, ticket: Any) -> Any:
    if writer.is_broken(run.writer):
        run.commands.append(commands.AnswerHost(ticket))
    else:
        real(run, ticket)


@variants.add(engine.must_defer, breaks=claims.writes.all_is_saved_at_the_end)
def host_changes_an_ending_run(real: Any, run: Activation, event: Any) -> Any:
    return run.stage is not Stage.ENDING and real(run, event)


@variants.add(ending.complete, breaks=claims.ends.completes_with_nothing_left)
def completion_does_not_look_at_the_inbox(real: Any, run: Activation) -> Any:
    real(run)
    assert run.queued.proposal is not None
    run.queued.proposal = run.queued.proposal._replace(must_drain=False)


@variants.add(ending.undo_completion, breaks=claims.ends.resumes_complete_the_run)
def declined_completion_is_not_undone(real: Any, run: Activation) -> Any:
    return None


@variants.add(ending.rearm_deadline, breaks=claims.ends.deadline_ends_the_run)
def deadline_is_not_armed_again(real: Any, run: Activation) -> Any:
    return None


@variants.add(stopping.is_ending, breaks=claims.ends.handles_tell_the_saved_outcome)
def deadline_alters_a_saved_end(real: Any, run: Activation, agent: Agent) -> Any:
    return False


@variants.add(stopping.fail, breaks=claims.ends.nothing_starts_after_an_error)
def work_goes_on_after_an_error(real: Any, run: Activation, error: Any) -> Any:
    run.error = error


@variants.add(writes.requeue, breaks=claims.writes.journal_folds_to_the_state)
def declined_write_leaves_a_trace_in_memory(real: Any, run: Activation) -> Any:
    run.state.delivered.add("declined")
    real(run)


SUBJECT = composition(
    "writes",
    "failed and late writes, lost ownership, and the host's own changes",
    SCENARIOS,
    variants,
)
