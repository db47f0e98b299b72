"""Property mode: Hypothesis makes up cases, and shrinks the first one that fails."""

import asyncio
import contextlib
import tempfile
import threading
from collections.abc import Callable, Collection, Container

import hypothesis
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir

from safepoint._conformance.cases import ACTIONS, Case, Step, gates, may_follow
from safepoint._conformance.harness import Harness, Outcome, Verdict
from safepoint._conformance.protocol import Feature
from safepoint._conformance.script import HELPER, PAYOUT, PLAIN_CALLS, Call, Script

_MAX_STEPS = 3
_DEPTH = 2
_WIDTH = 3


def _scripts(features: Collection[Feature], depth: int) -> st.SearchStrategy[Script]:
    approvals = {Feature.APPROVALS} | ({Feature.SUB_AGENT_APPROVALS} if depth < _DEPTH else set())
    may_ask = approvals <= set(features)
    call = st.sampled_from([c for c in PLAIN_CALLS.values() if may_ask or c.tool != PAYOUT])
    if depth and Feature.SUB_AGENTS in features:
        call |= _scripts(features, depth - 1).map(lambda script: Call(HELPER, script))
    batch = st.lists(call, min_size=1, max_size=_WIDTH).map(tuple)
    return st.lists(batch, max_size=depth + 1).map(tuple)


@st.composite
def cases(draw: st.DrawFn, features: Collection[Feature]) -> Case:
    """Any case that needs only these features."""
    script = draw(_scripts(features, _DEPTH))
    actions = [action for action in ACTIONS.values() if action.needs <= set(features)]
    steps: list[Step] = []
    for _ in range(draw(st.integers(1, _MAX_STEPS))):
        ahead = [gate for gate in gates(script) if not steps or may_follow(steps[-1], gate)]
        ahead = [gate for gate in ahead if any(action.fits(gate) for action in actions)]
        if ahead:
            gate = draw(st.sampled_from(ahead))
            steps.append(Step(gate, draw(st.sampled_from([a for a in actions if a.fits(gate)]))))
    return Case(script, tuple(steps))


class _Failed(Exception):
    def __init__(self, case: Case) -> None:
        self.case = case


class _Abandoned(BaseException):
    """Not an Exception, which Hypothesis would take for a failure and try to shrink."""


async def search(
    harness: Harness,
    examples: int,
    seed: int,
    known_failing: Container[str],
    on_outcome: Callable[[Outcome], None],
) -> list[Outcome]:
    """The cases that were tried. Of those that failed anew, only the smallest is among them."""
    loop = asyncio.get_running_loop()
    tried: dict[Case, Outcome] = {}
    leaving = threading.Event()

    def fails_anew(outcome: Outcome) -> bool:
        return outcome.verdict is Verdict.FAIL and outcome.case.name not in known_failing

    async def run(case: Case) -> None:
        tried[case] = await harness.run(case)
        on_outcome(tried[case])

    @hypothesis.seed(seed)
    @hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=examples,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        report_multiple_bugs=False,
        suppress_health_check=list(hypothesis.HealthCheck),
        verbosity=hypothesis.Verbosity.quiet,
    )
    @hypothesis.given(cases(harness.ready.features))
    def holds(case: Case) -> None:
        if case not in tried and not leaving.is_set():
            with contextlib.suppress(Exception):  # the loop is closing; `tried` shows it
                asyncio.run_coroutine_threadsafe(run(case), loop).result()
        if case not in tried or tried[case].fault:
            raise _Abandoned
        if fails_anew(tried[case]):
            raise _Failed(case)

    def smallest_failure() -> list[Outcome]:
        with tempfile.TemporaryDirectory() as home:
            set_hypothesis_home_dir(home)  # else it leaves .hypothesis/ in the user's directory
            try:
                holds()
            except _Failed as failed:
                return [tried[failed.case]]
            except _Abandoned:
                return [outcome for outcome in tried.values() if fails_anew(outcome)][-1:]
            finally:
                set_hypothesis_home_dir(None)
        return []

    try:
        smallest = await asyncio.to_thread(smallest_failure)
    finally:
        leaving.set()
    return [outcome for outcome in tried.values() if not fails_anew(outcome)] + smallest
