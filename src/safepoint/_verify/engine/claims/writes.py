"""Claims about what is saved, and when."""

from safepoint._engine import commands
from safepoint._engine.writes import Batch
from safepoint._verify.engine.claims.declaring import (
    BODY_BEGINS,
    COMPACT_BEGINS,
    MODEL_BEGINS,
    POLL_BEGINS,
    claim,
    given,
)
from safepoint._verify.engine.world import World


def is_saved(world: World, agent: int) -> bool:
    return all(number != agent or kind in ("data", "host") for kind, number in world.unsaved)


def could_save(world: World) -> bool:
    """At most one write has failed, and nothing has kept the owner from making up for it."""
    return "opened" in world.facts and not world.facts & {"unwritable", "deposed", "out of step"}


@claim("H2", BODY_BEGINS)
def mark_is_saved_first(world: World, offer: commands.RunTool) -> bool:
    """A body begins only when the store says that it has started, and under the key that it has."""
    calls = world.stored.conversations[offer.agent].calls
    is_marked = any(call.id == offer.call.id and call.phase == "marked" for call in calls)
    return is_marked and world.deed(offer.agent, offer.call).key == offer.key


@claim("H1", MODEL_BEGINS, COMPACT_BEGINS)
def request_is_saved_and_ends_on_input(world: World, offer: commands.CallModel) -> bool:
    """A model is sent what the store holds: each call has its result, and no reply comes last."""
    conversations = world.stored.conversations
    return offer.agent < len(conversations) and (
        conversations[offer.agent].tail == "input" and is_saved(world, offer.agent)
    )


@claim("K1", "write begins")
def write_takes_all_that_is_unsaved(world: World, batch: Batch) -> bool | None:
    """One write at a time holds each unsaved record once, in order, before any that has
    conditions.
    """
    if "out of step" in world.facts:  # the store will refuse it
        return None
    kinds = tuple((record["k"], record.get("n", 0)) for record in batch.records)
    proposed = {kind for kind, _ in kinds[len(world.unsaved) :]}
    return (
        world.write is None
        and kinds[: len(world.unsaved)] == world.unsaved
        and proposed <= {"user", "custom", "loop", "end"}
    )


@claim("H9", "write begins")
def failed_write_is_read_back_first(world: World, batch: Batch) -> bool | None:
    """After a failed write, nothing is written until the owner knows whether it landed."""
    return given("write failed" in world.facts, "in doubt" not in world.facts)


@claim("C12", commands.End)
def all_is_saved_at_the_end(world: World, end: commands.End) -> bool | None:
    """Memory holds only what the store accepted, and all of it, even after one failed write."""
    is_level = not (world.unsaved or world.uncounted or world.unshown)
    return given(could_save(world), is_level and world.stored.end is not None)


@claim("K1", commands.End)
def journal_folds_to_the_state(world: World, end: commands.End) -> bool | None:
    """A resume finds the very state in which the activation ended.

    So if it has opened, and ends with no error, the next activation may go on with that state.
    """
    assert world.engine is not None
    is_saved = could_save(world) or (end.error is None and "opened" in world.facts)
    return given(is_saved, world.check.forks.live_state(world.engine) == world.disk)


@claim("H2", commands.ShowResult, commands.ShowQuestion, commands.ShowMessage)
def readers_hear_only_of_what_is_saved(world: World, shown: object) -> bool:
    """A result, a question or a message is announced once it is durable, and not before."""
    return world.unshown > 0


@claim("H2", "each step")
def result_does_not_wait_for_its_batch(world: World) -> bool | None:
    """While one call of a batch runs, a write is on its way for each result of the others."""
    if not (world.running and world.unsaved) or "write failed" in world.facts:
        return None
    agents = [job.command.agent for job in world.running if job.kind == "RunTool"]
    is_writing = world.write is not None or any(job.kind == "Write" for job in world.pending)
    return given(any(("result", agent) in world.unsaved for agent in agents), is_writing)


@claim("K2", "write begins")
def host_data_joins_the_next_write(world: World, batch: Batch) -> bool | None:
    """What the host has changed in `data` is in the next write that begins."""
    has_data = any(record["k"] == "data" for record in batch.records)
    return given(has_data or world.data_is_edited, not world.data_is_edited)


@claim("R2", commands.AnswerHost)
def host_is_told_the_truth(world: World, answer: commands.AnswerHost) -> bool:
    """The host's change is saved when it is told so, and is too late only when the run is
    let go.
    """
    if answer.too_late:
        return "released" in world.facts
    if answer.error is not None:
        return "write failed" in world.facts or answer.ticket in ("grant", "bad grant")
    return answer.ticket != "bad grant" and (answer.ticket != "set state" or "host" in world.facts)


@claim("S1", POLL_BEGINS)
def slow_hooks_risk_nothing(world: World, offer: commands.PollHooks) -> bool | None:
    """A reply is saved before a hook that may wait is run."""
    may_wait = any(world.role(owner).rules.hooks_may_wait for owner, _ in offer.owners)
    return given(may_wait, ("reply", offer.agent) not in world.unsaved)
