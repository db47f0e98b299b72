"""The engine with checkpoints from before a message, and rewinds across steps, waits and edits."""

from collections.abc import Sequence
from typing import Any

from safepoint._engine import guards, repeats, restoring, resumables, rewinding
from safepoint._engine.rules import LoopRules
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.composition import composition
from safepoint._verify.engine.contents import IMPORTING
from safepoint._verify.engine.scenario import START, Role, Ruling, Scenario, order, reply, role, use
from safepoint._verify.variants import Variants

_BACK = [e.GoesBack("rewind"), e.GoesBack("fork")]
_RESTORES = [e.TakesCheckpoint(), *map(e.Restores, ("restore", "rewind", "fork"))]
_PAY, _REFUSED = use("pay", order=7), use("refused_put", order=7)


def _kept(root: Role, disturbances: Sequence[Any], **options: Any) -> Scenario:
    return Scenario(root, disturbances, keeps_journal=True, refuses=False, deepens=False, **options)


SCENARIOS = [
    _kept(role(), _BACK[:1], start=IMPORTING),
    _kept(role(reply(_PAY, "look")), _BACK),
    _kept(role(reply(use("order", order=7))), _BACK),
    _kept(role(reply("worker"), background={"worker": role()}), _BACK[:1]),
    _kept(role(loop=LoopRules(1, 2)), _BACK[:1], start=START._replace(iterations=1)),
    _kept(role(reply(_PAY), policy={"7": Ruling(arguments=order(8))}), _BACK),
    _kept(role(reply(use("approved", order=7))), _RESTORES, edits=[order(8)]),
    _kept(role(reply(use("invoice", order=7))), _RESTORES),
    # A later call does the work of one that came to nothing.
    _kept(role(reply(_REFUSED), reply(_REFUSED)), _BACK),
    *(
        _kept(role(reply(each), reply(each)), [*_RESTORES[::2], e.Prompts()], budget=2)
        for each in (use("asking", order=7), use("approved", order=7))
    ),
]

variants = Variants()


@variants.add(rewinding.up_to, breaks=claims.steps.checkpoint_ends_before_its_message)
def checkpoint_keeps_its_message(real: Any, life: Any, index: int) -> Any:
    return real(life, index + 1)


@variants.add(rewinding.before, breaks=claims.calls.repeat_waits_for_a_person)
def checkpoint_is_a_plain_prefix(real: Any, life: Any, index: int, run_id: str) -> Any:
    saved = real(life, index, run_id)
    return [*saved[:-1], saved[-1] | {"unknown": []}]


@variants.add(restoring.void_keys, breaks=claims.calls.repeat_takes_the_key_that_acted)
def failed_call_counts_like_any_other(real: Any, *facts: Any) -> Any:
    return []


@variants.add(guards.on_restore, breaks=claims.calls.repeat_takes_the_key_that_acted)
def old_approval_covers_the_repeat(real: Any, *facts: Any) -> Any:
    return None


@variants.add(repeats.is_new, breaks=claims.calls.repeat_takes_the_key_that_acted)
def revived_call_keeps_its_key(real: Any, run: Any, revived: Any, repeat: Any) -> Any:
    return not revived.attempts


@variants.add(resumables.kept, breaks=claims.steps.step_acts_at_most_once)
def rewind_forgets_the_steps(real: Any, state: Any) -> Any:
    return (kept := real(state)) and kept | {"steps": []}


@variants.add(resumables.kept, breaks=claims.steps.wake_time_is_fixed)
def rewind_forgets_the_waits(real: Any, state: Any) -> Any:
    return (kept := real(state)) and kept | {"waits": []}


@variants.add(resumables.allow_again, breaks=claims.steps.wake_time_is_fixed)
def repeat_forgets_every_wait(real: Any, state: Any, key: str) -> Any:
    real(state, key)
    state.tool_waits = {}


@variants.add(resumables.allow_again, breaks=claims.steps.wait_gives_what_is_saved)
def repeat_times_out_at_once(real: Any, state: Any, key: str) -> Any:
    waits = state.tool_waits
    real(state, key)
    state.tool_waits = waits


SUBJECT = composition(
    "rewinds", "going back before a message, and across steps, waits and edits", SCENARIOS, variants
)
