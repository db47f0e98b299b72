"""A root with a cap on model calls, and parallel sub-agents that share it through its latch.

Each agent runs `turn.advance`. A child makes one tool call or none, and may have a cap of its own.
The runtime is assumed to reserve a model call with no wait after the hooks' verdict.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from safepoint._verify.explorer import Model, Progress, Step, attempt
from safepoint._verify.runner.state import World, put
from safepoint._verify.subject import Composition
from safepoint._verify.transcript import show
from safepoint._verify.variants import Variants
from safepoint.machines import _old_turn as turn
from safepoint.machines import call, cancel, latch, tree
from safepoint.machines._chart import Invariant, StepInvariant
from safepoint.machines._old_turn import Act, Cause

_ROOT = 0
_CAPPED_CHILD = 1  # has a cap of one call


class Agent(NamedTuple):
    state: turn.State = turn.received(turn.initial)
    calls: tuple[call.State, ...] = ()
    doing: Act | None = None
    control: tree.Node = tree.initial
    cancel_asked: bool = False
    hooks: latch.State = latch.initial
    active: bool = False
    ended: Cause | Act | None = None  # why it last stopped, or COMPLETE
    has_used_tools: bool = False


class Team(NamedTuple):
    cap: int
    requests: int  # that may still come
    agents: tuple[Agent, ...]
    made: int = 0  # model calls, counted apart from the latches


class By(NamedTuple):
    agent: int
    what: Any
    owed: bool = True

    def __str__(self) -> str:
        return f"{f'child {self.agent}' if self.agent else 'root'}: {show(self.what)}"


class _View(NamedTuple):
    cap: int
    model_calls: int
    latch: latch.State
    ended: tuple[Any, ...]
    root_calls: tuple[call.Phase, ...]


Outcome = tuple[Team, tuple[Any, ...]]


def _change(team: Team, who: int, **fields: Any) -> Team:
    return team._replace(agents=put(team.agents, who, team.agents[who]._replace(**fields)))


def _caps(team: Team, who: int) -> dict[int, int]:
    """The caps that bind an agent, by their owners."""
    return {_ROOT: team.cap, who: 1} if who == _CAPPED_CHILD else {_ROOT: team.cap}


def _tell_latches(team: Team, who: int, event: Any) -> Team:
    for owner in _caps(team, who):
        team = _change(team, owner, hooks=latch.step(team.agents[owner].hooks, event)[0])
    return team


def _step_call(team: Team, who: int, position: int, event: Any) -> Team:
    agent = team.agents[who]
    state, one = turn.stepped(agent.state, agent.calls[position], event)
    calls = put(agent.calls, position, one)
    is_running = any(one.phase is call.Phase.RUNNING for one in calls)
    return _change(team, who, state=state, calls=calls, doing=Act.RUN if is_running else None)


def _world(team: Team, who: int) -> World:
    agent = team.agents[who]
    return World(
        agent.control,
        cancel_asked=agent.cancel_asked,
        has_hooks=True,
        latched=latch.is_latched(agent.hooks),
        held=who != _ROOT and latch.is_latched(team.agents[_ROOT].hooks),
    )


def _act(team: Team, who: int) -> Outcome:
    """The agent's acts, up to one that waits. With no journal here, only those can interleave."""
    acts: list[Any] = []
    while team.agents[who].active and team.agents[who].doing is None and len(acts) < _MOST_ACTS:
        state, act = turn.advance(team.agents[who].state, _world(team, who))
        acts.append(act)
        team = _perform(_change(team, who, state=state), who, act)
        if act is Act.JUDGE:  # the marks are being saved
            break
    return team, tuple(acts)


_MOST_ACTS = 8  # more without a wait would be a livelock, which then shows as a circle


def _perform(team: Team, who: int, act: Act) -> Team:
    agent, world = team.agents[who], _world(team, who)
    if act is Act.POLL_HOOKS:
        for owner, cap in _caps(team, who).items():
            if (hooks := team.agents[owner].hooks).calls >= cap:
                team = _change(team, owner, hooks=latch.step(hooks, latch.Vote())[0])
        return team
    if act is Act.CALL_MODEL:
        team = _tell_latches(team._replace(made=team.made + 1), who, latch.Reserve())
        return _change(team, who, doing=act, calls=())
    if act in (Act.STOP, Act.COMPLETE):
        return _end(
            team, who, turn.cause(agent.state, world, who == _ROOT) if act is Act.STOP else act
        )
    for position, one in enumerate(agent.calls):
        if act is Act.JUDGE and one.phase is call.Phase.WAITING:
            team = _step_call(team, who, position, call.judge(one, call.Policy(repeatable=True)))
        elif act is not Act.JUDGE and one.phase is call.Phase.MARKED:
            event = turn.launch(agent.state, world) if act is Act.RUN else call.Withdraw()
            team = _step_call(team, who, position, event)
            if who == _ROOT and isinstance(event, call.Begin):
                team = _wake(team, position + 1)
    return team


def _wake(team: Team, child: int) -> Team:
    if team.agents[child].ended is Cause.CANCEL:  # while it stood still
        return _step_call(team, _ROOT, child - 1, call.Finish())
    return _activate(team, child)


def _activate(team: Team, who: int) -> Team:
    agent, control = team.agents[who], tree.initial
    for event in tree.adopt(team.agents[_ROOT].control) if who != _ROOT else ():
        control = tree.step(control, event)[0]
    hooks = latch.State(calls=agent.hooks.calls)
    fresh = Agent(turn.activated(agent.state), agent.calls, None, control, False, hooks, True)
    return _change(team, who, **fresh._replace(has_used_tools=agent.has_used_tools)._asdict())


def _end(team: Team, who: int, ended: Cause | Act) -> Team:
    team = _change(team, who, active=False, ended=ended)
    if who == _ROOT:
        return team
    has_result = not isinstance(ended, Cause) or turn.gives_result(ended)
    return _step_call(team, _ROOT, who - 1, call.Finish() if has_result else call.Abort())


def _reply(team: Team, who: int, calls: int) -> Outcome:
    agent = team.agents[who]
    return _change(
        _tell_latches(team, who, latch.Count()),
        who,
        state=turn.replied(agent.state, calls),
        calls=(call.initial,) * calls,
        doing=None,
        has_used_tools=agent.has_used_tools or calls > 0,
    ), ()


def _request(team: Team, who: int, event: Any) -> Team:
    control, effects = tree.step(team.agents[who].control, event)
    asked = team.agents[who].cancel_asked or isinstance(event, cancel.Request)
    team = _change(team, who, control=control, cancel_asked=asked)
    for effect in effects if who == _ROOT else ():
        for child in range(1, len(team.agents)):
            if isinstance(effect, tree.PassDown) and team.agents[child].active:
                team = _request(team, child, effect.event)
    return team


class _Hooks(Model):
    name = "hooks"

    def __init__(self, children: int, requests: int) -> None:
        self._enough = 2 + 2 * children  # the root and each child make two calls at most
        self.bounds = (
            f"{children} parallel sub-agents under a cap of 1..{self._enough - 1} model calls; "
            f"{requests} safe-point request(s); resumes"
        )
        agents = (Agent(active=True), *[Agent()] * children)
        self.starts = [Team(cap, requests, agents) for cap in range(1, self._enough)]
        self.properties = _PROPERTIES

    def is_owed(self, event: By) -> bool:
        return event.owed

    def view(self, state: Team) -> _View:
        root, ended = state.agents[_ROOT], tuple(agent.ended for agent in state.agents)
        return _View(state.cap, state.made, root.hooks, ended, tuple(x.phase for x in root.calls))

    def may_rest(self, state: Team) -> bool:
        return state.agents[_ROOT].ended is Act.COMPLETE

    def steps(self, state: Team) -> Iterator[Step]:
        root = state.agents[_ROOT]
        if not root.active and root.ended is not Act.COMPLETE:
            yield By(_ROOT, "resumes", False), _activate(state, _ROOT), ()
            lifted = state._replace(cap=self._enough + 1)
            yield By(_ROOT, "resumes with a higher cap"), _activate(lifted, _ROOT), ()
        for who, agent in enumerate(state.agents):
            if agent.active:
                yield from _work(state, who, agent)
                for request in _REQUESTS.get(who, ()) if state.requests else ():
                    spent = state._replace(requests=state.requests - 1)
                    yield By(who, request, False), _request(spent, who, request), ()
            elif state.requests and root.active and agent.ended is Cause.ANCESTOR:
                ended = _change(
                    state._replace(requests=state.requests - 1), who, ended=Cause.CANCEL
                )
                after = ended
                if turn.tries_again(turn.cause(root.state, _world(ended, _ROOT), True), True):
                    after = _change(ended, _ROOT, state=turn.unstalled(root.state))
                yield By(who, "is cancelled while it stands still", False), after, ()


_REQUESTS = {
    _ROOT: (cancel.Request(after_model=True, recursive=True), cancel.Request(after_tools=True)),
    2: (cancel.Request(after_model=True),),
}


def _work(team: Team, who: int, agent: Agent) -> Iterator[Step]:
    if agent.doing is None:
        yield attempt(By(who, "acts"), _act, team, who)
    elif agent.doing is Act.CALL_MODEL:
        if who != _ROOT or agent.has_used_tools:
            yield attempt(By(who, "the model answers"), _reply, team, who, 0)
        if not agent.has_used_tools:
            calls = len(team.agents) - 1 if who == _ROOT else 1
            yield attempt(By(who, "the model calls tools"), _reply, team, who, calls)
    elif who != _ROOT:
        yield By(who, "its tool returns"), _step_call(team, who, 0, call.Finish()), ()


def cap_is_never_passed(team: Team) -> bool:
    """Over all agents and activations, there are no more model calls than the caps allow."""
    return team.made <= team.cap and team.agents[_CAPPED_CHILD].hooks.calls <= 1


def tally_spans_the_tree(team: Team) -> bool:
    """The root's hooks see every model call of its subtree, and which are in flight."""
    hooks = team.agents[_ROOT].hooks
    in_flight = sum(agent.doing is Act.CALL_MODEL for agent in team.agents)
    return (hooks.calls, hooks.in_flight) == (team.made, in_flight)


def root_ends_last_and_knows_why(team: Team) -> bool:
    """The root stops after its children, for a cancel or else with its cap spent to the full."""
    root = team.agents[_ROOT]
    if root.active:
        return True
    expected = Cause.CANCEL if root.cancel_asked else Cause.HOOK if team.made == team.cap else None
    is_alone = not any(agent.active for agent in team.agents)
    has_tools_to_run = not root.cancel_asked and any(
        not one.doubt and one.phase is not call.Phase.DONE for one in root.calls
    )
    return is_alone and root.ended in (Act.COMPLETE, expected) and not has_tools_to_run


def _stopped_child(before: Team, by: By, after: Team) -> Agent | None:
    child = after.agents[by.agent]
    return (
        child if by.agent != _ROOT and before.agents[by.agent].active and not child.active else None
    )


def own_stop_is_a_result(before: Team, by: By, after: Team, effects: Any) -> bool:
    """A child's own cancel or hook is a tool result, and asks nothing of its parent."""
    root = after.agents[_ROOT]
    if by.agent != _ROOT and root.control != before.agents[_ROOT].control:
        return False
    child = _stopped_child(before, by, after)
    if child is None or (child.control.asked.recursive and not child.cancel_asked):
        return True
    is_own = child.cancel_asked or latch.is_latched(child.hooks)
    return not is_own or root.calls[by.agent - 1].phase is call.Phase.DONE


def ancestors_stop_leaves_the_call_open(before: Team, by: By, after: Team, effects: Any) -> bool:
    """A child that an ancestor's request or hook has stopped gives no result."""
    child = _stopped_child(before, by, after)
    if child is None or child.ended is Act.COMPLETE or child.cancel_asked:
        return True
    is_own = latch.is_latched(child.hooks) and not child.control.asked.recursive
    return is_own or after.agents[_ROOT].calls[by.agent - 1].phase is call.Phase.WAITING


def resumes_finish_every_child(team: Team) -> bool:
    """Under a higher cap the run completes, within the calls that a run without stops needs."""
    return team.agents[_ROOT].ended is not Act.COMPLETE


_PROPERTIES = (
    Invariant("S4", cap_is_never_passed),
    Invariant("S2", tally_spans_the_tree),
    Invariant("T3", root_ends_last_and_knows_why),
    StepInvariant("T5", own_stop_is_a_result),
    StepInvariant("T3", ancestors_stop_leaves_the_call_open),
    Progress("T6", resumes_finish_every_child),
)

variants = Variants()


@variants.add(turn.advance, breaks=cap_is_never_passed)
def old_verdict_is_good_enough(real: Any, state: turn.State, world: World) -> Any:
    return real(state._replace(polled=True), world)


@variants.add(latch.tally, breaks=tally_spans_the_tree, fix="S2")
def call_that_ends_after_the_latch_is_lost(real: Any, state: latch.State, event: Any) -> Any:
    return (state, ()) if latch.is_latched(state) else real(state, event)


@variants.add(turn.advance, breaks=root_ends_last_and_knows_why)
def latch_skips_the_replys_tools(real: Any, state: turn.State, world: World) -> Any:
    return (state, Act.STOP) if world.latched and state.waiting else real(state, world)


@variants.add(turn.gives_result, breaks=own_stop_is_a_result)
def childs_own_hook_stops_its_parent(real: Any, stopped_by: Cause) -> Any:
    return real(stopped_by) and stopped_by is not Cause.HOOK


@variants.add(turn.gives_result, breaks=ancestors_stop_leaves_the_call_open)
def stopped_child_gives_a_result(real: Any, stopped_by: Cause) -> Any:
    return True


@variants.add(turn.activated, breaks=resumes_finish_every_child)
def resume_stays_stalled(real: Any, state: turn.State) -> Any:
    return real(state)._replace(stalled=state.stalled)


SUBJECT = Composition("hooks", lambda deep: _Hooks(3, 2) if deep else _Hooks(2, 1), variants)
