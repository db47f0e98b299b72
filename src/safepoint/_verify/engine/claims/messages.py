"""Claims about the inbox, and the managed loop."""

from safepoint._engine import commands
from safepoint._engine.writes import Batch
from safepoint._journal.records import Record
from safepoint._verify.engine.claims.declaring import MODEL_BEGINS, claim, given, goal
from safepoint._verify.engine.claims.ends import OTHERS_WORK, has_failed
from safepoint._verify.engine.people import GARBLED_COMMAND
from safepoint._verify.engine.stored import Stored, after
from safepoint._verify.engine.world import Letter, World
from safepoint.machines.loop import Refusal


def _is_cancelling(world: World) -> bool:
    return 0 in world.interrupted or any(agent == 0 for agent, _ in world.requests)


@claim("Q1", "write lands")
def messages_are_delivered_once_in_order(world: World, batch: Batch) -> bool | None:
    """The messages that a write takes are the head of their queue, and each joins the
    history once.
    """
    taken = [letter for letter in world.messages_in(world.inbox) if letter.id in batch.take]
    delivered = [r["id"] for r in batch.records if r["k"] in ("user", "custom") and "id" in r]
    if not taken:
        return given(delivered, False)
    new = [letter.id for letter in taken if letter.id not in world.stored.delivered]
    return delivered == new and all(
        each == world.messages_in(world.inbox, queue)[: len(each)]
        for queue, each in _by_queue(taken).items()
    )


def _by_queue(letters: list[Letter]) -> dict[str, list[Letter]]:
    return {x.queue: [each for each in letters if each.queue == x.queue] for x in letters}


@claim("Q3", "write lands")
def queues_drain_as_set(world: World, batch: Batch) -> bool | None:
    """A queue that drains singly gives one message, or all up to the last that asks for a cut."""
    taken = [letter for letter in world.messages_in(world.inbox) if letter.id in batch.take]
    singly = [x for queue, x in _by_queue(taken).items() if queue in world.role(0).rules.singly]
    finishes = any(record["k"] == "finish" and "n" not in record for record in batch.records)
    return given(singly, all(_is_one_helping(world, each, finishes) for each in singly))


def _is_one_helping(world: World, taken: list[Letter], finishes: bool) -> bool:
    is_second = taken[0].queue == "steer" and "steered" in world.facts and not taken[-1].cuts
    is_owed_a_reply = world.stored.conversations[0].tail != "answer" and not finishes
    return (len(taken) == 1 or taken[-1].cuts) and not (is_second and is_owed_a_reply)


@claim("Q3", "write lands")
def follow_ups_come_last(world: World, batch: Batch) -> bool | None:
    """Follow-ups are delivered only when the run would otherwise complete, or in place of what a
    send has closed.
    """
    if not any(record.get("via") == "follow_up" for record in batch.records):
        return None
    if batch.status == "running":
        return "prompted" in world.facts
    held, may_deliver = world.stored, False
    for record in batch.records:
        is_follow_up = record.get("via") == "follow_up"
        may_deliver = held.conversations[0].tail == "answer" or (may_deliver and is_follow_up)
        if is_follow_up and not may_deliver:
            return False
        held, may_deliver = after(held, record), is_follow_up
    return True


@claim("Q2", MODEL_BEGINS)
def steering_comes_first(world: World, offer: commands.CallModel) -> bool | None:
    """Steering is delivered before the next model call, unless a cancel wins over a cut."""
    waiting = world.messages_in(world.heard, "steer")
    if offer.agent or not waiting:
        return given(not offer.agent and "steered" in world.facts, True)
    if any(letter.cuts for letter in waiting):
        return _is_cancelling(world)
    return "steer" in world.role(0).rules.singly and "steered" in world.facts


@claim("O4", MODEL_BEGINS)
def spent_requests_leave_the_inbox(world: World, offer: commands.CallModel) -> bool | None:
    """A cancel that has been carried out takes up no room while the run goes on."""
    spent = [letter.id for letter in world.heard.letters if letter.request is not None]
    dropping = [job.command.id for job in world.pending if job.kind == "DropLetter"]
    return given("remote" in world.facts, set(spent) <= set(dropping))


@goal("Q2", *OTHERS_WORK)
def cut_needs_no_help(world: World) -> bool:
    """A message that asks for a cut ends the round, though the model and the tools stall."""
    is_cutting = any(
        letter.cuts and letter in world.inbox.letters for letter in world.heard.letters
    )
    is_free = not (_is_cancelling(world) or has_failed(world) or world.role(0).cap)
    return is_cutting and is_free and any(job.command.agent == 0 for job in world.running)


@claim("L6", MODEL_BEGINS)
def each_round_is_charged_once(world: World, offer: commands.CallModel) -> bool | None:
    """Under a managed loop, each of the root's model calls has been admitted exactly once."""
    return given(
        not offer.agent and "loop from the start" in world.facts, world.stored.charges == 1
    )


@claim("L6", "write has landed")
def loop_runs_every_iteration(world: World, batch: Batch, before: Stored) -> bool | None:
    """A run completes only when its loop has no iteration open, and has ended."""
    loop = world.check.forks.state(world.disk).loop if batch.status == "completed" else None
    if loop is None or loop.generation is None:
        return None
    was_cut_short = loop.core.phase in ("stopped", "budget_exhausted")
    is_whole = loop.core.completed == loop.core.max_iterations
    return (
        is_whole
        if not was_cut_short
        else bool(world.lasting & {"loop stopped"}) or world.messages > 0
    )


@claim("L8", "write lands")
def command_and_verdict_share_a_write(world: World, batch: Batch) -> bool | None:
    """A supervisor's letter leaves the inbox only in the write that saves the answer to it."""
    waiting = [letter.id for letter in world.inbox.letters if letter.queue == "control"]
    taken = [each for each in waiting if each in batch.take]
    verdicts = [record["id"] for record in batch.records if record["k"] == "verdict"]
    # A letter that was withdrawn too late still gets its verdict, in the next write.
    return given(taken, taken == [each for each in verdicts if each in waiting])


@claim("L1", "verdict")
def garbled_command_is_refused(world: World, verdict: Record) -> bool | None:
    """A command that is not a JSON object is refused as invalid, with or without a grant."""
    sent = [letter.body for letter in world.inbox.letters if letter.id == verdict["id"]]
    return given(GARBLED_COMMAND in sent, verdict["reply"].get("error") == Refusal.INVALID)


@claim("L9", "verdict")
def commands_apply_between_rounds(world: World, verdict: Record) -> bool:
    """A supervisor's command never comes between a round's charge and its last result."""
    return world.stored.conversations[0].tail != "calls" and not world.stored.charges
