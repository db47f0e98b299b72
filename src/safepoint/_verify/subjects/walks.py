"""Seeded random walks of the engine's environment, beyond the bounds that can be searched whole.

Every feature is mixed with every disturbance, and anything may come between an offer and its work.
"""

import random
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import product
from typing import Any

from safepoint._engine import answering, bodies, steps
from safepoint._engine.activation import Activation, Agent
from safepoint._engine.requests import SAFE_POINTS, Mode, StopRequest
from safepoint._engine.rules import LoopRules, RetryRules
from safepoint._verify.engine import claims
from safepoint._verify.engine import events as e
from safepoint._verify.engine.attempts import Fault
from safepoint._verify.engine.contents import IMPORTING
from safepoint._verify.engine.environment import Environment
from safepoint._verify.engine.scenario import (
    ANSWER,
    START,
    TIMEOUT_SECONDS,
    TOOLS,
    Manner,
    Role,
    Ruling,
    Scenario,
    order,
    reply,
    role,
    use,
)
from safepoint._verify.engine.views import HUGE, LONG, WITH_PICTURE
from safepoint._verify.explorer import Model, Progress, Refusal, Step
from safepoint._verify.subject import FLAG, Composition
from safepoint._verify.subjects.retries import TWICE
from safepoint._verify.subjects.sessions import STRAYS
from safepoint._verify.subjects.views import AHEAD, FUNCTION, WHEN_REFUSED
from safepoint._verify.variants import Variants

DISTURBANCES = 8
MOST_STEPS = 5000
# Each reaches a corner that few walks do.
_RARE_SEEDS = (418, 703, 826, 1201, 1715, 8651, 9649, 200_595, 301_281)
RICH = 100_000  # from this seed on, agents also have the options that are off by default
TOOLED = 200_000  # and from this one on, turns, timeouts, policies and resumable tools too
SERVED = 300_000  # and from this one on, hosts serve them
PROTECTED = 400_000  # and from this one on, most have a loop that is not ours, and some a host

_REQUESTS = [
    StopRequest(mode, timeout, recursive)
    for mode, timeout in [
        (Mode.IMMEDIATE, None),
        (Mode.AFTER_MODEL, None),
        (Mode.AFTER_TOOLS, 1),
        (SAFE_POINTS, None),
    ]
    for recursive in (False, True)
]
_KINDS: list[list[Any]] = [
    [e.Stops(request) for request in _REQUESTS],
    [e.Stops(request, e.ANY_CHILD) for request in _REQUESTS],
    [e.PAUSE, e.RECURSIVE._replace(remotely=True), e.CANCEL_CHILD._replace(remotely=True)],
    [
        e.Sends(queue, cuts, late)
        for queue, cuts in [("steer", False), ("steer", True), ("follow_up", False)]
        for late in (False, True)
    ],
    [e.Withdraws(), e.Withdraws(heard_late=True)],
    [e.Crashes()],
    [
        *e.FAILED_WRITES,
        e.WriteFails("late"),
        e.StoreIsUnreadable(),
        e.LosesOwnership(),
        e.LosesOwnership(False),
    ],
    [e.ModelFails(), e.ModelFails(how="half way")],
    [e.HostAsks("set state"), e.HostEditsData(), e.TimePasses()],
    [e.Prompts()],
]
_TOOLS = ["pay", "put", "look", "shielded", "approved", "expiring", "asking", "doubtful", "fragile"]


_RICH_KINDS: list[Any] = [
    *(e.ModelFails(how=fault) for fault in (Fault.FOR_NOW, Fault.TOO_LONG)),
    e.Sends("steer", body="picture"),
    e.Prompts(with_picture=True),
]
_FAULTS = [None, None, None, Fault.FOR_NOW, Fault.RATE_LIMIT, Fault.OUTAGE, Fault.TOO_LONG]


def _model_options(chance: random.Random) -> dict[str, Any]:
    return {
        "faults": chance.choices(_FAULTS, k=chance.randint(0, 6)),
        "retry": chance.choice([None, TWICE, TWICE]),
        "compact": chance.choice([None, AHEAD, WHEN_REFUSED, FUNCTION]),
        "max_result": chance.choice([None, None, 100]),
    }


_TOOLED_KINDS: list[Any] = [
    e.Signals(),
    e.Signals(again=True),
    e.PolicyRaises(),
    e.ResumesOtherwise("as a worker"),
]
# Only the last walks have these, so that the rare seeds still reach their corners.
_RERUN_TOOLS = ["safe_order", "flaky_put", "refused_put"]
_MORE_TOOLS = [
    name
    for name, tool in TOOLS.items()
    if tool.tasks or tool.rules.sequential or tool.rules.timeout
    if name not in _RERUN_TOOLS
]
_RULINGS = [
    Ruling(),
    Ruling(ask="Sure?"),
    Ruling(denial="No."),
    *(Ruling(arguments=order(n)) for n in (7, 8)),
]


_SERVED_KINDS: list[Any] = [
    *(
        e.SendsThroughHost(queue, cuts, late)
        for queue, cuts in [("steer", False), ("steer", True), ("follow_up", False)]
        for late in (False, True)
    ),
    e.SendsThroughHost(again=True),
    *(
        e.StopsThroughStore(stop.request, dies, is_stale)
        for stop in (e.IMMEDIATE, e.AFTER_MODEL, e.PAUSE)
        for dies, is_stale in product(FLAG, FLAG)
    ),
    e.HostLeaves(),
    e.HostComesLate(),
    e.HostCannotOpen(),
    e.HostIsTakenForDead(),
    e.Crashes(),
]


def _served(scenario: Scenario, chance: random.Random) -> Scenario:
    """A served run is stopped from outside, and lost, only in the ways that hosts have."""
    kinds = [
        kind
        for kind in scenario.disturbances
        if not isinstance(kind, e.LosesOwnership | e.ResumesOtherwise)
        and not getattr(kind, "remotely", False)
    ]
    return replace(
        scenario,
        disturbances=[*chance.sample(kinds, 6), *_SERVED_KINDS, e.AnswersThroughHost()],
        max_attempts=chance.randint(1, 3),
        is_sent=scenario.start is START,
    )


def _tool_options(chance: random.Random) -> dict[str, Any]:
    policy = {each: chance.choice(_RULINGS) for each in ("7", "8")}
    return {
        "max_parallel": chance.choice([None, None, 1, 2]),
        "child_timeout": chance.choice([None, None, TIMEOUT_SECONDS]),
        "policy": chance.choice([None, None, policy]),
        "policies_may_wait": chance.random() < 0.5,
    }


def _loop_options(chance: random.Random) -> dict[str, Any]:
    manner = Manner(
        at_once=chance.random() < 0.5,
        asks_approval=tuple(chance.sample(["pay", "look"], chance.randint(0, 1))),
        defers=("put",) * (chance.random() < 0.3),
        rejects=chance.choice([0, 0, 1]),
        ends_after_calls=chance.random() < 0.2,
    )
    return {"manner": manner, "compact": None, "retry": chance.choice([None, RetryRules(2)])}


def _random_role(chance: random.Random, depth: int, seed: int, **options: Any) -> Role:
    beneath = {
        name: _random_role(chance, depth - 1, seed)
        for name in ("clerk", "worker")
        if depth and chance.random() < 0.7
    }
    children = {name: each for name, each in beneath.items() if name == "clerk"}
    background = {name: each for name, each in beneath.items() if name == "worker"}
    uses = [use(tool, order=order) for tool in _TOOLS for order in (7, "7", 8)]
    uses += [use(name) for name in beneath] * 9
    uses += (
        [use("wait", until=until) for until in ("all", "any", "first_error")] * 3 * len(background)
    )
    if seed >= TOOLED:
        uses += [use(tool, order=n) for tool in chance.sample(_MORE_TOOLS, 3) for n in (7, 8)] * 6
        options |= _tool_options(chance)
    if seed >= SERVED:
        uses += [use("approved"), use("asking")] * 12
    if seed >= RICH:
        uses += [use("look", order=order) for order in (HUGE, LONG, WITH_PICTURE)] * 3
        options |= _model_options(chance)
    if seed >= PROTECTED:
        uses += [use(tool, order=7) for tool in _RERUN_TOOLS] * 6
    if seed >= PROTECTED and chance.random() < 0.8:
        options |= _loop_options(chance)
    script = [
        [reply(*chance.choices(uses, k=chance.randint(1, 3))), *[ANSWER] * bool(round_)]
        for round_ in range(chance.randint(1, 2 + depth))
    ]
    return role(
        *script,
        children=children,
        background=background,
        cap=chance.choice([None, None, 2, 5]),
        hooks_may_wait=chance.random() < 0.3,
        max_rounds=chance.choice([2, 200, 200]),
        asks_on_unknown=chance.random() < 0.3,
        **options,
    )


def _random_scenario(seed: int) -> Scenario:
    chance = random.Random(seed)
    has_loop = chance.random() < 0.15 and seed < PROTECTED
    singly = frozenset(chance.sample(["steer", "follow_up"], chance.randint(0, 2)))
    is_rich, loop = seed >= RICH, LoopRules(2, 99) if has_loop else None
    root = _random_role(chance, 2, seed, singly=singly, loop=loop)
    start = IMPORTING if is_rich and chance.random() < 0.2 else START
    kinds = [kind for kinds in _KINDS for kind in kinds] + _RICH_KINDS * is_rich
    start = start._replace(iterations=2) if has_loop else start
    kinds += _TOOLED_KINDS * (seed >= TOOLED)
    edits = [order(7), order(8)] * (seed >= TOOLED)
    scenario = Scenario(root, kinds, DISTURBANCES, start, races=True, edits=edits)
    if seed >= SERVED and (seed < PROTECTED or seed % 2):
        scenario = _served(scenario, chance)
    return replace(scenario, disturbances=[*scenario.disturbances, *STRAYS * (seed >= PROTECTED)])


class Walks(Model):
    """A state is the number of steps taken, and the environment's state. It has one step."""

    name = "walks"

    def __init__(self, seeds: Sequence[int]) -> None:
        self.bounds = (
            f"{len(seeds):,} seeded walks of random agents, up to {DISTURBANCES} disturbances each"
        )
        self._seeds = seeds
        self._environment = Environment(self.name, "", list(map(_random_scenario, seeds)))
        self.starts = [(0, start) for start in self._environment.starts]
        self.properties = [
            each for each in self._environment.properties if not isinstance(each, Progress)
        ]

    def steps(self, state: Any) -> Iterator[Step]:
        count, now = state
        chance = random.Random(self._seeds[now[0]] * MOST_STEPS + count)
        possible = self._environment.events(now)
        owed = [event for event in possible if self._environment.is_owed(event)]
        if not owed:
            return
        # Each kind of disturbance is as likely as another, however many forms it has.
        kinds = {type(event): None for event in possible if not self._environment.is_owed(event)}
        if e.AnswersThroughHost in kinds and chance.random() < 0.1:  # seldom possible for long
            owed = [event for event in possible if type(event) is e.AnswersThroughHost]
        elif e.LoopStrays in kinds and chance.random() < 0.03:
            owed = [event for event in possible if type(event) is e.LoopStrays]
        elif kinds and chance.random() < 0.08:
            kind = chance.choice(list(kinds))
            owed = [event for event in possible if type(event) is kind]
        event, after, effects = self._environment.step(now, chance.choice(owed))
        if count == MOST_STEPS:
            after = Refusal("The run gets no further.")
        yield event, after if type(after) is Refusal else (count + 1, after), effects

    def keeps(self, state: Any) -> bool:
        return self._environment.keeps(state[1])

    def may_rest(self, state: Any) -> bool:
        return self._environment.may_rest(state[1])

    def view(self, state: Any) -> Any:
        return self._environment.view(state[1])


def build(deep: bool) -> Model:
    plain, rich = (3000, 1500) if deep else (150, 50)
    later = (seed for first in (RICH, TOOLED, SERVED) for seed in range(first, first + rich))
    protected = range(PROTECTED, PROTECTED + (700 if deep else 20))
    return Walks(sorted({*range(plain), *_RARE_SEEDS, *later, *protected}))


variants = Variants()


@variants.add(bodies.begin, breaks=claims.ends.nothing_starts_after_an_error)
def offered_tool_ignores_a_siblings_error(
    real: Any, run: Activation, agent: Agent, *more: Any
) -> Any:
    failed, agent.failed = agent.failed, False
    begins = real(run, agent, *more)
    agent.failed = failed
    return begins


@variants.add(steps.rely_on_repeats, breaks=claims.steps.wait_gives_what_is_saved)
def body_goes_on_from_the_unsaved_record_of_a_repeat(real: Any, *facts: Any) -> Any:
    return None


@variants.add(answering.free, breaks=claims.turns.after_model_stops_those_that_waited)
def answered_call_behind_a_mark_ignores_a_pause(
    real: Any, run: Activation, agent: Agent, slots: frozenset[int]
) -> Any:
    held = agent.held_back
    real(run, agent, slots)
    agent.held_back = agent.held_back if agent.bodies else held


SUBJECT = Composition("walks", build, variants)
