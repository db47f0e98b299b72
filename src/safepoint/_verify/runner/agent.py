"""Performs the acts that `turn.advance` chooses, and keeps the journal as a runner must."""

from collections.abc import Callable
from typing import Any

from safepoint._verify.runner.state import (
    Activation,
    Book,
    Child,
    Kind,
    Letter,
    Place,
    Reply,
    Run,
    Said,
    Truth,
    put,
    waiting,
    world_of,
)
from safepoint.machines import _old_turn as turn
from safepoint.machines import call, inbox
from safepoint.machines._old_turn import Act

Outcome = tuple[Run, tuple[Any, ...]]


def active(run: Run) -> Activation:
    assert run.now is not None
    return run.now


def note(run: Run, **fields: Any) -> Run:
    return run._replace(now=active(run)._replace(**fields))


def record(
    run: Run, happen: Callable[[Book], Book], replay: Callable[[Book], Book] | None = None
) -> Run:
    """Something happens, and its record joins the journal, unsaved."""
    folded = (replay or happen)(run.journal)
    folded = Book(turn.activated(folded.turn), *folded[1:])
    return run._replace(live=happen(run.live), journal=folded, saved=False)


def save(run: Run) -> Run:
    return run._replace(disk=run.journal, saved=True)


def receive(run: Run, steering: bool = False) -> Run:
    return record(
        run, lambda book: book._replace(turn=turn.received(book.turn, steering), last=Said.PROMPT)
    )


def reply(run: Run, tools: tuple[call.Policy, ...]) -> Outcome:
    calls, said = (call.initial,) * len(tools), Said.CALLS if tools else Said.ANSWER
    run = record(
        run, lambda book: Book(turn.replied(book.turn, len(tools)), calls, said, book.loop_rounds)
    )
    run = run._replace(truths=tuple(map(Truth, tools)), batches=run.batches - bool(tools))
    place = Place.AFTER_MODEL if tools else Place.BOUNDARY
    return note(run, doing=None, place=place, unseen=run.setup.has_hooks), ()


def close_stream(run: Run, kept_text: bool) -> Outcome:
    def happen(book: Book) -> Book:
        book = book._replace(turn=turn.cut_off(book.turn, kept_text))
        return book._replace(calls=(), last=Said.PARTIAL) if kept_text else book

    return note(record(run, happen), doing=None, place=Place.BOUNDARY), ()


def _moved(book: Book, move: Callable[..., Any], position: int, *event: Any) -> Book:
    state, one = move(book.turn, book.calls[position], *event)
    return Book(state, put(book.calls, position, one), book.last, book.loop_rounds)


def step_call(run: Run, position: int, event: Any) -> Outcome:
    if isinstance(event, call.Begin):  # which leaves no record
        run = run._replace(live=_moved(run.live, turn.stepped, position, event))
        return note(count_attempt(run, position, 1), place=Place.WORKING), (event,)
    run = record(
        run,
        lambda book: _moved(book, turn.stepped, position, event),
        lambda book: _moved(book, turn.replayed, position, event),
    )
    if isinstance(event, call.Ask):
        truth = run.truths[position]._replace(question=event.kind)
        run = run._replace(truths=put(run.truths, position, truth))
    phases = {one.phase for one in run.live.calls}
    if phases == {call.Phase.DONE}:
        run = note(run, place=Place.AFTER_TOOLS, unseen=False)
    if active(run).doing is Act.RUN and not phases & {call.Phase.MARKED, call.Phase.RUNNING}:
        run = note(run, doing=None)
    return run, (event,)


def count_attempt(run: Run, position: int, change: int) -> Run:
    truth = run.truths[position]
    truth = truth._replace(attempts=truth.attempts + change)
    return run._replace(truths=put(run.truths, position, truth))


def _step_each(
    run: Run, phases: tuple[call.Phase, ...], choose: Callable[[call.State, Truth], Any]
) -> Outcome:
    events = []
    for position, one in enumerate(run.live.calls):
        if one.phase in phases:
            events.append(choose(one, run.truths[position]))
            run = step_call(run, position, events[-1])[0]
    return run, tuple(events)


def close_calls(run: Run) -> Outcome:
    open_phases = tuple(phase for phase in call.Phase if phase is not call.Phase.DONE)
    return _step_each(run, open_phases, lambda one, truth: call.close(one))


def decide(run: Run) -> tuple[Act, Run]:
    now = active(run)
    state, act = turn.advance(run.live.turn, world_of(run, now))
    if now.polled != (act is Act.POLL_HOOKS):
        run = note(run, polled=act is Act.POLL_HOOKS)
    return act, run._replace(live=Book(state, *run.live[1:]))


def perform(run: Run, act: Act) -> Outcome:
    """An act that takes time is only begun here."""
    match act:
        case Act.SAVE:
            return save(run), ()
        case Act.CALL_MODEL:
            run = _forget_results(run)
            return note(run, doing=act, place=Place.WORKING, steered=False, charges=0), ()
        case Act.RUN | Act.DELIVER_STEERING | Act.DELIVER_FOLLOW_UPS | Act.COMPLETE:
            return note(run, doing=act), ()
        case Act.JUDGE:
            return _step_each(
                run, (call.Phase.WAITING,), lambda one, truth: call.judge(one, truth.policy)
            )
        case Act.WITHDRAW:
            return _step_each(run, (call.Phase.MARKED,), lambda one, truth: call.Withdraw())
        case Act.CLOSE:
            return close_calls(run)
        case Act.POLL_HOOKS:
            return note(run, unseen=False), ()
        case Act.NUDGE:
            return receive(run), ()
        case Act.CHARGE_ROUND:
            return _charge(run), ()
        case Act.APPLY_COMMANDS:
            return note(run, commands=False)._replace(saved=False), ()
        case Act.START_CHILDREN:
            return run._replace(child=Child.LIVE), ()
        case Act.JOIN_CHILDREN:
            return run, ()
        case Act.STOP_CHILDREN:
            return run._replace(child=Child.STOPPING if run.child is Child.LIVE else run.child), ()
        case Act.HURRY_CHILDREN:
            return run._replace(child=Child.HURRIED), ()
        case Act.STOP:
            cause = turn.cause(run.live.turn, world_of(run, active(run)), True)
            return go_down(save(run)), (cause,)


def _forget_results(run: Run) -> Run:
    """Saved results have no bearing on what follows, and would only multiply the states."""
    if run.saved and all(one.phase is call.Phase.DONE for one in run.disk.calls):
        book = run.disk._replace(calls=())
        return run._replace(live=run.live._replace(calls=()), journal=book, disk=book, truths=())
    return run


def _charge(run: Run) -> Run:
    """The loop admits its rounds, and after them only a round that a message has asked for."""
    goes_on = run.live.loop_rounds > 0
    admitted = goes_on or run.live.last is Said.PROMPT
    opens_iteration = goes_on and run.live.turn.tail is turn.Tail.ANSWER
    run = record(
        run,
        lambda book: book._replace(
            turn=turn.charged(book.turn, admitted), loop_rounds=book.loop_rounds - goes_on
        ),
    )
    if not admitted:
        ended = record(run, lambda book: book._replace(calls=(), last=Said.NOTHING))
        return note(ended, place=Place.BOUNDARY)
    return note(receive(run) if opens_iteration else run, charges=active(run).charges + 1)


def land_write(run: Run) -> Outcome:
    """The store decides, by the inbox as it now is, on a delivery or on completing."""
    act = active(run).doing
    run = note(run, doing=None)
    if act is Act.COMPLETE:
        verdicts = [inbox.step(letter.state, inbox.Complete())[1] for letter in run.letters]
        if any(inbox.Effect.DECLINE_WRITE in verdict for verdict in verdicts):
            return run, (inbox.Effect.DECLINE_WRITE,)
        return go_down(save(run))._replace(completed=True), ()
    steers = act is Act.DELIVER_STEERING
    queue = waiting(run, Kind.STEER, Kind.CUT) if steers else waiting(run, Kind.FOLLOW_UP)
    cutting = [run.letters[position].kind is Kind.CUT for position in queue]
    for position in queue[: turn.due(cutting, run.setup.steers_singly or not steers)]:
        kind, state, copies = run.letters[position]
        taken = Letter(kind, inbox.step(state, inbox.Take())[0], copies + 1)
        letters = put(run.letters, position, taken)
        run = note(receive(run, steers)._replace(letters=letters), steered=steers)
    return save(run), ()


def go_down(run: Run) -> Run:
    """The activation is over, and only what is on the disk remains."""
    child = run.child if run.child in (Child.NONE, Child.ASKING) else Child.STOPPED
    return run._replace(live=run.disk, journal=run.disk, saved=True, now=None, child=child)


def _recovered(book: Book) -> Book:
    for position in range(len(book.calls)):
        book = _moved(book, turn.recovered, position)
    return book._replace(turn=turn.activated(book.turn))


def _reopen(run: Run) -> Run:
    child = Child.NONE if run.child is Child.NONE else Child.DORMANT
    return record(run._replace(now=Activation(), completed=False, child=child), _recovered)


def _opened(run: Run) -> Outcome:
    """The opening of an activation is one write, and no safe point."""
    book = run.live._replace(turn=turn.activated(run.live.turn))
    return save(run)._replace(live=book, now=Activation()), ()


def questions(run: Run) -> list[tuple[int, call.QuestionKind]]:
    """The open questions, each with its call's position."""
    return [
        (position, run.truths[position].question)
        for position, one in enumerate(run.disk.calls)
        if one.phase is call.Phase.ASKING
    ]


def resume(run: Run, replies: tuple[Reply, ...]) -> Outcome:
    asked = questions(run)
    run = _reopen(run)
    for (position, kind), said in zip(asked, replies, strict=True):
        event: Any = call.refuse(run.live.calls[position])
        if said is Reply.YES:
            event, truth = call.Answer(kind), run.truths[position]
            truth = truth._replace(
                reruns=truth.reruns + (kind is call.QuestionKind.UNKNOWN),
                approved=truth.approved or kind is not call.QuestionKind.ASK,
            )
            run = run._replace(truths=put(run.truths, position, truth))
        elif said is Reply.RESULT:
            event = call.Settle(call.Outcome.OK, by_person=True)
        if said is not Reply.NOTHING:
            run = step_call(run, position, event)[0]
    return _opened(run)


def resume_with_prompt(run: Run) -> Outcome:
    run, closings = close_calls(_reopen(run))
    return _opened(receive(run))[0], closings
