"""Everything that can happen next to a run, as a model for the explorer."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import wraps
from typing import Any, NamedTuple

from safepoint._engine import inputs
from safepoint._engine.commands import BACKOFF
from safepoint._verify.engine import (
    bodies,
    claims,
    clients,
    errands,
    events,
    hosts,
    keeper,
    models,
    people,
    policies,
    process,
    rewinds,
    sessions,
    signals,
    truth,
)
from safepoint._verify.engine.forks import Forks
from safepoint._verify.engine.scenario import TOOLS, Ending, Scenario
from safepoint._verify.engine.served import Served
from safepoint._verify.engine.world import Check, Job, World, state_of
from safepoint._verify.explorer import Model, Progress, Property, Refusal, Step
from safepoint.machines._chart import StepInvariant

State = tuple[int, tuple[Any, ...]]
"""The number of its scenario, and the fields of a `World`."""

_OWED = (
    events.Begins,
    events.WriteArrives,
    events.ModelReplies,
    events.ModelFailsAsScripted,
    events.BackoffEnds,
    events.Compacts,
    events.ToolEnds,
    events.HooksAnswer,
    events.PoliciesAnswer,
    events.StepEnds,
    events.TimeoutPasses,
    events.WakeTimeComes,
    events.AwaitedSignalComes,
    events.SenderTriesAgain,
    events.GivesWay,
    events.LoopMoves,
    events.LoopGivesWay,
    events.DeadlinePasses,
    events.LeaseRunsOut,
    events.OwnerHears,
    events.Resumes,
    events.HostTakesItUp,
    events.FirstMessageComes,
    events.AnswersAtRest,
    events.AnswererTriesAgain,
    events.StopperGoesOn,
    events.ErrandEnds,
    events.FormerOwnerMoves,
)
_FREE = (*_OWED, events.LateWriteLands, events.TakesCheckpoint, events.ThreadEnds)
_WITH_HOSTS = (
    events.SendsThroughHost,
    events.StopsThroughStore,
    events.AnswersThroughHost,
    events.HostLeaves,
    events.HostComesLate,
    events.HostCannotOpen,
    events.WorkerGivesUp,
    events.HostIsTakenForDead,
)


class Effects(tuple[Any, ...]):
    """What a step did, as a transcript shows it."""

    broken: frozenset[str] = frozenset()


class _View(NamedTuple):
    scenario: int
    status: str | None


class Environment(Model):
    def __init__(
        self,
        name: str,
        bounds: str,
        scenarios: Sequence[Scenario],
        must_test: Iterable[str] = (),
        forks: Callable[[], Forks] = Forks,
    ) -> None:
        self.name, self.bounds = name, bounds
        self._tested: set[str] = set()
        self._must_test = set(must_test)
        self._checks = [Check(scenario, forks(), self._tested) for scenario in scenarios]
        self.starts = [(number, _start(check)) for number, check in enumerate(self._checks)]
        self._read = _Reader(self._checks).read
        goals = [_of_paths(goal, self._read, self._tested) for goal in claims.GOALS]
        self.properties = [*map(_of_steps, claims.SAFETY), *goals]

    def steps(self, state: State) -> Iterator[Step]:
        return (self.step(state, event) for event in self.events(state))

    def events(self, state: State) -> list[Any]:
        world = self._read(state)
        found = list(_owed(world))
        if world.late_write is not None:
            found.append(events.LateWriteLands())
        found += map(events.ThreadEnds, sorted(world.threads))
        for kind in world.check.scenario.disturbances if world.budget else ():
            if type(kind).__name__ not in world.lasting:
                found += _possible(world, kind)
        return found

    def step(self, state: State, event: Any) -> Step:
        check = self._checks[state[0]]
        world = World(*state[1], check=check)
        check.broken, check.shown = set(), []
        if not isinstance(event, _FREE):
            world.budget -= 1
            world.lasting |= {type(event).__name__} if check.scenario.each_once else set()
        try:
            _happen(world, event)
            if world.served is not None:
                _open_at_once(world)
                world.judge("each served step")
            world.judge("each step")
            # With nothing left that could come in between, pending work is no choice.
            while world.pending and not (world.budget or check.scenario.races):
                _begin(world, world.pending[0])
                world.judge("each step")
            after: Any = (state[0], state_of(world))
        except Exception as error:  # a claim that broke first says more than this
            after = (
                (state[0], _BROKEN) if check.broken else Refusal(f"{type(error).__name__}: {error}")
            )
        effects = Effects(check.shown)
        if check.broken:
            effects.broken = frozenset(check.broken)
        return event, after, effects

    def keeps(self, state: State) -> bool:
        return state[1] is not _BROKEN

    def may_rest(self, state: State) -> bool:
        return not claims.resumes_complete_the_run(self._read(state))

    def is_owed(self, event: Any) -> bool:
        return isinstance(event, _OWED)

    def is_cleared(self, effects: Effects) -> bool:
        return not effects.broken

    def view(self, state: State) -> Any:
        return None if state[1] is _BROKEN else _View(state[0], self._read(state).status)

    def parts(self) -> Sequence[Model]:
        return [Environment(self.name, self.bounds, [check.scenario]) for check in self._checks]

    def gaps(self) -> list[str]:
        return [
            f"{name} is never put to the test" for name in sorted(self._must_test - self._tested)
        ]


def _start(check: Check) -> tuple[Any, ...]:
    served = None if check.scenario.max_attempts is None else Served()
    return state_of(World(check.scenario.budget, check.forks.empty, served=served, check=check))


def _open_at_once(world: World) -> None:
    """The engine is given the run as it was acquired, and hears of all else later."""
    if world.pending and world.pending[0].kind == "Open":
        process.begin(world, world.pending[0])


class _Reader:
    """Gives worlds that are only looked at.

    The goals hold this and not the model, for a cycle would keep every state until a collection.
    """

    def __init__(self, checks: Sequence[Check]) -> None:
        self._checks = checks
        self._last: tuple[State | None, Any] = (None, None)

    def read(self, state: State) -> World:
        if self._last[0] is not state:
            self._last = state, World(*state[1], check=self._checks[state[0]])
        world: World = self._last[1]
        return world


def _of_paths(goal: Progress, read: Callable[[State], World], tested: set[str]) -> Property:
    @wraps(goal.pending)
    def pending(state: State) -> bool:
        if is_pending := goal.pending(read(state)):
            tested.add(goal.pending.__name__)
        return is_pending

    return goal._replace(pending=pending)


_BROKEN: tuple[Any, ...] = ("broken",)


def _of_steps(claim: StepInvariant) -> Property:
    name = claim.holds.__name__

    @wraps(claim.holds)
    def holds(before: State, event: Any, after: State, effects: Effects) -> bool:
        return name not in effects.broken

    return StepInvariant(claim.rule, holds)


def _owed(world: World) -> Iterator[Any]:
    if not world.pending:
        yield from signals.retries(world)
    if world.served is not None:
        yield from clients.owed(world)
        yield from map(events.FormerOwnerMoves, world.served.former[:1])
    if world.engine is None:
        yield from _owed_at_rest(world) if world.served is None else _owed_by_hosts(world)
        return
    if world.pending:
        races = world.check.scenario.races
        for job in world.pending if races else world.pending[:1]:
            # The driver lets go only when it has dropped the spent letters.
            if job.kind != "Release" or all(each.kind != "DropLetter" for each in world.pending):
                yield events.Begins(job)
        if not races and world.pending[0].kind != "Release":
            return
    if world.write is not None:
        yield events.WriteArrives()
    if world.notice is not None:
        yield events.OwnerHears()
    for timer, _ in world.timers:
        if timer.slot == BACKOFF:
            yield events.BackoffEnds(timer)
            continue
        if bodies.is_a_timeout(world, timer):
            yield events.TimeoutPasses(timer)
            continue
        yield events.DeadlinePasses(timer) if timer.slot is None else events.LeaseRunsOut(timer)
    for loop in world.loops:
        yield from sessions.moves(world, loop)
    for job in world.running:
        offer = job.command
        if job.kind == "Consult":
            yield from policies.ends(job)
        elif bodies.is_resumable(job):
            yield from bodies.ends(world, job)
        elif job.kind == "RunTool":
            endings = process.endings(world, offer)
            kind = (
                events.ShieldedToolEnds if TOOLS[offer.call.name].rules.shield else events.ToolEnds
            )
            if job.aborted:
                yield events.GivesWay(job)
                yield (
                    events.GivesWay(job, True)
                    if Ending.ASKS in endings
                    else kind(job, Ending.RETURNS)
                )
            else:
                yield from (kind(job, ending) for ending in endings)
        elif job.aborted:
            yield events.GivesWay(job)
            yield from [events.GivesWay(job, True)] * (job.kind in models.STREAMS)
        elif job.kind == "PollHooks":
            yield events.HooksAnswer(job)
        else:
            yield from models.outcomes(world, job)


def _owed_at_rest(world: World) -> Sequence[Any]:
    if awaited := signals.awaited(world):
        return awaited
    ways = people.ways_to_answer(world) if claims.resumes_complete_the_run(world) else ()
    return list(map(events.Resumes, ways))


def _owed_by_hosts(world: World) -> Sequence[Any]:
    """People take a run further only when nothing else will."""
    if hosts.is_due(world):
        return [events.HostTakesItUp()]
    if clients.is_anybody_busy(world):
        return []
    if world.status is None and world.check.scenario.is_sent:
        return [events.FirstMessageComes()]
    if world.stored.questions() and truth.has_unsettled_message(world):  # answers are refused
        return [events.Resumes(())]
    return [
        events.AnswersAtRest(each.answers) if getattr(each, "answers", ()) else each
        for each in _owed_at_rest(world)
    ]


def _possible_with_hosts(world: World, event: Any) -> Sequence[Any]:
    kept = keeper.served(world)
    match event:
        case events.AnswersThroughHost():
            ways = clients.single_answers(world) if kept.errand is None else []
            return list(map(events.AnswersThroughHost, ways))
        case events.SendsThroughHost(again=again):
            may = bool(world.stored.delivered) if again else world.status is not None
        case events.StopsThroughStore(is_stale=is_stale):
            has_missed_one = keeper.live_token(world) is not None
            may = kept.agent is not None and kept.stopper is None and has_missed_one >= is_stale
        case events.HostLeaves():
            may = truth.AS_A_HOST in world.facts
        case events.HostComesLate():
            may = kept.agent is not None and world.is_free and not hosts.is_due(world)
        case events.HostCannotOpen(is_late=is_late):
            may = kept.agent is not None and kept.token is None and hosts.is_due(world) != is_late
        case events.WorkerGivesUp():
            may = kept.agent is not None and (kept.token is None or world.status == "running")
        case _:
            may = world.engine is not None and not kept.former
    return [event] if may else ()


def _possible(world: World, event: Any) -> Sequence[Any]:
    """The forms of a disturbance that can happen now."""
    exists, is_live = world.status is not None, world.engine is not None
    is_open = "opened" in world.facts
    children = list(enumerate(world.stored.conversations))[1:]
    if isinstance(event, _WITH_HOSTS):
        return _possible_with_hosts(world, event)
    match event:
        case events.Stops(_, agent, remotely):
            if not (exists if remotely else is_open if agent else is_live):
                return ()
            return [event._replace(agent=n) for n, _ in children] if agent else [event]
        case events.ModelFails():
            streams = [x for x in world.running if x.kind in models.STREAMS and not x.aborted]
            return [event._replace(agent=job.command.agent) for job in streams]
        case events.LoopStrays(how):
            return [each for loop in world.loops for each in sessions.strays(world, loop, how)]
        case events.HookRaises():
            return [event._replace(job=job) for job in world.running if job.kind == "PollHooks"]
        case events.PolicyRaises():
            consulted = [job for job in world.running if job.kind == "Consult" and not job.aborted]
            return [event._replace(job=job) for job in consulted]
        case events.GoesBack():
            indexes = rewinds.indexes(world) if exists and not is_live else ()
            return [event._replace(before=index) for index in indexes]
        case events.Signals(again):
            may = exists and (world.signals_sent > 0 or not again)
        case events.Sends("control"):
            may = is_open and world.status == "running" and world.stored.charges > 0
        case events.Sends(body="seen before"):
            may = bool(world.stored.delivered)
        case events.Sends(body="damaged"):
            may = is_live and exists
        case events.Sends() | events.TimePasses():
            may = exists
        case events.Withdraws():
            may = bool(world.inbox.letters) and world.inbox.letters[0].request is None
            may &= world.served is None or world.messages_in(world.inbox) == [*world.inbox.letters]
        case events.WriteFails():
            may = world.write is not None
        case events.StoreIsUnreadable():
            may = any(job.kind in ("Open", "ReadBack") for job in world.pending)
        case events.Crashes() | events.LosesOwnership():
            may = is_live
        case events.HostAsks() | events.HostEditsData():
            may = is_open
        case events.TakesCheckpoint():
            may = exists and world.checkpoint is None and not world.pending
        case events.Restores():
            may = not is_live and world.checkpoint is not None
        case events.Enqueues():
            may = not is_live
        case _:
            may = exists and world.is_free
    return [event] if may else ()


def _begin(world: World, job: Job) -> None:
    if job.kind == "AnswerSession":
        sessions.hear(world, job)
    else:
        (bodies.go_on if job.kind in bodies.JOBS else process.begin)(world, job)


def _happen(world: World, event: Any) -> None:
    match event:
        case events.Begins(job):
            _begin(world, job)
        case events.WriteArrives():
            process.on_write_arriving(world)
        case events.ModelReplies():
            process.on_reply(world, event)
        case events.ToolEnds(job, ending):
            process.on_tool_end(world, job, ending)
        case events.Stops():
            people.stop(world, event)
        case events.Resumes(answers):
            people.resume(world, answers)
        case events.GivesWay(job, with_something) if bodies.is_resumable(job):
            bodies.give_way(world, job, with_something)
        case events.GivesWay(job, with_something) if job.kind == "Consult":
            policies.give_way(world, job, with_something)
        case events.GivesWay():
            process.on_giving_way(world, event)
        case events.LoopMoves(agent, how, call) | events.LoopStrays(how, agent, call):
            sessions.move(world, agent, how, call)
        case events.LoopGivesWay(agent):
            sessions.give_way(world, agent)
        case events.HooksAnswer(job):
            process.on_hooks(world, job)
        case events.DeadlinePasses(timer) | events.LeaseRunsOut(timer):
            process.on_timer(world, timer)
        case events.OwnerHears():
            notice, world.notice = world.notice, None
            assert notice is not None
            process.tell(world, inputs.InboxChanged(process.hear(world, notice)))
        case events.Sends():
            people.send(world, event)
        case events.Withdraws(heard_late):
            people.withdraw(world, heard_late)
        case events.Crashes():
            world.judge("crash")
            people.crash(world)
        case events.WriteFails():
            process.on_write_failing(world, event)
        case events.LateWriteLands():
            process.on_late_write(world)
        case events.StoreIsUnreadable():
            job = next(job for job in world.pending if job.kind in ("Open", "ReadBack"))
            people.make_unreadable(world, job)
        case events.LosesOwnership(told):
            people.lose_ownership(world, told)
        case events.ModelFails(agent, how) | events.ModelFailsAsScripted(agent, how):
            process.on_model_failing(world, agent, how)
        case events.Compacts(job, shortens):
            process.on_compacted(world, job, shortens)
        case events.BackoffEnds(timer):
            process.on_backoff_over(world, timer)
        case events.HookRaises(Job() as job):
            process.on_hook_raising(world, job)
        case events.HostAsks(what):
            people.ask_as_host(world, what)
        case events.HostEditsData():
            world.data_is_edited = True
        case events.TimePasses():
            people.let_time_pass(world)
        case events.Prompts():
            people.prompt(world, event)
        case events.ResumesOtherwise(how):
            people.otherwise(world, how)
        case events.Enqueues():
            people.enqueue(world)
        case events.TakesCheckpoint():
            people.take_checkpoint(world)
        case events.Restores(how):
            people.restore(world, how)
        case events.GoesBack(how, before):
            rewinds.go_back(world, how, before)
        case events.PoliciesAnswer(job):
            policies.answer(world, job)
        case events.PolicyRaises(Job() as job):
            policies.fail(world, job)
        case events.StepEnds(task, ending):
            bodies.end_step(world, task, ending)
        case events.TimeoutPasses(timer):
            bodies.time_out(world, timer)
        case events.ThreadEnds(agent):
            world.threads -= {agent}
        case events.Signals(again):
            signals.send(world, again)
        case events.AwaitedSignalComes():
            signals.send(world, again=False)
        case events.SenderTriesAgain(signal_id):
            signals.deliver(world, signal_id)
        case events.WakeTimeComes():
            world.wall = min(signals.wake_times(world))
        case _:
            _happen_with_hosts(world, event)


def _happen_with_hosts(world: World, event: Any) -> None:
    match event:
        case events.HostTakesItUp() | events.HostComesLate():
            hosts.take_up(world)
        case events.HostLeaves():
            hosts.leave(world)
        case events.HostCannotOpen(is_outage):
            hosts.fail_to_open(world, is_outage)
        case events.WorkerGivesUp():
            hosts.give_up_as_worker(world)
        case events.HostIsTakenForDead():
            hosts.take_for_dead(world, _owed, _happen)
        case events.FormerOwnerMoves():
            hosts.move_as_former_owner(world)
        case events.FirstMessageComes():
            clients.send(world, events.SEND)
        case events.SendsThroughHost():
            clients.send(world, event)
        case events.StopsThroughStore():
            clients.stop(world, event)
        case events.StopperGoesOn():
            clients.go_on_stopping(world)
        case events.AnswersThroughHost(answers) | events.AnswersAtRest(answers):
            clients.answer(world, answers)
        case events.AnswererTriesAgain(answers):
            clients.answer(world, answers, again=True)
        case events.ErrandEnds():
            errands.finish(world)
