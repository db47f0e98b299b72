"""The model and a supervisor race to manage one loop through `loop_manager`, across crashes.

Each sender drafts a command from the loop as it then is, and delivers it any number of times at any
later moment. That gives stale revisions and replays. A crash leaves only what the saved events fold
to, so the state that is explored is always the fold, and each step must agree with it.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import cache, lru_cache
from typing import Any, NamedTuple

from safepoint._verify.explorer import Progress, Step
from safepoint._verify.premises import ModelWithPremises, Premise
from safepoint._verify.subject import Composition
from safepoint._verify.subjects.loop import full_receipts_block_a_stop, resume_disowns_the_loop
from safepoint._verify.transcript import show
from safepoint._verify.variants import Variants
from safepoint.machines import loop, loop_events, loop_manager
from safepoint.machines._chart import StepInvariant
from safepoint.machines.loop import Phase, Refusal
from safepoint.machines.loop_events import Action, Command, Origin, Request, Sender
from safepoint.machines.loop_state import State


def _uuid(number: int) -> str:
    return f"00000000-0000-4000-8000-{number:012}"


_GENERATION, _GRANT = _uuid(900), _uuid(901)
_SENDERS = (loop_events.MODEL, Origin(Sender.SUPERVISOR, _GRANT))


@dataclass(frozen=True)
class Saved:
    """The manager's state, hashed once, and shown without its receipts."""

    state: State
    key: int = field(compare=False)

    def __hash__(self) -> int:
        return self.key

    def __repr__(self) -> str:
        return show(self.state.core).removeprefix("State") or "no loop"


class Stage(StrEnum):
    BETWEEN = "between_rounds"
    CALLING = "calling"
    TOOLS = "tools"
    ENDED = "ended"


class Wish(StrEnum):
    START = "start"
    NEW_OBJECTIVE = "new_objective"
    TIGHTEN = "tighten"
    STOP = "stop"


class Draft(NamedTuple):
    sender: Sender
    wish: Wish
    revision: int


class Deliver(NamedTuple):
    draft: Draft


class Act(StrEnum):
    ROUND = "round"
    REPLY_WITH_TOOLS = "reply_with_tools"
    FINISH_TOOLS = "finish_tools"
    ANSWER = "answer"
    CRASH = "crash_and_resume"
    GRANT_AGAIN = "grant_again"
    HOST_STOP = "host_stop"


class World(NamedTuple):
    saved: Saved
    stage: Stage = Stage.BETWEEN
    drafts: tuple[Draft | None, ...] = (None, None)  # the model's and the supervisor's
    accepted: frozenset[Sender] = frozenset()  # whose drafts have been applied
    unanswered: bool = False  # a round of the loop was admitted, and has no reply yet
    faults: int = 0  # crashes and host stops


class Note(StrEnum):
    ACCEPTED = "accepted"
    FIRST_RECEIPT = "first_receipt"
    FOLD_DIFFERS = "fold_differs"


class Race(ModelWithPremises):
    name = "loop_race"

    def __init__(self, deep: bool) -> None:
        super().__init__(_PREMISES)
        self.ceilings = loop_events.Activate(*((3, 6) if deep else (2, 3)))
        self.faults = 2 if deep else 1
        self.bounds = (
            "{} iterations, {} rounds, a command each from the model and a supervisor with any "
            "replays, {} crash(es) or host stop(s); from no loop, a new one, and 63 receipts"
        ).format(*self.ceilings, self.faults)
        self.properties = (
            StepInvariant("L8", journal_folds_to_the_state),
            StepInvariant("L3", no_command_applies_twice),
            StepInvariant("L4", only_fresh_commands_apply),
            StepInvariant("L9", supervisor_needs_a_live_grant),
            StepInvariant("L7", a_fresh_stop_is_accepted),
            StepInvariant("L10", a_crash_costs_no_round),
            Progress("L6", loop_is_live),
        )
        self.grant = loop_events.Grant(_GRANT, tuple(Action), *self.ceilings)
        # Typed, because two events without fields are equal tuples.
        self._take = lru_cache(maxsize=None, typed=True)(self._fold)
        self._command = cache(self._write)
        empty = self._after(loop_manager.initial, self.ceilings, self.grant)
        new = full = self._after(empty, self._host(Draft(Sender.HOST, Wish.START, 0)))
        for revision in range(1, loop.MAX_RECEIPTS - 1):
            full = self._after(full, self._host(Draft(Sender.HOST, Wish.TIGHTEN, revision)))
        self.starts = [World(Saved(state, hash(state))) for state in (empty, new, full)]

    def moves(self, world: World) -> Iterator[Step]:
        if world.stage is not Stage.ENDED:
            yield from self._runner(world)
            yield from self._senders(world)
            yield from self._host_and_faults(world)

    def may_rest(self, world: World) -> bool:
        return world.stage is Stage.ENDED

    def keeps(self, world: World) -> bool:
        state = world.saved.state
        return state.generation is not None or state.spent < self.ceilings.max_total_rounds

    def is_owed(self, event: Any) -> bool:
        return event in (Act.ROUND, Act.REPLY_WITH_TOOLS, Act.FINISH_TOOLS, Act.ANSWER)

    def _runner(self, world: World) -> Iterator[Step]:
        if world.stage is Stage.BETWEEN:
            after, admission, notes = self._send(world, loop_events.Round(again=world.unanswered))
            if admission.admitted:
                is_loops = after.saved.state.core.phase is Phase.RUNNING
                yield Act.ROUND, after._replace(stage=Stage.CALLING, unanswered=is_loops), notes
            else:
                yield Act.ROUND, self._complete(after), notes
        elif world.stage is Stage.TOOLS:
            yield Act.FINISH_TOOLS, world._replace(stage=Stage.BETWEEN), ()
        else:
            replied = world._replace(unanswered=False)
            yield Act.REPLY_WITH_TOOLS, replied._replace(stage=Stage.TOOLS), ()
            after, _, notes = self._send(
                replied._replace(stage=Stage.BETWEEN), loop_events.Answer()
            )
            goes_on = loop_manager.work_follows(after.saved.state)
            yield Act.ANSWER, after if goes_on else self._complete(after), notes

    def _senders(self, world: World) -> Iterator[Step]:
        revision = world.saved.state.core.control
        wishes = (Wish.NEW_OBJECTIVE, Wish.TIGHTEN, Wish.STOP) if revision else (Wish.START,)
        for index, stage in enumerate((Stage.TOOLS, Stage.BETWEEN)):
            if (draft := world.drafts[index]) is None:
                for wish in wishes:
                    drafts = list(world.drafts)
                    drafts[index] = Draft(_SENDERS[index].sender, wish, revision)
                    yield drafts[index], world._replace(drafts=tuple(drafts)), ()
            elif world.stage is stage:
                after, verdict, notes = self._send(world, self._command(draft, index))
                note = verdict.refusal or Note.FIRST_RECEIPT
                if after.saved != world.saved:
                    after = after._replace(accepted=world.accepted | {draft.sender})
                    note = Note.ACCEPTED
                yield Deliver(draft), after, (note, *notes)

    def _host_and_faults(self, world: World) -> Iterator[Step]:
        if world.saved.state.grant_expired:
            after, _, notes = self._send(world, self.grant)
            yield Act.GRANT_AGAIN, after, notes
        if world.faults < self.faults:
            world = world._replace(faults=world.faults + 1)
            after, _, notes = self._send(world, loop_events.HostStop())
            yield Act.HOST_STOP, after, notes
            stage = Stage.BETWEEN if world.stage is Stage.CALLING else world.stage
            after, _, notes = self._send(world._replace(stage=stage), self.ceilings)
            yield Act.CRASH, after, notes

    def _complete(self, world: World) -> World:
        return self._send(world, loop_events.Complete())[0]._replace(stage=Stage.ENDED)

    def _send(self, world: World, event: Any) -> tuple[World, Any, tuple[Note, ...]]:
        saved, reply, notes = self._take(world.saved, event)
        return world._replace(saved=saved), reply, notes

    def _fold(self, saved: Saved, event: Any) -> tuple[Saved, Any, tuple[Note, ...]]:
        after, reply = loop_manager.step(saved.state, event)
        if after is saved.state:
            return saved, reply, ()
        try:
            agrees = loop_manager.replay(saved.state, loop_events.encode_event(event)) == after
        except ValueError:
            agrees = False
        return Saved(after, hash(after)), reply, () if agrees else (Note.FOLD_DIFFERS,)

    def _write(self, draft: Draft, index: int) -> Command:
        iterations, rounds = self.ceilings
        target = Request(Action.UPDATE, _uuid(index), _GENERATION, None, draft.revision)
        request = {
            Wish.START: Request(Action.START, _uuid(index), None, None, 0, "a", iterations, rounds),
            Wish.NEW_OBJECTIVE: target._replace(objective=f"from the {draft.sender}"),
            Wish.TIGHTEN: target._replace(max_iterations=iterations - 1),
            Wish.STOP: target._replace(action=Action.STOP),
        }[draft.wish]
        return Command(request, _SENDERS[index], _GENERATION)

    def _host(self, draft: Draft) -> Command:
        """A command that sets the scene, and leaves the bounds at the ceilings."""
        request = self._write(draft, 0).request._replace(
            operation_id=_uuid(100 + draft.revision), max_iterations=self.ceilings.max_iterations
        )
        return Command(request, loop_events.HOST, _GENERATION)

    @staticmethod
    def _after(state: State, *events: Any) -> State:
        for event in events:
            state, _ = loop_manager.step(state, event)
        return state


def journal_folds_to_the_state(before: World, event: Any, after: World, effects: Any) -> bool:
    """The event as it is saved leads to the same state as it did when it happened."""
    return Note.FOLD_DIFFERS not in effects


def no_command_applies_twice(before: World, event: Any, after: World, effects: Any) -> bool:
    """A command that was applied gives its receipt again, also after a crash."""
    if not isinstance(event, Deliver):
        return True
    return (event.draft.sender in before.accepted) == (Note.FIRST_RECEIPT in effects)


def only_fresh_commands_apply(before: World, event: Any, after: World, effects: Any) -> bool:
    """A command applies only to the revision that its sender saw, and costs no round."""
    old, new = before.saved.state, after.saved.state
    return Note.ACCEPTED not in effects or (
        event.draft.revision == old.core.control and new.spent == old.spent
    )


def supervisor_needs_a_live_grant(before: World, event: Any, after: World, effects: Any) -> bool:
    """A crash ends the grant, and no supervisor's command applies until there is a new one."""
    if event is Act.CRASH:
        return after.saved.state.grant_expired
    is_supervisors = Note.ACCEPTED in effects and event.draft.sender is Sender.SUPERVISOR
    return not (is_supervisors and before.saved.state.grant_expired)


def a_fresh_stop_is_accepted(before: World, event: Any, after: World, effects: Any) -> bool:
    """Whoever may command a running loop, and knows its revision, can stop it."""
    core = before.saved.state.core
    return not (
        isinstance(event, Deliver)
        and event.draft[1:] == (Wish.STOP, core.control)
        and core.phase is Phase.RUNNING
        and Refusal.GRANT_EXPIRED not in effects
    ) or bool(after.saved.state.core.stop_requested)


def a_crash_costs_no_round(before: World, event: Any, after: World, effects: Any) -> bool:
    """A round that a crash cut off is made again for nothing, even if it was the last."""
    old, new = before.saved.state.core, after.saved.state.core
    if event is Act.ROUND and before.unanswered:
        return new.rounds == old.rounds and new.phase is not Phase.BUDGET_EXHAUSTED
    return event is not Act.CRASH or new.rounds == old.rounds


def loop_is_live(world: World) -> bool:
    """A loop comes to an end once the faults stop."""
    return loop.is_live(world.saved.state.core)


def _delivers(situation: Callable[[World, Draft], object]) -> Premise:
    return lambda before, event, *_: isinstance(event, Deliver) and situation(before, event.draft)


_PREMISES: dict[Callable[..., bool], Premise] = {
    journal_folds_to_the_state: lambda before, event, after, effects: Note.ACCEPTED in effects,
    no_command_applies_twice: _delivers(lambda world, draft: draft.sender in world.accepted),
    only_fresh_commands_apply: _delivers(
        lambda world, draft: (
            draft.sender not in world.accepted and draft.revision != world.saved.state.core.control
        )
    ),
    supervisor_needs_a_live_grant: _delivers(
        lambda world, draft: draft.sender is Sender.SUPERVISOR and world.saved.state.grant_expired
    ),
    a_fresh_stop_is_accepted: _delivers(
        lambda world, draft: (
            draft.wish is Wish.STOP
            and draft.revision == world.saved.state.core.control >= loop.MAX_RECEIPTS
        )
    ),
    a_crash_costs_no_round: lambda before, event, *_: event is Act.ROUND and before.unanswered,
    loop_is_live: lambda before, *_: loop_is_live(before),
}

variants = Variants()
variants.add(loop.judge_target, breaks=a_fresh_stop_is_accepted, fix="L7")(
    full_receipts_block_a_stop
)


@variants.add(loop_manager.activate, breaks=a_fresh_stop_is_accepted, fix="L10")
def resume_leaves_the_loop_without_an_owner(real: Any, state: State, event: Any) -> Any:
    after = real(state, event)
    return after._replace(core=resume_disowns_the_loop(None, after.core, event)[0])


@variants.add(loop_events.encode_event, breaks=journal_folds_to_the_state)
def origin_is_not_saved(real: Any, event: Any) -> Any:
    return real(event._replace(origin=loop_events.MODEL) if isinstance(event, Command) else event)


@variants.add(loop_manager.judge_repeat, breaks=no_command_applies_twice)
def receipts_are_not_consulted(real: Any, state: State, event: Command) -> Any:
    return real(state, event) and loop_manager.refused(Refusal.STALE)


@variants.add(loop.is_stale, breaks=only_fresh_commands_apply)
def last_writer_wins(real: Any, state: loop.State, event: Any) -> Any:
    return not event.same_generation


@variants.add(loop_manager.authorize, breaks=supervisor_needs_a_live_grant)
def grant_outlives_its_activation(real: Any, state: State, event: Command) -> Any:
    return real(state._replace(grant_expired=False), event)


@variants.add(loop.is_paid_for, breaks=a_crash_costs_no_round)
def lost_round_is_charged_twice(real: Any, state: loop.State, event: Any) -> Any:
    return False


@variants.add(loop.step, breaks=loop_is_live)
def completing_leaves_it_finalizing(real: Any, state: loop.State, event: Any) -> Any:
    return (state, ()) if isinstance(event, loop.Complete) else real(state, event)


SUBJECT = Composition("loop_race", Race, variants)
