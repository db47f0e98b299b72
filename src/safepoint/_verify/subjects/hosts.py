"""Two hosts, a sender, a stop and a crash, all racing for one run."""

from typing import Any

from safepoint._engine import outside, saving, serving
from safepoint._engine.activation import Activation, Stage
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import Role, Scenario, reply, role
from safepoint._verify.variants import Variants
from safepoint.machines import ownership, schedule

_DYING_CANCEL = e.CANCEL._replace(dies=True)
_STALE_PAUSE = e.StopsThroughStore(e.PAUSE.request, is_stale=True)
_PAYER = role(reply("pay"))


def _all_of(root: Role, *disturbances: Any) -> Scenario:
    """Each may happen once, in any order and at any instant."""
    kinds = len(set(map(type, disturbances)))
    return Scenario(root, disturbances, kinds, deepens=False, max_attempts=3, each_once=True)


SCENARIOS = [
    _all_of(role(), e.SEND, _DYING_CANCEL, e.Crashes(), e.HostIsTakenForDead()),
    _all_of(role(), e.SEND, _DYING_CANCEL, e.Crashes(), e.HostComesLate()),
    _all_of(role(), e.SEND, e.CANCEL, _STALE_PAUSE, e.Crashes()),
    _all_of(_PAYER, e.SEND, _DYING_CANCEL, e.Crashes()),
    _all_of(_PAYER, e.SEND, e.HostIsTakenForDead()),
]

variants = Variants()


@variants.add(schedule.step, breaks=claims.serving.due_only_with_cause, fix="V2")
def stop_is_only_a_letter(real: Any, state: Any, event: Any) -> Any:
    return (state, ()) if isinstance(event, schedule.Stop) else real(state, event)


@variants.add(serving.resuming, breaks=claims.serving.host_resumes_no_stopped_run)
def host_trusts_its_look(real: Any, opened: Any) -> Any:
    return schedule.Resume()


@variants.add(saving.on_written, breaks=claims.writes.request_is_saved_and_ends_on_input)
def overtaken_host_goes_on(real: Any, run: Activation, accepted: bool) -> Any:
    real(run, accepted or run.stage is Stage.OPENING)


@variants.add(serving.is_due, breaks=claims.outside.bad_resume_is_refused_and_no_other)
def late_host_goes_by_the_status(real: Any, status: str, state: Any, served: Any, now: int) -> Any:
    return real(status, state, schedule.initial, now)


@variants.add(schedule.is_for_messages, breaks=claims.serving.no_run_is_stranded, fix="V1")
def send_is_lost_in_the_runs_end(real: Any, state: Any, event: Any) -> Any:
    return False


@variants.add(schedule.step, breaks=claims.ends.ends_only_with_cause)
def delivered_message_counts_as_withdrawn(real: Any, state: Any, event: Any) -> Any:
    return (state, ()) if isinstance(event, schedule.Deliver) else real(state, event)


@variants.add(outside.is_still_stopped, breaks=claims.serving.later_send_outranks_a_stop)
def stop_is_seen_through_after_a_send(real: Any, served: Any) -> Any:
    return True


@variants.add(serving.is_at_rest, breaks=claims.serving.wait_returns_exactly_at_rest)
def crashed_run_counts_as_at_rest(real: Any, status: str, owner: Any, served: Any, now: int) -> Any:
    return real(status, owner, schedule.initial, now)


@variants.add(ownership.is_owner, breaks=claims.serving.former_owner_changes_nothing)
def any_token_will_do(real: Any, state: Any, event: Any) -> Any:
    return True


SUBJECT = composition(
    "hosts",
    "two hosts, a sender, a stop and a crash",
    SCENARIOS,
    variants,
    [claims.serving.two_hosts_after_a_send_a_stop_and_a_crash],
)
