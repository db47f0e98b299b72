"""Everything that can happen to a runner: its own acts, and what the world does meanwhile."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

from safepoint._verify.explorer import Model, Step, attempt
from safepoint._verify.runner import agent, claims
from safepoint._verify.runner import state as s
from safepoint._verify.runner.agent import Outcome, note
from safepoint._verify.runner.state import Activation, Child, Reply, Run
from safepoint.machines import _old_turn as turn
from safepoint.machines import call, cancel, inbox, tree
from safepoint.machines._old_turn import Act

IMMEDIATE = s.Cancel(cancel.Request())
AFTER_MODEL = s.Cancel(cancel.Request(after_model=True))
AFTER_TOOLS = s.Cancel(cancel.Request(after_tools=True))
WITH_DEADLINE = s.Cancel(cancel.Request(after_tools=True, timeout=1))
PAUSE = s.Cancel(cancel.Request(True, True, recursive=True), pause=True)

_OWED = {
    Act,
    s.ModelAnswers,
    s.StreamEnds,
    s.Launch,
    s.ToolReturns,
    s.ToolIsCancelled,
    s.RoundIsCut,
    s.WriteLands,
    s.DeadlinePasses,
    s.ChildEnds,
    s.ChildReachesSafePoint,
    s.ChildIsInterrupted,
    s.Resume,
}


class Scenario(NamedTuple):
    """The bounds of one exploration."""

    text: str
    disturbances: int  # how many may come in all
    kinds: Sequence[Any]  # of disturbance: each `Cancel` and `Post`, and the other events' classes
    replies: Sequence[tuple[call.Policy, ...]]  # the tool calls that a reply may hold
    batches: int = 1
    setups: Sequence[s.Setup] = (s.Setup(),)


class _View(NamedTuple):
    setup: s.Setup
    history: s.Said
    calls: tuple[str, ...]
    saved: bool
    letters: tuple[str, ...]
    child: Child
    completed: bool


def _in_words(one: call.State) -> str:
    return one.outcome if one.phase is call.Phase.DONE else one.phase + " in doubt" * one.doubt


class RunnerModel(Model):
    def __init__(self, name: str, scenario: Scenario) -> None:
        self.name, self.scenario = name, scenario
        self.bounds = (
            f"{scenario.text}; {scenario.batches} batch(es) of calls, "
            f"any {scenario.disturbances} disturbances"
        )
        self.properties = claims.ALL
        self.starts = [self._start(setup) for setup in scenario.setups]
        self._allows = {kind for kind in scenario.kinds if isinstance(kind, type)}
        self._cancels = [kind for kind in scenario.kinds if type(kind) is s.Cancel]
        self._posts = [kind for kind in scenario.kinds if type(kind) is s.Post]

    def _start(self, setup: s.Setup) -> Run:
        book = s.Book(loop_rounds=setup.loop_rounds)
        run = Run(setup, self.scenario.disturbances, self.scenario.batches, book, book, book)
        child = Child.DORMANT if setup.background else Child.NONE
        return agent.resume_with_prompt(run._replace(child=child))[0]

    def is_owed(self, event: Any) -> bool:
        kind = type(event)
        return kind in _OWED and not (kind is s.Resume and Reply.NOTHING in event.replies)

    def view(self, state: Run) -> _View:
        letters = tuple(f"{letter.kind} {letter.state.phase}" for letter in state.letters)
        book = state.live
        return _View(
            state.setup,
            book.last,
            tuple(map(_in_words, book.calls)),
            state.saved,
            letters,
            state.child,
            state.completed,
        )

    def steps(self, state: Run) -> Iterator[Step]:
        now = state.now
        if now is None:
            yield from _resumes(state)
        else:
            yield from self._work(state, now)
            yield from _surroundings(state, now)
        if state.disturbances:
            spent = state._replace(disturbances=state.disturbances - 1)
            yield from self._mail(spent)
            yield from self._while_down(spent) if now is None else self._while_active(spent, now)

    def _work(self, run: Run, now: Activation) -> Iterator[Step]:
        if now.doing is None:
            act, decided = agent.decide(run)
            step = attempt(act, agent.perform, decided, act)
            if not (act in claims.WAITS and step[1] == run):
                yield step
        elif now.doing is Act.CALL_MODEL:
            if _must_let_go(run, now):
                for kept_text in (False, True):
                    yield attempt(s.StreamEnds(kept_text), agent.close_stream, run, kept_text)
            if not now.failed:
                yield attempt(s.ModelAnswers(), agent.reply, run, ())
                for tools in self.scenario.replies if run.batches else ():
                    yield attempt(s.ModelCalls(tools), agent.reply, run, tools)
        elif now.doing is Act.RUN:
            yield from _tools(run, now)
        else:
            yield attempt(s.WriteLands(), agent.land_write, run)

    def _while_active(self, run: Run, now: Activation) -> Iterator[Step]:
        allows = self._allows
        for event in self._cancels:
            control = tree.step(now.control, event.request)[0]
            asked = now.cancel_asked or not event.pause
            yield event, note(run, control=control, cancel_asked=asked), ()
        if s.Crash in allows:
            yield s.Crash(), agent.go_down(run), ()
        if s.SaveFails in allows and not (run.saved or now.failed):
            yield s.SaveFails(), note(run, failed=True), ()
        if s.ModelFails in allows and now.doing is Act.CALL_MODEL and not now.failed:
            yield s.ModelFails(), note(run, failed=True), ()
        if s.HookVotes in allows and now.polled and not now.latched:
            yield s.HookVotes(), note(run, latched=True), ()
        if s.CommandArrives in allows and run.setup.loop_rounds and not now.commands:
            yield s.CommandArrives(), note(run, commands=True), ()
        if s.ChildAsks in allows and run.child in s.LIVE:
            yield s.ChildAsks(), run._replace(child=Child.ASKING), ()
        for position, one in enumerate(run.live.calls):
            if one.phase is call.Phase.RUNNING and s.ToolAsks in allows:
                harmless = agent.count_attempt(run, position, -1)
                ask = call.Ask(call.QuestionKind.ASK)
                yield attempt(s.ToolAsks(position), agent.step_call, harmless, position, ask)

    def _while_down(self, run: Run) -> Iterator[Step]:
        if s.Prompt in self._allows:
            yield attempt(s.Prompt(), agent.resume_with_prompt, run)
        if s.ApprovalExpires in self._allows:
            for position, truth in enumerate(run.truths):
                if truth.policy.needs_approval and not truth.policy.expired:
                    expired = truth._replace(policy=truth.policy._replace(expired=True))
                    after = run._replace(truths=s.put(run.truths, position, expired))
                    yield s.ApprovalExpires(position), after, ()

    def _mail(self, run: Run) -> Iterator[Step]:
        for event in self._posts:
            letter = s.Letter(event.kind, inbox.step(inbox.initial, inbox.Post())[0])
            yield event, run._replace(letters=(*run.letters, letter)), ()
        if s.TakeBack in self._allows:
            for position in s.waiting(run, *s.Kind):
                letter = run.letters[position]
                letter = letter._replace(state=inbox.step(letter.state, inbox.Withdraw())[0])
                after = run._replace(letters=s.put(run.letters, position, letter))
                yield s.TakeBack(position), after, ()


def _must_let_go(run: Run, now: Activation) -> bool:
    return now.failed or run.live.turn.cut or tree.is_aborted(now.control)


def _tools(run: Run, now: Activation) -> Iterator[Step]:
    take: Callable[..., Outcome] = agent.step_call
    for position, one in enumerate(run.live.calls):
        if one.phase is call.Phase.MARKED:
            event = turn.launch(run.live.turn, s.world_of(run, now))
            yield attempt(s.Launch(position), take, run, position, event)
        elif one.phase is call.Phase.RUNNING:
            # A tool may finish after the interrupt too: it is shielded, or wins the race.
            yield attempt(s.ToolReturns(position), take, run, position, call.Finish())
            if _must_let_go(run, now):
                yield attempt(s.ToolIsCancelled(position), take, run, position, call.Abort())
    if not (run.saved or now.failed):
        yield s.ResultsAreSaved(), agent.save(run), ()


def _surroundings(run: Run, now: Activation) -> Iterator[Step]:
    """The timer, the watch on the inbox, and the background child."""
    asked = now.control.asked
    if asked.armed:
        control = tree.step(now.control, cancel.Tick(asked.deadline))[0]
        yield s.DeadlinePasses(), note(run, control=control), ()
    may_be_cut = run.letters and now.doing in (Act.CALL_MODEL, Act.RUN) and not run.live.turn.cut
    if may_be_cut and turn.cuts(s.world_of(run, now)):
        cut = run.live._replace(turn=turn.was_cut(run.live.turn))
        yield s.RoundIsCut(), run._replace(live=cut), ()
    if run.child in s.LIVE:
        yield s.ChildEnds(), run._replace(child=Child.NONE), ()
        # One that its parent has stopped may be started again.
        stopped = run._replace(child=Child.STOPPED if run.child is Child.LIVE else Child.DORMANT)
        if run.child is Child.HURRIED or turn.tears_down_children(s.world_of(run, now)):
            yield s.ChildIsInterrupted(), stopped, ()
        elif run.child is Child.STOPPING or asked.recursive:
            yield s.ChildReachesSafePoint(), stopped, ()


def _resumes(run: Run) -> Iterator[Step]:
    choices = [
        (Reply.YES, Reply.NO, Reply.NOTHING) + (Reply.RESULT,) * (kind is call.QuestionKind.UNKNOWN)
        for _, kind in agent.questions(run)
    ]
    for replies in product(*choices):
        yield attempt(s.Resume(replies), agent.resume, run, replies)
