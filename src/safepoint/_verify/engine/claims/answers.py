"""Claims about answers that come through a host, at any time."""

from collections.abc import Iterator

from safepoint._engine.inputs import Edited
from safepoint._engine.writes import Batch
from safepoint._journal.records import Record
from safepoint._verify.engine import keeper, people, store, truth
from safepoint._verify.engine.claims.calls import was_passed_over
from safepoint._verify.engine.claims.declaring import claim, given, goal
from safepoint._verify.engine.claims.ends import OTHERS_WORK, has_failed
from safepoint._verify.engine.claims.turns import is_held_back
from safepoint._verify.engine.scenario import TOOLS
from safepoint._verify.engine.served import Answers
from safepoint._verify.engine.stored import Call, Stored
from safepoint._verify.engine.world import World


def _open(stored: Stored) -> dict[str, Call]:
    return {call.question[0]: call for _, call in stored.questions() if call.question}


def _are_open(world: World, answers: Answers) -> bool:
    return _open(world.stored).keys() >= dict(answers).keys()


def _come_too_late(world: World, answers: Answers) -> bool:
    questions = _open(world.stored)
    approved = [questions[id] for id, each in answers if each is True or isinstance(each, Edited)]
    return any(people.has_expired(world, call) for call in approved)


@claim("A2", "answers are checked")
def answer_is_refused_only_with_cause(world: World, answers: Answers, is_taken: bool) -> bool:
    """A host refuses an answer exactly if its question is closed, has expired, or has given way
    to a message.
    """
    may = _are_open(world, answers) and not _come_too_late(world, answers)
    if truth.has_unsettled_message(world):
        return not is_taken
    return is_taken == (may and not truth.of(world).is_superseded)


@claim("V1", "answers are checked")
def stop_lets_no_answer_pass_a_message(
    world: World, answers: Answers, is_taken: bool
) -> bool | None:
    """A stopped run takes no answer while a message waits that was sent after the question."""
    known, waiting = truth.of(world), {letter.id for letter in world.messages_in(world.inbox)}
    is_stopped = known.is_stopped and keeper.live_token(world) is None
    return given(is_stopped and known.late & waiting, not is_taken)


@claim("A2", "receipt")
def answer_is_taken_once(world: World, receipt: Record) -> bool:
    """An owner takes the first answer to an open question, unless a message may have come
    between the two. It refuses any other.
    """
    answers = store.answers_for(world, receipt)
    if "refused" in receipt:
        may_be_late = truth.of(world).has_had_a_send and bool(world.messages_in(world.heard))
        may_be_late &= truth.ALL_SENDS_ARE_EARLY not in world.facts
        return not _are_open(world, answers) or _come_too_late(world, answers) or may_be_late
    return _are_open(world, answers)


@claim("V1", "receipt")
def answer_does_not_pass_a_message(world: World, receipt: Record) -> bool | None:
    """No answer is taken while a message waits that was sent after the question, and before it."""
    [sender] = (each for each in keeper.served(world).answerers if each.letter == receipt["id"])
    passed = sender.follows & {letter.id for letter in world.messages_in(world.heard)}
    return given(bool(passed), "refused" in receipt)


@claim("A2", "answers are saved")
def answer_does_not_undo_a_send(world: World, answers: Answers) -> bool:
    """No answer is saved for a question that a message has closed meanwhile."""
    return not truth.of(world).is_superseded


@claim("A2", "write lands")
def acknowledged_answer_is_saved(world: World, batch: Batch) -> bool | None:
    """The write with the receipt also answers or settles the call, so no crash can part them."""
    if world.served is None or not (taken := store.answers_in(world, batch)):
        return None
    done = {(r.get("n", 0), r["i"]) for r in batch.records if r["k"] in ("answer", "result")}
    return all(
        (number, slot) in done
        for number, conversation in enumerate(world.stored.conversations)
        for slot, call in enumerate(conversation.calls)
        if call.question is not None and call.question[0] in taken
    )


def _is_undisturbed(world: World) -> bool:
    return not (world.requests or world.failed or has_failed(world) or "deposed" in world.facts)


def _with_unused_answers(world: World) -> Iterator[int]:
    """The agents with a call that this owner has had an answer for, and that could begin."""
    for number, conversation in enumerate(world.stored.conversations):
        for slot, call in enumerate(conversation.calls):
            could_begin = call.phase == "waiting" and not is_held_back(conversation.calls, slot)
            could_begin &= not was_passed_over(world, call)  # only what a loop waits for begins
            if could_begin and call.name in TOOLS and f"{call.id} is answered" in world.facts:
                yield number


def _is_in_background(world: World, number: int) -> bool:
    return any(world.stored.conversations[n].background for n in world.stored.lineage(number))


@claim("A2", "end")
def answered_call_runs_before_the_run_suspends(world: World, end: Record) -> bool | None:
    """A run does not suspend for other questions or waits with an answer that it has not used.
    Only background children are stopped where they are.
    """
    is_limited = world.votes or world.calls_made.count(0) >= world.role(0).rules.max_rounds
    if end.get("reason") not in ("question", "wait") or is_limited:
        return None
    return given(
        store.ANSWERED in world.facts,
        all(_is_in_background(world, n) for n in _with_unused_answers(world)),
    )


@goal("A2", *OTHERS_WORK)
def answer_is_acknowledged_at_once(world: World) -> bool:
    """Its sender does not have to wait for the model or a tool."""
    if world.served is None or world.engine is None:
        return False
    return any(each.letter for each in keeper.served(world).answerers) and _is_undisturbed(world)


@goal("A2", *OTHERS_WORK)
def answered_call_waits_for_no_sibling(world: World) -> bool:
    """A call that has its answer begins though other calls stall, in a sub-agent too. A background
    child needs its parent to be at its calls, and not to have recalled it for a question.
    """
    if store.ANSWERED not in world.facts or not _is_undisturbed(world):
        return False
    is_at_its_calls = any(call.phase == "marked" for call in world.stored.conversations[0].calls)
    is_at_its_calls &= store.ROOT_ANSWERED not in world.facts
    return any(
        is_at_its_calls or not _is_in_background(world, n) for n in _with_unused_answers(world)
    )
