"""One activation: gives the engine its inputs, and performs its commands.

Streams, tool bodies, polls, policies and the store's methods are jobs, and each ends with one
input. A task that ends a job carries on with the next, so a round of one call needs no new task. No
job runs in the host's task, and no write in a scope that can be aborted.
"""

import contextvars
import itertools
import logging
import time
import uuid
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any, ClassVar

import anyio
import anyio.lowlevel

from safepoint import _events as events
from safepoint._driver import bodies, checks, compaction, live, observing, polls, sessions, streams
from safepoint._driver.definition import Definition, reference
from safepoint._driver.entry import RequestLog, Work, check_callback, run_callbacks
from safepoint._driver.setting import Setting
from safepoint._engine import commands as c
from safepoint._engine import inputs, ledger, models
from safepoint._engine.commands import CancelOutcome, Command, Status
from safepoint._engine.engine import Engine
from safepoint._engine.inputs import Input, Now, Opening
from safepoint._engine.questions import question_of
from safepoint._engine.requests import ABANDON, NANOSECONDS, StopRequest
from safepoint._engine.state import ROOT
from safepoint._errors import OwnershipLost, Refused, SafepointError
from safepoint._eventloop import in_own_context
from safepoint._journal import codec
from safepoint._journal.history import message_of
from safepoint._messages import Address, Model
from safepoint._tools.steps import BodyInput
from safepoint._waiting import CancelHandle, Promise, outwait
from safepoint.stores import Claim, Inbox, Write
from safepoint.stores import _ledgers as ledgers
from safepoint.stores._serving import Labels, ServedWrite, as_serving, schedule_of

JOBS_BETWEEN_YIELDS = 128  # a model, tools and a store that never wait would starve other tasks

Job = Callable[[], Awaitable[Input | None]]
Abortable = c.CallModel | c.RunTool | c.RunSession | c.PollHooks | c.Consult | c.Compact


class Driver:
    def __init__(
        self,
        definition: Definition,
        run_id: str,
        opening: Opening,
        model: Model | None = None,
        deps: Any = None,
    ) -> None:
        self.setting = Setting(definition, run_id, model)
        self.setting.deps = deps
        self.opening = opening._replace(model=None if model is None else reference(model))
        self.engine = Engine.new(definition.as_root.rules)
        self.opened: Promise[bool] = Promise()
        self.ended: Promise[c.End] = Promise()
        self.position = 0  # the entries that are known to be stored
        self._entry = self.setting.entry
        self._store = definition.store
        self._serving = as_serving(definition.store)
        self.labels: Labels = {}  # for the next write that has a status
        self._claim: Claim | None = None
        self._context = contextvars.Context()
        self._commands: list[Command] | None = None  # those that are being performed
        self._jobs: list[Command] = []
        self._now = Now(0, 0)
        self._is_broken = False
        self._works: dict[tuple[int, int | None], Work] = {}
        self._timers: dict[c.Timer, Callable[[], object]] = {}
        self._answers: dict[tuple[int, int, str], Promise[c.AnswerBody | c.RunStep]] = {}
        self._links: dict[int, sessions.Link] = {}
        self._drops: set[Promise[bool]] = set()
        self._requests: RequestLog[inputs.StopRequested] = RequestLog()
        self._outcomes: dict[int, Promise[CancelOutcome]] = {ROOT: Promise()}
        self._callbacks: list[Callable[[], object]] = []

    @property
    def ledger(self) -> ledger.Ledger:
        return ledger.Ledger(self.engine.run.state, self.setting.transcript)

    # For the host

    async def open(self) -> None:
        """Own the run and save its opening, or raise with nothing changed."""
        if self._entry.bound_loop is not None:
            raise Refused("a Run serves one block; call agent.resume for another")
        self._entry.bind()
        self._steady_clock = self._entry.loop.now
        self._context = contextvars.copy_context()
        self._spawn(self._acquire)
        cancelled = await outwait(self.opened.wait, self.abandon)
        if self.opened.value:
            if anyio.current_effective_deadline() == float("-inf"):
                self.abandon()
            self._spawn(self._go)
        if cancelled or not self.opened.value:
            cancelled = await outwait(self.ended.wait) or cancelled
            raise cancelled or (await self.ended.wait()).error or _own_task_cancelled()

    @property
    def can_pass_on(self) -> bool:
        """Whether the ledger is worth keeping. Most runs are never resumed, and some often.

        The claim `journal_folds_to_the_state` checks that it is then the fold of the journal.
        """
        end = self.ended.value
        has_saved_all = bool(self.opened.value) and end is not None and end.error is None
        return has_saved_all and not self.opening.is_start

    def pass_on(self) -> None:
        """Give the ledger up, to the run's next activation in this process."""
        ledgers.ledgers_of(self._store).keep(self.setting.run_id, self._folded)

    def abandon(self) -> None:
        self.request(ABANDON, ())

    def request(self, request: StopRequest, address: Address) -> CancelHandle:
        """Safe from any thread or signal handler."""
        state, loop = self.engine.run.state, self._entry.bound_loop
        target = state.find(address) if self.opened.value else None
        if address and target is None:
            raise Refused(f"run {self.setting.run_id!r} has no sub-agent at {address!r}")
        number = ROOT if target is None else target.number
        too_late = Promise(CancelOutcome.ALREADY_ENDED)
        if target is not None and target.end is not None:
            return CancelHandle(False, too_late)
        outcome = self._outcomes.setdefault(number, Promise())
        at = None if loop is None else int(loop.now() * NANOSECONDS)
        contributed = self._requests.add(inputs.StopRequested(number, request, at))
        self._entry.post(self._take_requests)
        return CancelHandle(contributed, outcome if contributed or number == ROOT else too_late)

    def on_interrupt(self, callback: Callable[[], object]) -> None:
        check_callback(callback)
        if self.ended.value is None and not self._entry.is_on_loop():
            self._entry.post(partial(self.on_interrupt, callback))
        else:
            self._callbacks.append(callback)
            self.tell(inputs.CallbackAdded())

    async def ask(self, change: inputs.HostChange | None = None) -> bool:
        """Make the change and save all there is. False if the activation is over."""
        if self.ended.value is not None:
            return False
        ticket: Promise[c.AnswerHost] = Promise()
        self._tell_host_changes()
        self.tell(inputs.HostAsked(ticket, change))
        answer = await ticket.wait()
        if answer.error is not None:
            raise answer.error
        return not answer.too_late

    # For a resumable body

    def ask_for_body(self, event: BodyInput) -> Callable[[], Awaitable[c.AnswerBody | c.RunStep]]:
        answer = self._answers[event.agent, event.slot, event.name] = Promise()
        self.tell(event)
        return answer.wait

    def begin_step(self, offer: c.RunStep) -> bool:
        return self._begin(offer)

    # Inputs

    def tell(self, event: Input) -> None:
        """From outside a job."""
        self._handle(event)
        self._spawn_jobs()

    def _handle(self, event: Input) -> None:
        if self._entry.callbacks:  # the one place, with `_begin`, where requests get ahead
            self._entry.drain()
        if not self._is_broken:
            try:
                self._perform(self.engine.handle(event, self._read_clocks()))
            except BaseException as error:
                self._break(error)

    def _begin(self, offer: c.Offer) -> bool:
        if self._entry.callbacks:
            self._entry.drain()
        if self._is_broken:
            return False
        begins, commands = self.engine.begin(offer, self._now)
        if commands:
            self._perform(commands)
            if begins:
                self._spawn_jobs()
        return begins

    def _read_clocks(self) -> Now:
        """For each input, and whenever a job's task has waited before its work begins."""
        self._now = Now(time.time_ns() // 1_000_000, int(self._steady_clock() * NANOSECONDS))
        return self._now

    def _take_requests(self) -> None:
        for request in self._requests.take():
            self.tell(request)

    def _watch(self, inbox: Inbox | None) -> None:
        lost = f"run {self.setting.run_id!r} was taken over or its lease ran out"
        event = (
            inputs.OwnerChanged(OwnershipLost(lost))
            if inbox is None
            else inputs.InboxChanged(inbox)
        )
        self._entry.post(partial(self.tell, event))

    def _tell_host_changes(self) -> None:
        if (changes := self.setting.host_changes()) is not None:
            self.tell(changes)

    def _break(self, error: BaseException) -> None:
        """The engine itself has raised. Leave the run as a crash would, and let nobody hang."""
        if not self._is_broken:
            self._is_broken = True
            for work in self._works.values():
                work.abort()
            self._spawn(partial(self._release, c.End(Status.FAILED, error)))

    # Commands

    def _perform(self, commands: list[Command]) -> None:
        """In order, also when a callback or a validator gives the engine another input."""
        if self._commands is not None:
            self._commands += commands
            return
        self._commands, observer = commands, self.setting.observer
        try:
            for command in commands:
                if observer is not None:
                    observer.see(command)
                if type(command) is c.Transcribe:
                    self.setting.transcribe(command.record)
                elif type(command) in self._JOBS:
                    self._jobs.append(command)
                elif type(command) is c.CheckArguments:
                    self._handle(checks.check_arguments(self.setting, command))
                elif type(command) is c.ShowStart:
                    self.setting.feed.add(events.ToolStarted(command.call, command.address))
                elif type(command) is c.ShowResult:
                    self.setting.feed.add(events.ToolFinished(command.result, command.address))
                else:
                    self._perform_control(command)
        finally:
            self._commands = None

    def _perform_control(self, command: Command) -> None:
        match command:
            case c.ShowIteration():
                self.setting.feed.add(events.IterationStarted(*command))
            case c.ShowQuestion(question, call, address):
                asked = question_of(question, call, address)
                self.setting.feed.add(events.QuestionAsked(asked, address))
            case c.ShowMessage(record):
                message = message_of(record, self.setting.transcript.decoder)
                self.setting.feed.add(events.MessageDelivered(record["id"], record["via"], message))
            case c.ShowDiscard():
                self.setting.feed.add(events.ReplyDiscarded(*command))
                self.setting.log(logging.INFO, "tries a model call again after %s", command.reason)
            case c.CountThreads():
                self._handle(bodies.count_threads(self.setting, command))
            case c.Measure():
                self._handle(compaction.measure(self.setting, command))
            case c.AnswerBody(agent, slot, name) | c.RunStep(agent, slot, name):
                self._answers.pop((agent, slot, name)).set(command)
            case c.AnswerSession(agent):
                self._links[agent].on_answer(command)
            case c.Abort(agent, slot):
                if work := self._works.get((agent, slot)):  # its job may be just ending
                    work.abort()
            case c.SetTimer(timer, seconds):
                self._clear_timer(timer)
                loop = self._entry.loop
                self._timers[timer] = loop.call_at(loop.now() + seconds, partial(self._fire, timer))
            case c.ClearTimer(timer):
                self._clear_timer(timer)
            case c.FireCallbacks(first, stop):
                run_callbacks(self._callbacks[first:stop])
            case c.Resolve(agent, outcome):
                promise = self._outcomes[ROOT] if agent == ROOT else self._outcomes.pop(agent, None)
                if promise is not None:
                    promise.set(outcome)
            case c.AnswerHost(ticket):
                assert isinstance(ticket, Promise)
                ticket.set(command)
            case c.Opened():
                self.opened.set(True)
                self.setting.log(logging.INFO, "started" if self.opening.is_start else "resumed")
            case c.End():
                self._end(command)

    def _clear_timer(self, timer: c.Timer) -> None:
        if (stop := self._timers.pop(timer, None)) is not None:
            stop()

    def _fire(self, timer: c.Timer) -> None:
        stop = self._timers.get(timer)
        self._entry.drain()  # a request may clear or replace the timer
        if stop is not None and self._timers.get(timer) is stop:
            del self._timers[timer]
            self.tell(inputs.TimerFired(timer))

    def _end(self, end: c.End) -> None:
        error = end.error
        if error is not None and not isinstance(error, Exception | SystemExit | KeyboardInterrupt):
            end = end._replace(error=_own_task_cancelled())
        for timer in list(self._timers):
            self._clear_timer(timer)
        for outcome in list(self._outcomes.values()):
            outcome.set(CancelOutcome.ALREADY_ENDED)
        if self.opened.value:
            self.setting.feed.add(events.RunEnded(end.status))
            self.setting.log(logging.INFO, "ended as %s", end.status)
        self.opened.set(False)
        self.ended.set(end)

    # Jobs

    def _spawn(self, job: Job) -> None:
        """Every task has the context in which the run was entered, whichever input caused it."""
        self._context.run(self._entry.loop.spawn, partial(self._work, job))

    def _spawn_jobs(self) -> None:
        jobs, self._jobs = self._jobs, []
        for command in jobs:
            self._spawn(partial(self._JOBS[type(command)], self, command))

    async def _work(self, job: Job) -> None:
        self._read_clocks()
        work = job()
        for done in itertools.count(1):
            try:
                event = await work
            except BaseException as error:  # jobs report the errors of all that they call
                event = None
                self._break(error)
            if event is not None:
                self._handle(event)
            if not self._jobs:
                return
            command = self._jobs.pop(0)
            if self._jobs:
                self._spawn_jobs()
            if not done % JOBS_BETWEEN_YIELDS:
                await self._yield()
            work = self._JOBS[type(command)](self, command)

    async def _yield(self) -> None:
        try:
            await anyio.lowlevel.checkpoint()
        except BaseException as error:
            self.tell(inputs.Failed(error))
        self._read_clocks()

    async def _acquire(self) -> Input:
        setting, opening = self.setting, self.opening
        try:
            self._claim, stored, skipped = await ledgers.acquire(
                self._store, setting.run_id, self._watch, create=opening.is_start
            )
            types = setting.definition.message_types
            folded = await ledgers.fold(self._store, stored, skipped, types)
            self._folded = ledgers.save(self._store, self._claim, folded)
            state, setting.transcript = folded.ledger
            model = models.of_root(setting.definition.as_root.rules, state, opening.model)
            setting.definition.check_prices([model, *setting.transcript.root.models_used])
            opening = setting.definition.with_edits_checked(opening, state)
        except BaseException as error:
            return inputs.Failed(error)
        if (make := observing.make_observer) is not None:
            setting.observer = make(setting.definition, setting.run_id, setting.transcript)
        if setting.observer is not None and setting.observer.note:
            opening = opening._replace(note=(opening.note or {}) | setting.observer.note)
        setting.live = live.share(self._serving, self._claim, state)
        self.position, token = stored.info.length, self._claim.token
        status, served = stored.info.status, schedule_of(stored.info)
        return inputs.Open(opening, state, status, stored.inbox, token, uuid.uuid4().hex, served)

    async def _go(self) -> Input:
        return inputs.Go()

    async def _take_offer(self, offer: Abortable) -> Input | None:
        """Work that the engine may withdraw until it begins, and abort from then on."""
        if type(offer) is c.CallModel and self.setting.feed.has_readers:
            await self._yield()  # so that a reader can stop the run at this safe point
        start, slot = self._WORK[type(offer)], _slot_of(offer)
        self._works[offer.agent, slot] = work = Work(self._entry)
        try:
            return await start(self, offer, work) if self._begin(offer) else None
        finally:
            del self._works[offer.agent, slot]

    def _call_model(self, offer: c.CallModel, work: Work) -> Awaitable[Input]:
        if offer.agent in self._links:
            return self._links[offer.agent].read_reply(offer, work)
        return streams.read_reply(self.setting, offer, work)

    async def _run_tool(self, offer: c.RunTool, work: Work) -> Input:
        attempt = bodies.Attempt(self.setting, offer, work, self)
        if offer.agent in self._links:
            call = self.engine.run.state.conversations[offer.agent].calls[offer.slot]
            running = self._links[offer.agent].run_body(offer.call, call.state.approved, attempt)
        elif self.setting.observer is not None:
            running = self.setting.observer.body(offer, attempt.run())
        else:
            running = attempt.run()
        ended = await in_own_context(running)
        if ended.changes:  # the host's own come first
            self._tell_host_changes()
        return ended

    def _run_session(self, offer: c.RunSession, work: Work) -> Awaitable[Input]:
        self._links[offer.agent] = link = sessions.Link(self.setting, offer.agent, self.tell)
        running, observer = link.run(work), self.setting.observer
        return running if observer is None else observer.session(offer.agent, running)

    async def _poll_hooks(self, offer: c.PollHooks, work: Work) -> Input:
        try:
            return await polls.poll(self.setting, offer, work, self.ask)
        except BaseException as error:
            self.tell(inputs.Failed(error))
            return inputs.Voted(offer.agent)

    def _consult(self, offer: c.Consult, work: Work) -> Awaitable[Input]:
        return in_own_context(checks.consult(self.setting, offer, work))

    def _compact(self, offer: c.Compact, work: Work) -> Awaitable[Input]:
        return compaction.compact(self.setting, offer, work)

    async def _write(self, offer: c.Write) -> Input | None:
        self._tell_host_changes()
        if not self._begin(offer):
            return None
        assert self._claim is not None
        records, stamp, status, take, must_drain, event = self.engine.batch()
        if (flights := self.setting.live) is not None:
            flights.before_write()
        try:
            fields = (self.position, codec.encode(records), stamp, status, take, must_drain)
            if event is None or self._serving is None:
                write = Write(*fields)
            else:
                write, self.labels = ServedWrite(*fields, event=event, labels=self.labels), {}
            written = await self._store.append(self._claim, write)
        except BaseException as error:
            return inputs.WriteFailed(error, isinstance(error, anyio.get_cancelled_exc_class()))
        self.position += written.accepted
        if written.accepted:
            if not self.opening.is_start:  # or it is not passed on
                self._folded = self._folded.after([write.entry])
            if flights is not None:
                flights.on_saved()
        return inputs.Written(written.accepted, written.inbox)

    async def _read_back(self, command: c.ReadBack) -> Input:
        assert self._claim is not None
        try:
            stored = await self._store.read(self._claim.run_id, after=self.position)
        except BaseException:
            return inputs.Found(None)
        self.position += len(stored.entries)
        return inputs.Found(
            bool(stored.entries) if stored.info.owner == self._claim.token else None
        )

    async def _drop_letter(self, command: c.DropLetter) -> None:
        done: Promise[bool] = Promise()
        self._drops.add(done)
        try:
            await self._store.withdraw(self.setting.run_id, command.id)
        except BaseException as error:
            self.setting.warn("could not drop a spent request", error)
        self._drops.remove(done)
        done.set(True)

    async def _release(self, command: c.Release | c.End) -> Input | None:
        try:
            while self._drops:
                await outwait(next(iter(self._drops)).wait)
            if self._claim is not None:
                await self._store.release(self._claim)
        except BaseException as error:  # all is saved, and the lock or lease will lapse
            self.setting.warn("could not be released", error)
        self._requests.close()
        if isinstance(command, c.End):
            self._perform([command])
            return None
        self._take_requests()
        return inputs.Released()

    _WORK: ClassVar[dict[type, Callable[["Driver", Any, Work], Awaitable[Input]]]] = {
        c.CallModel: _call_model,
        c.RunTool: _run_tool,
        c.RunSession: _run_session,
        c.PollHooks: _poll_hooks,
        c.Consult: _consult,
        c.Compact: _compact,
    }
    _JOBS: ClassVar[dict[type, Callable[["Driver", Any], Awaitable[Input | None]]]] = {
        **dict.fromkeys(_WORK, _take_offer),
        c.Write: _write,
        c.ReadBack: _read_back,
        c.DropLetter: _drop_letter,
        c.Release: _release,
    }


def _slot_of(offer: Abortable) -> int | None:
    """What an `Abort` names this work by, besides its agent. An agent has one other at a time."""
    if type(offer) is c.RunTool:
        return offer.slot
    return c.SESSION if type(offer) is c.RunSession else None


def _own_task_cancelled() -> SafepointError:
    return SafepointError("the run's own task was cancelled; resume the run")
