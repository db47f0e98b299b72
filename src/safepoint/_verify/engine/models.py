"""The models and the user's compaction function: how their calls begin, fail and end.

Whether an error has to stand is worked out here from the rules, and never asked of the engine.
"""

from collections.abc import Iterator
from typing import Any

from safepoint._engine import inputs
from safepoint._engine.commands import CallModel, Compact, Measure
from safepoint._engine.rules import CompactRules, RetryRules
from safepoint._journal.models import ModelRef
from safepoint._messages import ToolCall, Usage
from safepoint._verify.engine import events
from safepoint._verify.engine.attempts import (
    FAILURES,
    WITH_TEXT,
    Attempts,
    Bill,
    Coming,
    Fault,
    after_failure,
)
from safepoint._verify.engine.scenario import ANSWER
from safepoint._verify.engine.snapshots import Sealed
from safepoint._verify.engine.views import CHART
from safepoint._verify.engine.world import Job, World

# Errors are told apart by identity, so there is one of each.
MODEL_ERROR, FUNCTION_ERROR = ConnectionError("the model fails"), RuntimeError("compact raises")
STREAMS = ("CallModel", "Compact")
MOST_REFUSALS, MOST_HALVINGS = 3, 5
TEXT = "Half"


class _Range(list[int]):
    """Positions of the old view. A record needs a list, and an input has to be hashable."""

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(tuple(self))


_PROMPT = _Range([0, 1])
_MARK = Sealed(role="user", parts=["Left out."], synthetic=True)
_MARK_WITH_CHART = Sealed(role="user", parts=["Left out.", ["media", CHART["digest"]]])
_KEPT = Sealed(role="user", parts=["A round."])


def retry_rules(world: World, agent: int) -> RetryRules | None:
    own, parent = world.role(agent).rules.retry, world.stored.conversations[agent].parent
    inherited = None if own or parent is None else retry_rules(world, parent)
    return own or (inherited and inherited._replace(fallbacks=()))


def compact_rules(world: World, agent: int) -> CompactRules | None:
    return world.role(agent).rules.compact


def summarizes(world: World, agent: int) -> bool:
    rules = compact_rules(world, agent)
    return rules is not None and rules.at_tokens is not None


def calls_a_model(world: World, job: Job) -> bool:
    return job.kind == "CallModel" or summarizes(world, job.command.agent)


def _update(world: World, agent: int, **changes: Any) -> None:
    world.set_coming(agent, world.coming(agent)._replace(**changes))


def outcomes(world: World, job: Job) -> Iterator[Any]:
    """How a stream or a compaction that nothing disturbs may end."""
    agent = job.command.agent
    role, conversation = world.role(agent), world.stored.conversations[agent]
    if not calls_a_model(world, job):
        yield events.Compacts(job, shortens=False)
        yield from [events.Compacts(job)] * bool(conversation.view.rounds)
        return
    made, round_ = conversation.model_calls + conversation.summaries, conversation.replies
    for fault in role.faults[made] if made < len(role.faults) else [None]:
        if fault is not None:
            yield events.ModelFailsAsScripted(agent, fault)
        elif job.kind == "Compact":
            yield events.Compacts(job)
        else:
            replies = role.script[round_] if round_ < len(role.script) else [ANSWER]
            yield from (events.ModelReplies(agent, reply) for reply in replies)


def note_beginning(world: World, job: Job) -> None:
    agent = job.command.agent
    if job.kind == "CallModel":
        _update(world, agent, refused=None)
    elif calls_a_model(world, job):
        world.judge("summary begins", job.command)
        world.summaries_made = tuple(sorted([*world.summaries_made, agent]))
        world.cleared -= {agent}


def note_backoff_over(world: World, agent: int) -> None:
    _update(world, agent, backoff=None)


def note_discard(world: World, agent: int) -> None:
    _update(world, agent, unannounced=None)


def note_whole_reply(world: World, offer: CallModel) -> None:
    bill, named = _bill(world, offer), named_model(world, offer.agent)
    world.set_coming(offer.agent, Coming(bill=Bill("reply", named.name) if named else bill))


def named_model(world: World, agent: int) -> ModelRef | None:
    manner = world.role(agent).manner
    return None if manner is None else manner.model


def _bill(world: World, offer: CallModel | Compact, is_discarded: bool = False) -> Bill:
    retry, compact = retry_rules(world, offer.agent), compact_rules(world, offer.agent)
    by = None if retry is None or offer.fallback is None else retry.fallbacks[offer.fallback].name
    if isinstance(offer, CallModel):
        return Bill("reply", by, is_discarded)
    assert compact is not None
    own = compact.model.name if compact.model else world.stored.conversations[offer.agent].model
    return Bill("summary", by or own)


def fail(world: World, agent: int) -> None:
    lineage = world.stored.lineage(agent)
    world.failed |= {next((n for n in lineage if world.stored.conversations[n].background), 0)}


# Streams that do not come to their end


def on_failure(world: World, job: Job, fault: Fault) -> inputs.Input:
    offer, agent = job.command, job.command.agent
    if not calls_a_model(world, job):
        world.failed |= {0}
        return inputs.Compacted(agent, False, error=FUNCTION_ERROR)
    coming, failure, is_reply = world.coming(agent), FAILURES[fault], job.kind == "CallModel"
    attempts = coming.reply if is_reply else coming.summary
    again, goes_on = after_failure(attempts, retry_rules(world, agent), failure), True
    has_a_view = world.role(agent).manner is None
    if failure.too_long and is_reply and has_a_view and coming.refusals < MOST_REFUSALS:
        size = world.stored.conversations[agent].view.size
        _update(world, agent, refusals=coming.refusals + 1, refused=size, is_compacted=False)
        _update(world, agent, is_weighed=False)
    elif failure.too_long and not is_reply and coming.halvings < MOST_HALVINGS:
        _update(world, agent, halvings=coming.halvings + 1)
    elif again is not None:
        _update(world, agent, **{"reply" if is_reply else "summary": again[0]}, backoff=again[1])
        world.set_place(agent, "boundary")
        if is_reply:
            _update(world, agent, unannounced=TEXT if fault in WITH_TEXT else "")
    else:
        goes_on = False
        fail(world, agent)
    _update(world, agent, bill=_bill(world, offer, is_discarded=goes_on))
    replied = _broken_off(world, job, fault in WITH_TEXT, MODEL_ERROR, is_kept=not goes_on)
    replied = replied._replace(overlong=fault is Fault.PAST_A_LIMIT, failure=failure)
    return replied if is_reply else inputs.Compacted(agent, False, call=replied, error=MODEL_ERROR)


def on_giving_way(world: World, job: Job, with_something: bool) -> inputs.Input:
    """What an aborted stream raises looks as if it might pass. A function may return regardless."""
    offer, agent = job.command, job.command.agent
    if not calls_a_model(world, job):
        if with_something:
            return on_compacted(world, job, bool(world.stored.conversations[agent].view.rounds))
        return inputs.Compacted(agent, False, error=FUNCTION_ERROR)
    error = MODEL_ERROR if with_something else None
    replied = _broken_off(world, job, with_something, error, is_kept=True)
    if with_something and retry_rules(world, agent):
        replied = replied._replace(failure=FAILURES[Fault.FOR_NOW])
    if job.kind == "CallModel":
        world.set_coming(agent, Coming(bill=_bill(world, offer)))
        return replied
    _update(world, agent, bill=_bill(world, offer))
    return inputs.Compacted(agent, False, call=replied, error=error)


def _broken_off(
    world: World, job: Job, has_text: bool, error: BaseException | None, is_kept: bool
) -> inputs.Replied:
    agent = job.command.agent
    if job.kind == "CallModel":
        world.set_place(agent, "boundary")
        world.facts |= {f"agent {agent} has streamed text"} if has_text and is_kept else set()
    parts = (TEXT, ToolCall("half", "pay", "{}")) if has_text else ()
    return inputs.Replied(agent, parts, False, Usage(1, 0) if has_text else None, None, error)


# Shortening the view


def on_measure(world: World, asked: Measure) -> inputs.Measured:
    agent, view = asked.agent, world.stored.conversations[asked.agent].view
    clipped = view._replace(excess=0).size
    if world.coming(agent).refused is not None and not world.coming(agent).is_weighed:
        _update(world, agent, is_weighed=True)
        can_compact = compact_rules(world, agent) and (view.rounds or not summarizes(world, agent))
        _update(world, agent, needs_compacting=bool(can_compact) and 2 * clipped > view.size)
        if not (can_compact or view.excess or view.has_media or _was_shortened(world, agent)):
            fail(world, agent)
    droppable = view.droppable if summarizes(world, agent) else 0
    size = inputs.Measured(agent, view.size, view.size, droppable)
    return size._replace(clipped=clipped, has_media=view.has_media) if asked.was_refused else size


def _was_shortened(world: World, agent: int) -> bool:
    return world.stored.conversations[agent].view.size != world.coming(agent).refused


def on_compacted(world: World, job: Job, shortens: bool) -> inputs.Compacted:
    """After a refusal half of the rounds stay, so that there is something to shorten again."""
    offer, agent = job.command, job.command.agent
    view, was_refused = world.stored.conversations[agent].view, world.coming(agent).needs_compacting
    if was_refused and not (shortens or view.has_media or _was_shortened(world, agent)):
        fail(world, agent)
    _update(world, agent, summary=Attempts(), halvings=0, is_compacted=True, needs_compacting=False)
    if not shortens:
        return inputs.Compacted(agent, True)
    kept = (_KEPT,) * (view.rounds // 2 if was_refused else 0)
    if not calls_a_model(world, job):
        return inputs.Compacted(agent, True, (_PROMPT, _MARK_WITH_CHART, *kept), (Sealed(CHART),))
    _update(world, agent, bill=_bill(world, offer))
    call = inputs.Replied(agent, ("A summary.",), True, Usage(view.size, 1))
    return inputs.Compacted(agent, True, (_PROMPT, _MARK, *kept), call=call)
