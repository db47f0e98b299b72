"""Those who send to a served run, stop it and answer it, one transaction at a time."""

from collections.abc import Iterator
from typing import Any

from safepoint._engine import opening, outside
from safepoint._engine.inputs import Opening
from safepoint._engine.outside import Route
from safepoint._engine.requests import StopRequest
from safepoint._engine.writes import Batch
from safepoint._errors import Refused
from safepoint._journal import letters, records
from safepoint._verify.engine import errands, events, keeper, people, process, store, truth
from safepoint._verify.engine.served import Answerer, Answers, Stopper
from safepoint._verify.engine.world import Letter, World
from safepoint.machines import schedule


def owed(world: World) -> Iterator[Any]:
    kept = keeper.served(world)
    is_between = kept.token is not None and keeper.live_token(world) is None
    if kept.errand is not None:
        yield events.ErrandEnds(kept.errand.kind)
    if (stopper := kept.stopper) is not None:
        has_to_own = kept.token is not None and _has_to_write(world, stopper.request)
        if stopper.phase == "looks" or (stopper.phase == "acts" and not has_to_own):
            yield events.StopperGoesOn(stopper.phase)
    waiting = [each.answers for each in kept.answerers if not (each.letter or is_between)]
    if kept.errand is None:
        yield from map(events.AnswererTriesAgain, waiting[:1])


def is_anybody_busy(world: World) -> bool:
    kept = keeper.served(world)
    return bool(kept.errand or kept.stopper or kept.answerers)


# Sending


def send(world: World, event: events.SendsThroughHost) -> None:
    letter_id = min(world.stored.delivered) if event.again else f"m{world.messages}"
    body = letters.message({"text": letter_id}, event.cuts)
    before = world.served, world.status, world.inbox
    if world.status is None:
        header = world.check.forks.keep_batch(Batch([records.run("0")], 0))
        store.read_all(world, header)
    if not event.again:
        world.messages += 1
        truth.note_send(world, letter_id)
    keeper.send(world, Letter(letter_id, event.queue, body, event.cuts))
    if event.again:
        world.judge("is sent again", before)
    else:
        process.announce(world, event.heard_late)


# Stopping


def stop(world: World, event: events.StopsThroughStore) -> None:
    pauses = not event.request.cancels
    token = None if event.is_stale else keeper.live_token(world)
    truth.note_stop(world, pauses)
    reaches = keeper.stop(world, _letter(world, event.request, token), pauses=pauses)
    if not event.dies:
        keeper.change(world, stopper=Stopper(event.request, "follows" if reaches else "looks"))
    if reaches:
        process.announce(world, late=False)


def _letter(world: World, request: StopRequest, token: int | None) -> Letter:
    body = outside.cancel_letter(request, ())
    return Letter(f"c{world.inbox.stamp}", "control", body, request=(0, request), token=token)


def _route(world: World, request: StopRequest) -> Route:
    return outside.route(world.status or "", keeper.served(world).token, request, None)


def _has_to_write(world: World, request: StopRequest) -> bool:
    if _route(world, request) is Route.END_WAIT:
        return outside.would_wake("suspended", world.check.forks.state(world.disk))
    return _route(world, request) is Route.DEQUEUE


def go_on_stopping(world: World) -> None:
    kept = keeper.served(world)
    assert kept.stopper is not None
    request, phase = kept.stopper
    writes, posts = _has_to_write(world, request), _route(world, request) is Route.POST
    keeper.change(world, stopper=None)
    if phase == "looks":
        goes_on = outside.is_still_stopped(kept.schedule)
        world.judge("stopper looks", goes_on)
        if goes_on and (writes or posts):
            keeper.change(world, stopper=Stopper(request, "acts"))
    elif writes:
        keeper.acquire(world)
        errands.begin(world, "cancel", Batch([], 0, "cancelled"))
    elif posts:
        people.post(world, _letter(world, request, None), heard_late=False)


# Answering


def single_answers(world: World) -> list[Answers]:
    """Each way to answer one of the open questions."""
    return [(each,) for choices in people.choices_of_answers(world) for each in choices]


def answer(world: World, answers: Answers, *, again: bool = False) -> None:
    kept, state = keeper.served(world), world.check.forks.state(world.disk)
    others, given = list(kept.answerers), dict(answers)
    if again:
        others.remove(Answerer(answers))
    keeper.change(world, answerers=tuple(others))
    try:
        are_idle = keeper.live_token(world) is None and bool(world.messages_in(world.inbox))
        outside.check_answers(state, kept.schedule, world.now, given, are_idle)
    except Refused:
        world.judge("answers are checked", answers, False)
        return
    world.judge("answers are checked", answers, True)
    if kept.token is None:
        keeper.acquire(world)
        made, status = opening.queue(state, Opening(answers=given), world.now, "")
        event = schedule.Resume(kept.schedule.phase, serves=True)
        errands.begin(world, "answers", Batch(made, 0, status, event=event), answers)
    elif keeper.live_token(world) is None:
        keeper.change(world, answerers=(*others, Answerer(answers)))
    else:
        body = outside.answer_letter(given, kept.schedule)
        letter = Letter(f"a{world.inbox.stamp}", "control", body)
        keeper.change(world, answerers=(*others, Answerer(answers, letter.id, kept.truth.late)))
        people.post(world, letter, heard_late=False)
