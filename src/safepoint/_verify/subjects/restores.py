"""The engine with a checkpoint from any instant, which is restored, rewound to or forked."""

from typing import Any

from safepoint._engine import (
    fold,
    recording,
    restoring,
)
from safepoint._engine.rules import LoopRules
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.scenario import (
    START,
    Scenario,
    reply,
    role,
    use,
)
from safepoint._verify.explorer import LEGALITY
from safepoint._verify.variants import Variants
from safepoint.machines import lifecycle

_RESTORES = [e.TakesCheckpoint(), *map(e.Restores, ("restore", "rewind", "fork"))]
_PAY = use("pay", order=7)

SCENARIOS = [
    Scenario(
        role(reply("look"), reply(_PAY), reply(use("approved", order=7))),
        _RESTORES,
        keeps_journal=True,
    ),
    Scenario(role(reply(_PAY)), [*_RESTORES, e.FOLLOW_UP, e.AFTER_MODEL], 2, keeps_journal=True),
    Scenario(
        role(loop=LoopRules(1, 2)),
        [*_RESTORES, e.HostAsks("grant"), e.Prompts(iterations=1)],
        2,
        START._replace(iterations=1),
        keeps_journal=True,
    ),
    # The question is saved while its sibling runs, and so before the activation ends.
    Scenario(role(reply("approved", "look")), _RESTORES, keeps_journal=True),
    Scenario(role(reply(_PAY)), [*_RESTORES, e.ModelFails()], 2, keeps_journal=True),
]

variants = Variants()


@variants.add(restoring.attempts_in, breaks=claims.outside.restore_forgets_nothing_unasked)
def restore_overlooks_what_has_run(real: Any, life: Any) -> Any:
    return []


@variants.add(restoring.check_waiting, breaks=claims.outside.restore_forgets_nothing_unasked)
def restore_drops_a_waiting_message(real: Any, *facts: Any) -> Any:
    return None


@variants.add(restoring.cast_doubt, breaks=claims.calls.results_tell_the_truth)
def rewind_forgets_that_an_open_call_ran(real: Any, draft: Any, attempts: Any) -> Any:
    return None


@variants.add(restoring.guards_since, breaks=claims.calls.repeat_waits_for_a_person)
def rewind_forgets_what_was_done(real: Any, draft: Any, present: Any, attempts: Any) -> Any:
    return []


@variants.add(restoring.spent_since, breaks=claims.outside.rewind_keeps_what_was_spent)
def rewind_refunds_the_model_calls(real: Any, draft: Any, present: Any) -> Any:
    return []


@variants.add(restoring.fork, breaks=claims.outside.fork_inherits_nothing_under_way)
def fork_keeps_the_open_calls(real: Any, draft: Any) -> Any:
    restoring.seal(draft)


@variants.add(fold.APPLY["restored"], breaks=claims.outside.restored_run_is_at_rest)
def restored_run_stays_failed(real: Any, state: Any, record: Any) -> Any:
    before = state.lifecycle
    real(state, record)
    if before.phase is lifecycle.Status.FAILED:
        state.lifecycle = before


@variants.add(restoring.reopen, breaks=LEGALITY)
def active_run_is_opened_again(real: Any, draft: Any) -> Any:
    recording.add(draft.run, draft.checkpoint.transcript.begin)


SUBJECT = composition(
    "restores", "a checkpoint at any write, restored, rewound to or forked", SCENARIOS, variants
)
