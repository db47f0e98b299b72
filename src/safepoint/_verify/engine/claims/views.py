"""Claims about shortening what a model is sent."""

from safepoint._engine import commands
from safepoint._engine.writes import Batch
from safepoint._journal.records import Record
from safepoint._verify.engine import models
from safepoint._verify.engine.claims.declaring import (
    COMPACT_BEGINS,
    MODEL_BEGINS,
    claim,
    given,
    situation,
)
from safepoint._verify.engine.world import World


def _is_due(world: World, agent: int) -> bool:
    """Whether `compact` is to have the view ahead of a model call."""
    rules, view = models.compact_rules(world, agent), world.stored.conversations[agent].view
    if rules is None or rules.at_tokens is None:
        return rules is not None
    return view.size >= rules.at_tokens and 4 * view.droppable >= view.size


@claim("M2", MODEL_BEGINS)
def results_are_clipped_as_set(world: World, offer: commands.CallModel) -> bool | None:
    """The saved view has the `max_result` of the agent that is now running."""
    saved = world.stored.conversations[offer.agent].view.limit
    wanted = world.role(offer.agent).rules.max_result
    is_lifted = "without its limit" in world.facts and not offer.agent
    return given(saved or wanted, saved == (None if is_lifted else wanted))


@claim("M2", MODEL_BEGINS)
def refused_request_is_not_sent_again(world: World, offer: commands.CallModel) -> bool | None:
    """After a refusal the saved view is shorter, and has no result left that could be clipped."""
    refused, view = world.coming(offer.agent).refused, world.stored.conversations[offer.agent].view
    return None if refused is None else view.size < refused and not view.excess


@claim("M2", "overflow")
def media_are_left_out_last(world: World, overflow: Record) -> bool | None:
    """A result's media go only at the third refusal, or when nothing else can be shortened."""
    agent = overflow.get("n", 0)
    coming, view = world.coming(agent), world.stored.conversations[agent].view
    is_last = coming.refusals == models.MOST_REFUSALS
    has_other_ways = view.excess or coming.needs_compacting
    return given("drops_media" in overflow, view.has_media and (is_last or not has_other_ways))


@claim("M2", MODEL_BEGINS)
def last_try_has_no_media(world: World, offer: commands.CallModel) -> bool | None:
    """No refusal ends a run while its results still have media."""
    is_last = world.coming(offer.agent).refusals == models.MOST_REFUSALS
    return given(is_last, not world.stored.conversations[offer.agent].view.has_media)


@claim("M3", COMPACT_BEGINS)
def compacts_only_with_cause(world: World, offer: commands.Compact) -> bool:
    """It takes a view that is due, or a refusal that clipping does not halve. A summary is paid
    for once.
    """
    coming = world.coming(offer.agent)
    if models.summarizes(world, offer.agent) and coming.is_compacted:
        return False
    return coming.needs_compacting or _is_due(world, offer.agent)


@claim("M3", MODEL_BEGINS)
def compact_has_the_view_first(world: World, offer: commands.CallModel) -> bool | None:
    """The user's function sees each request, and a summary that is due is made before it."""
    coming = world.coming(offer.agent)
    is_owed = _is_due(world, offer.agent) and not (coming.is_compacted or coming.refusals)
    return given(models.compact_rules(world, offer.agent), not (is_owed or coming.needs_compacting))


@claim("M3", COMPACT_BEGINS)
def only_a_refusal_makes_it_cut_deeper(world: World, offer: commands.Compact) -> bool:
    """`compact` hears of a refusal once. Each further one halves `keep`, or the text to sum up."""
    coming, rules = world.coming(offer.agent), models.compact_rules(world, offer.agent)
    assert rules is not None
    keep = rules.keep // 2 ** (coming.refusals - 1) if coming.needs_compacting else rules.keep
    return offer[-3:] == (keep, coming.needs_compacting, coming.halvings)


@claim("M3", "write lands")
def summary_is_saved_with_its_bill(world: World, batch: Batch) -> bool | None:
    """A finished summary and its usage are in one write, so no crash has it paid for twice."""
    agents = {
        kind: [each.get("n", 0) for each in batch.records if each["k"] == kind]
        for kind in ("summary", "view")
    }
    finished = [n for n in agents["summary"] if world.coming(n).is_compacted]
    viewed = [n for n in agents["view"] if models.summarizes(world, n)]
    return given(finished or viewed, finished == viewed)


@situation(COMPACT_BEGINS)
def third_refusal_is_summarized(world: World, offer: commands.Compact) -> bool | None:
    return given(world.coming(offer.agent).refusals == models.MOST_REFUSALS, True)


@situation("crash")
def crash_with_a_saved_summary(world: World) -> bool | None:
    coming = world.coming(0)
    return given(models.summarizes(world, 0) and coming.is_compacted and not coming.bill, True)
