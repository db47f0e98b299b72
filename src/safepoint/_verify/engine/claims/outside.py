"""Claims about resumes, other processes and checkpoints."""

from safepoint._engine import commands, outside
from safepoint._engine.inputs import Edited
from safepoint._engine.outside import Route
from safepoint._engine.writes import Batch
from safepoint._journal.records import Record
from safepoint._verify.engine import events, hosts, signals, store
from safepoint._verify.engine.claims.declaring import MODEL_BEGINS, claim, given
from safepoint._verify.engine.claims.ends import has_failed
from safepoint._verify.engine.scenario import MODEL, OTHER_MODEL
from safepoint._verify.engine.stored import Stored
from safepoint._verify.engine.world import World


def _must_be_refused(world: World) -> bool:
    asked, stored = world.asked, world.stored
    assert asked is not None
    if asked.answers and "answers come too late" in world.facts:
        return True
    questions = {call.question[0]: call for _, call in stored.questions() if call.question}
    for question_id, answer in (asked.answers or {}).items():
        call = questions.get(question_id)
        if call is None or call.question is None or asked.prompt is not None:
            return True
        kind = call.question[1]
        if kind != "ask" and call.expires is not None and world.opened_at >= call.expires:
            if answer is True or isinstance(answer, Edited):
                return True
        elif isinstance(answer, Edited):
            has_begun = any(deed.call == call.id and deed.marks for deed in world.deeds)
            if kind not in ("approval", "repeat") or answer.problem or has_begun:
                return True
        elif (kind == "ask") != isinstance(answer, str) and kind != "unknown":
            return True
    open_children = [each for each in stored.conversations[1:] if each.end is None]
    saved_model = stored.conversations[0].model
    lacks = {
        "without its tools": any(
            not number and not c.malformed for number, c in stored.open_calls()
        )
        or bool(open_children),
        "without its model": saved_model == MODEL.name,
        "nested too deeply": True,
        "another kind of loop": True,
        "another model": stored.conversations[0].turn is not None,
        "as a worker": world.status in ("completed", "suspended", "cancelled")
        and not signals.is_due(world, world.opened_at),
        hosts.NOT_DUE: True,
        "with nothing resumable": any(
            world.resumables.has_steps(world.deed(number, call).key)
            for number, call in stored.open_calls()
        ),
    }
    lacks_model = saved_model == OTHER_MODEL.name and not world.facts & {
        "another model",
        "without its model",
    }
    is_cancelled = "as a worker" in world.facts and store.LOST_AND_CANCELLED in world.lasting
    return lacks_model or is_cancelled or any(lacks.get(fact) for fact in world.facts)


@claim("A2", "write begins", commands.Release)
def bad_resume_is_refused_and_no_other(world: World, what: object) -> bool | None:
    """Nothing is saved of a resume with wrong answers, or whose agent lacks what the run needs."""
    if (
        world.asked is None
        or has_failed(world)
        or world.facts & {"write failed", "declined"}
        or world.asked.iterations
    ):
        return None
    return _must_be_refused(world) == isinstance(what, commands.Release)


@claim("H4", "user")
def prompt_closes_every_open_call(world: World, message: Record) -> bool | None:
    """A new prompt comes after a true result for each open call, background children's too."""
    return given(message["via"] == "prompt", not any(world.stored.open_calls()))


@claim("R1", "begin")
def lost_owner_is_recorded_first(world: World, begin: Record) -> bool | None:
    """An owner that finds an activation unfinished records it as failed before it begins
    its own.
    """
    return given(world.stored.conversations[0].model, world.stored.end is not None)


@claim("K6", MODEL_BEGINS)
def run_keeps_its_model(world: World, offer: commands.CallModel) -> bool | None:
    """A run goes on with the model that it has used, unless its caller chooses another."""
    chosen = "another model" in world.facts
    saved = world.stored.conversations[offer.agent].model
    expected = OTHER_MODEL if chosen or "without its model" in world.facts else MODEL
    return given(
        not offer.agent, saved == expected.name and (offer.model == commands.CHOSEN_MODEL) == chosen
    )


@claim("O4", "write lands")
def stopped_run_is_not_due(world: World, batch: Batch) -> bool | None:
    """A worker's pause leaves the run due for another. A person's stop does not."""
    ends = [record for record in batch.records if record["k"] == "end" and "outcome" in record]
    hands_over = [asked.hands_over for _, asked in world.requests]
    if not ends or (ends[0]["status"] != "cancelled" and len(set(hands_over)) > 1):
        return None
    return (batch.status == "idle") == (ends[0]["status"] != "cancelled" and all(hands_over))


@claim("V2", "write has landed")
def only_a_workers_error_is_requeued(world: World, batch: Batch, before: Stored) -> bool | None:
    """An error leaves a run that no host serves queued, exactly if a scheduler may try again."""
    has_erred = any(each["k"] == "end" and each.get("reason") == "error" for each in batch.records)
    is_requeued = world.status == "idle"
    return given(has_erred and world.served is None, is_requeued == ("as a worker" in world.facts))


@claim("O4", "is enqueued")
def queued_run_is_due(world: World) -> bool:
    """A prompt that is queued for a worker is saved whole, and leaves the run due."""
    return world.status == "idle" and world.stored.conversations[0].tail == "input"


@claim("O4", "cancel is routed")
def remote_cancel_finds_its_run(
    world: World, route: Route, asked: events.Stops, is_owned: bool
) -> bool:
    """It reaches a live activation, or what would begin one, and disturbs no other run."""
    at_rest = {"idle": Route.DEQUEUE, "suspended": Route.END_WAIT}
    at_rest |= {} if is_owned else {"running": Route.END_LOST}
    if world.status in at_rest and not asked.agent and asked.request.cancels:
        return route is at_rest[world.status]
    is_open = world.stored.conversations[asked.agent].end is None
    return route is (
        Route.POST if is_owned and world.status == "running" and is_open else Route.NOBODY
    )


@claim("O4", "caller is answered")
def remote_caller_hears_of_its_own_activation(
    world: World, agent: int, owner_lives: bool, end: Record | None, outcome: str
) -> bool:
    """Another process is told the outcome of the activation that it addressed, and of no other."""
    if end is None:
        return not owner_lives and outcome == "already_ended"
    saved = world.stored.conversations[agent].end if agent else (world.stored.end or ("",) * 3)[2]
    is_own = owner_lives and end.get("reason") != "owner_lost"
    return is_own and outcome == (saved if saved in ("cancelled", "timed_out") else "already_ended")


@claim("K9", commands.End)
def only_a_finished_run_is_forgotten(world: World, end: commands.End) -> bool | None:
    """An agent with no store drops a run at once only if it has answered all that it was sent."""
    waiting = world.messages_in(world.inbox)
    is_answered = world.stored.conversations[0].tail == "answer" and not waiting
    return given(outside.is_finished(world.status or "", bool(waiting)), is_answered)


@claim("K4", "restore is decided")
def restore_forgets_nothing_unasked(world: World, how: str, is_done: bool) -> bool | None:
    """Without a rewind, a restore is refused exactly if a message or an effect has come since."""
    checkpoint = world.checkpoint
    assert checkpoint is not None
    has_acted = bool(checkpoint.marks_since)
    has_mail = world.messages > checkpoint.messages
    root = checkpoint.stored.conversations[0]
    is_empty = root.tail == "answer" and not root.replies and checkpoint.before is None
    return is_done != (is_empty or (how == "restore" and (has_acted or has_mail)))


@claim("K4", "is restored")
def restored_run_is_at_rest(world: World, how: str, before: Stored) -> bool:
    """An active or failed run comes back suspended, and any other as it had ended."""
    return world.stored.end is not None and world.status == world.stored.end[0]


@claim("S4", "is restored")
def rewind_keeps_what_was_spent(world: World, how: str, before: Stored) -> bool | None:
    """A rewind takes model calls out of the history, and not off the bill."""

    def spent(stored: Stored) -> int:
        return stored.forgotten + sum(x.model_calls + x.summaries for x in stored.conversations)

    return given(how != "fork", spent(world.stored) == spent(before))


@claim("K2", "is restored")
def fork_inherits_nothing_under_way(world: World, how: str, before: Stored) -> bool | None:
    """A fork has keys of its own, and no open call, question or approval."""
    return given(
        how == "fork", not any(world.stored.open_calls()) and world.stored.salt != before.salt
    )
