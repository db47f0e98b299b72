"""The engine under hosts: hand-overs, crash loops, limits, waking, and what a send closes."""

from functools import partial
from typing import Any

from safepoint._engine import fold, giving_up, inbox, opening, recording, serving, writes
from safepoint._engine.activation import Activation, Agent, Cause
from safepoint._engine.commands import ShowMessage
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import ANSWER, Scenario, reply, role
from safepoint._verify.variants import Variants
from safepoint.machines import inbox as letter
from safepoint.machines import schedule

served = partial(Scenario, max_attempts=3, refuses=False)
one_of_each = partial(served, each_once=True)

_STEER, _PAUSE = e.SendsThroughHost("steer"), e.StopsThroughStore(e.PAUSE.request)
_UNOPENED = [e.HostCannotOpen(is_outage=True), e.HostCannotOpen(is_late=True)]
_LOOK, _ASKER = reply("look"), role(reply("approved"))

SCENARIOS = [
    one_of_each(role(reply("pay")), [e.HostLeaves(), _PAUSE], 2),
    one_of_each(role(_LOOK), [e.HostLeaves(), e.SEND], 2),
    served(role(reply("restock")), [e.Crashes()], 2, max_attempts=2),
    one_of_each(role(), [e.Crashes(), e.SEND, _PAUSE], 3, max_attempts=1),
    served(role(_LOOK, _LOOK, max_rounds=1), [e.SEND]),
    served(role(ANSWER, _LOOK, _LOOK, max_rounds=2), [e.SEND], 2),
    served(_ASKER, [e.SEND, e.SEND._replace(heard_late=True), _STEER], 2),
    one_of_each(_ASKER, [e.SEND, e.Withdraws()], 2),
    served(role(), [e.SEND, e.Withdraws()], 3),
    served(role(reply("clerk"), children={"clerk": _ASKER}), [e.SEND]),
    served(role(reply("worker"), reply("wait"), background={"worker": _ASKER}), [e.SEND]),
    served(role(reply("remind")), [e.SEND, e.Signals()]),
    one_of_each(role(reply("remind")), [e.CANCEL, _PAUSE, e.Signals()], 2, deepens=False),
    one_of_each(role(reply("expiring")), [e.TimePasses(), e.SEND], 2),
    one_of_each(role(instructions="Be kind."), [e.HostCannotOpen(), e.SEND, e.Crashes()], 2),
    one_of_each(role(), [*_UNOPENED, _PAUSE], 2),
    one_of_each(role(), [e.WorkerGivesUp(), e.ModelFails(), e.SEND], 2, requeues=True),
    one_of_each(role(), [e.SEND._replace(again=True), e.CANCEL], 2),
    one_of_each(role(), [*e.FAILED_WRITES, e.SEND], 2),
    one_of_each(role(), [e.ModelFails(), e.CANCEL, e.SEND], 2, requeues=True),
    served(_ASKER, [e.SEND, e.Crashes()], is_sent=False),
]

variants = Variants()


def _unless(real: Any, run: Activation, cause: Cause, wrong: Cause, **fields: Any) -> Any:
    return real(run, cause)._replace(**fields if cause is wrong else {})


@variants.add(serving.ending, breaks=claims.serving.no_run_is_stranded)
def handed_over_run_rests(real: Any, run: Activation, cause: Cause) -> Any:
    return _unless(real, run, cause, Cause.PAUSE, wake=None)


@variants.add(serving.ending, breaks=claims.serving.no_run_is_stranded)
def late_message_waits_for_the_answer(real: Any, run: Activation, cause: Cause) -> Any:
    return _unless(real, run, cause, Cause.QUESTION, after=None)


@variants.add(serving.ending, breaks=claims.serving.no_run_is_stranded)
def limit_strands_the_messages(real: Any, run: Activation, cause: Cause) -> Any:
    return _unless(real, run, cause, Cause.MAX_ROUNDS, after=None)


@variants.add(serving.ending, breaks=claims.serving.no_run_is_stranded)
def send_after_a_withdrawal_is_stranded(real: Any, run: Activation, cause: Cause) -> Any:
    return _unless(real, run, cause, Cause.CANCEL, after=None)


@variants.add(serving.ending, breaks=claims.serving.hosts_bring_the_run_to_rest)
def sleeper_never_wakes(real: Any, run: Activation, cause: Cause) -> Any:
    return _unless(real, run, cause, Cause.WAIT, wake=None)


@variants.add(serving.ending, breaks=claims.serving.due_only_with_cause)
def failed_run_goes_on_for_its_messages(real: Any, run: Activation, cause: Cause) -> Any:
    return _unless(real, run, cause, Cause.ERROR, after=-1)


@variants.add(serving.ending, breaks=claims.serving.message_closes_what_is_open)
def endless_turn_keeps_a_message_waiting(real: Any, run: Activation, cause: Cause) -> Any:
    return _unless(real, run, cause, Cause.MAX_ROUNDS, closes=False)


@variants.add(serving.is_requeued, breaks=claims.serving.no_run_is_stranded)
def served_run_rests_between_two_attempts(real: Any, run: Activation, cause: Cause) -> Any:
    return False


@variants.add(inbox.on_delivered, breaks=claims.serving.message_closes_what_is_open)
def turn_is_closed_for_the_rounds_of_another(real: Any, run: Activation, *more: Any) -> Any:
    real(run, *more)
    run.has_later_turn = False


@variants.add(recording.note_asking, breaks=claims.serving.due_only_with_cause)
def early_message_closes_a_question(real: Any, run: Activation) -> Any:
    return None


@variants.add(opening.record_input, breaks=claims.serving.superseded_run_has_nothing_open)
def send_leaves_background_calls_open(real: Any, run: Activation, asked: Any, state: Any) -> Any:
    if serving.is_superseded(state):
        recording.close_calls(run, run.state.root)
    real(run, asked, schedule.initial)


@variants.add(opening.save_opening, breaks=claims.serving.withdrawn_message_starts_no_work)
def model_answers_a_withdrawn_message(real: Any, run: Activation, opened: Any) -> Any:
    real(run, opened._replace(opening=opened.opening._replace(only_if_due=False)))


@variants.add(inbox.next_in_all, breaks=claims.messages.queues_drain_as_set)
def opening_empties_the_queues(real: Any, run: Activation, root: Agent) -> Any:
    return list(run.letters.values())


@variants.add(inbox.next_in_all, breaks=claims.messages.messages_are_delivered_once_in_order)
def last_message_comes_first(real: Any, run: Activation, root: Agent) -> Any:
    return list(run.letters.values())[-1:]


@variants.add(letter.step, breaks=claims.serving.known_id_changes_nothing)
def resent_message_is_new(real: Any, state: Any, event: Any) -> Any:
    return real(letter.initial if state.phase is letter.Phase.DELIVERED else state, event)


@variants.add(serving.gives_up, breaks=claims.serving.crash_loop_ends)
def crashing_run_is_tried_for_ever(real: Any, opened: Any, state: Any) -> Any:
    return False


@variants.add(serving.gives_up, breaks=claims.serving.crash_loop_ends)
def new_message_is_given_up_untried(real: Any, opened: Any, state: Any) -> Any:
    return real(opened._replace(schedule=schedule.initial), state)


@variants.add(fold.is_progress, breaks=claims.serving.crash_loop_ends)
def finished_step_is_no_progress(real: Any, record: Any) -> Any:
    return record["k"] != "step" and real(record)


@variants.add(opening.save_giving_up, breaks=claims.serving.due_only_with_cause)
def run_that_is_given_up_stays_due(real: Any, run: Activation) -> Any:
    real(run)
    assert run.queued.proposal is not None
    run.queued.proposal = run.queued.proposal._replace(event=schedule.End(schedule.AT_ONCE))


@variants.add(giving_up.failure, breaks=claims.outside.lost_owner_is_recorded_first)
def failure_to_open_hides_a_crash(real: Any, *facts: Any) -> Any:
    return real(*facts)[-2:]


@variants.add(giving_up.after_failure, breaks=claims.serving.last_try_alone_gives_up)
def outage_of_the_store_fails_the_run(real: Any, failures: int, error: Any, limit: int) -> Any:
    return real(failures, Exception(), limit)


@variants.add(giving_up.failure, breaks=claims.serving.only_a_due_run_is_given_up)
def run_at_rest_is_given_up(real: Any, status: str, state: Any, served: Any, *more: Any) -> Any:
    return real(status, state, served._replace(phase=schedule.Phase.DUE), *more)


@variants.add(giving_up.dequeue, breaks=claims.serving.given_up_run_leaves_the_queue)
def worker_stops_the_run_of_another(real: Any, status: str, owner: Any, *more: Any) -> Any:
    return real(status, None, *more)


@variants.add(giving_up.dequeue, breaks=claims.serving.given_up_run_leaves_the_queue)
def given_up_run_looks_queued(real: Any, *facts: Any) -> Any:
    return real(*facts)._replace(fails=False)


@variants.add(serving.has_never_run, breaks=claims.serving.sent_run_has_its_instructions)
def failure_to_open_counts_as_a_start(real: Any, state: Any) -> Any:
    return False


@variants.add(recording.ask, breaks=claims.writes.readers_hear_only_of_what_is_saved)
def question_is_shown_before_it_is_saved(
    real: Any, run: Activation, *facts: Any, **more: Any
) -> Any:
    real(run, *facts, **more)
    run.commands.append(run.queued.events.pop())


@variants.add(writes.count, breaks=claims.writes.all_is_saved_at_the_end)
def message_of_a_doubtful_write_is_not_shown(real: Any, run: Activation) -> Any:
    real(run)
    if run.error is not None:
        run.commands = [each for each in run.commands if not isinstance(each, ShowMessage)]


SUBJECT = composition(
    "serving",
    "hand-overs, crash loops, limits, waking, and what a send closes",
    SCENARIOS,
    variants,
)
