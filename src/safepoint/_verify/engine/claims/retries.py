"""Claims about model calls that fail, and are made again."""

from safepoint._engine import commands
from safepoint._engine.commands import BACKOFF, Timer
from safepoint._journal.records import Record
from safepoint._verify.engine import events, models
from safepoint._verify.engine.claims.declaring import (
    MODEL_BEGINS,
    SUMMARY_BEGINS,
    claim,
    given,
    goal,
    situation,
)
from safepoint._verify.engine.claims.writes import could_save
from safepoint._verify.engine.world import World

ModelCall = commands.CallModel | commands.Compact


@claim("E4", MODEL_BEGINS, SUMMARY_BEGINS)
def each_model_has_its_attempts(world: World, offer: ModelCall) -> bool | None:
    """Each reply and each summary has all attempts of its own model, and then of each fallback."""
    coming, rules = world.coming(offer.agent), models.retry_rules(world, offer.agent)
    attempts = coming.reply if isinstance(offer, commands.CallModel) else coming.summary
    return given(rules or offer.retry, (offer.fallback, offer.retry) == (attempts.fallback, rules))


@claim("E4", MODEL_BEGINS, SUMMARY_BEGINS)
def backoff_is_sat_out(world: World, offer: ModelCall) -> bool | None:
    """A model that has failed is not called again until the backoff is over, or the agent stops."""
    return given(models.retry_rules(world, offer.agent), not world.coming(offer.agent).backoff)


@claim("E4", commands.SetTimer)
def backoff_doubles_or_is_as_asked(world: World, set_: commands.SetTimer) -> bool | None:
    """A backoff doubles up to `max_wait`, or is the Retry-After. A fallback is tried with none."""
    if set_.timer.slot != BACKOFF:
        return None
    bounds = world.coming(set_.timer.agent).backoff
    return bounds is not None and bounds[0] <= set_.seconds <= bounds[1]


@claim("E4", "reply")
def failed_attempt_leaves_no_text(world: World, reply: Record) -> bool | None:
    """Of an attempt that is made again, neither text nor a call joins the history."""
    bill = world.coming(reply.get("n", 0)).bill
    return given(bill and bill.is_discarded, "cut" in reply and not reply["parts"])


@claim("E4", commands.ShowDiscard, "reply")
def readers_hear_of_each_discard(world: World, what: commands.ShowDiscard | Record) -> bool | None:
    """Readers are told once of each attempt that is made again, with the text that they had."""
    if isinstance(what, commands.ShowDiscard):
        return world.coming(world.agent_at(what.address)).unannounced == what.text
    return given(world.coming(what.get("n", 0)).unannounced is not None, False)


@claim("H6", "reply", "summary")
def bill_names_the_model_that_served(world: World, record: Record) -> bool:
    """Each record of a model call is of one that was made, and names its fallback or summarizer."""
    bill = world.coming(record.get("n", 0)).bill
    return bill is not None and (record["k"], record.get("by", [None])[-1]) == bill[:2]


@claim("H6", MODEL_BEGINS, SUMMARY_BEGINS, commands.End)
def every_attempt_is_on_the_bill(world: World, what: ModelCall | commands.End) -> bool | None:
    """Each model call, failed or not, is saved before the agent's next one and before the end."""
    if isinstance(what, commands.End):
        return given(could_save(world), all(each.bill is None for _, each in world.comings))
    return world.coming(what.agent).bill is None


@goal("E4", events.BackoffEnds)
def stop_does_not_sit_out_a_backoff(world: World) -> bool:
    """The backoff of a reply or a summary is a safe point in every mode."""
    agents = [timer.agent for timer, _ in world.timers if timer.slot == BACKOFF]
    return any(any(world.requests_for(agent)) for agent in agents)


@situation(MODEL_BEGINS)
def second_fallback_serves(world: World, offer: commands.CallModel) -> bool | None:
    return given(offer.fallback == 1, True)


@situation(commands.ClearTimer)
def child_stops_in_its_backoff(world: World, cleared: commands.ClearTimer) -> bool | None:
    return given(cleared.timer == Timer(1, BACKOFF), True)
