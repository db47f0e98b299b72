"""Runs the conformance cases as pytest tests, one test a case.

Name this module in `pytest_plugins`, and decorate a test with `each_case`. It has no entry point,
so it adds nothing to the test runs of those who only use safepoint.

PYTEST_DONT_REWRITE, since a test file imports it before pytest does.
"""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pytest
from anyio.from_thread import BlockingPortal, start_blocking_portal

from safepoint._conformance.cases import Case
from safepoint._conformance.catalogue import select
from safepoint._conformance.known import KnownFailing, read_known_failing
from safepoint._conformance.protocol import Api, Feature
from safepoint._errors import Refused, needs_extra

with needs_extra("conform"):
    from safepoint._conformance.harness import Harness, Outcome, Verdict, open_harness
    from safepoint._conformance.report import make_report, story

__all__ = ["each_case"]

_PROBES_AT_A_TIME = 3


def each_case(
    command: Sequence[str | os.PathLike[str]],
    *,
    cases: Sequence[str] = (),
    api: str | None = None,
    require: Sequence[str] = (),
    known_failing: str | os.PathLike[str] | None = None,
    patience: float = 10,
    timeout: float = 30,
) -> pytest.MarkDecorator:
    """Run a test once for each case. The test takes the fixture `play_case`, and calls it.

    `command` starts the driver, and `cases` are globs. The other arguments mean what the options
    of `safepoint conform` do.
    """
    for name, words in [("command", command), ("cases", cases), ("require", require)]:
        if not isinstance(words, list | tuple):
            raise TypeError(f"`{name}` must be a list")
    if not (command and patience > 0 and timeout > 0):
        raise ValueError("`command` must not be empty, and the times must be above zero")
    suite = _Suite(
        [os.fspath(word) for word in command],
        select(cases),
        Api(api) if api else None,
        [Feature(feature) for feature in require],
        read_known_failing(Path(known_failing)) if known_failing else KnownFailing(),
        patience,
        timeout,
    )
    pairs = [pytest.param((suite, case), id=case.name) for case in suite.cases]
    return pytest.mark.parametrize("play_case", pairs, indirect=True)


@dataclass(repr=False)
class _Suite:
    """The cases of one test. They share a harness, which is opened for the first."""

    command: list[str]
    cases: list[Case]
    api: Api | None
    required: list[Feature]
    known: KnownFailing
    patience: float
    timeout: float

    def __post_init__(self) -> None:
        self._harness: Harness | None = None
        self._is_broken = False
        self._outcomes: dict[Case, Outcome] = {}

    def play(self, case: Case, portal: BlockingPortal, exits: contextlib.ExitStack) -> None:
        if self._is_broken:
            pytest.skip("the driver could not be used; see the first failure")
        try:
            harness = self._harness = self._harness or self._open(portal, exits)
        except Refused as error:
            self._is_broken = True
            raise pytest.fail.Exception(str(error), pytrace=False) from None
        self._outcomes.pop(case, None)
        self._outcomes[case] = portal.call(harness.run, case)
        # A glob among the known failures is outdated only once all of its cases have passed.
        is_listed = case.name in self.known
        outcomes = [*self._outcomes.values()] if is_listed else [self._outcomes[case]]
        report = make_report(harness.ready, outcomes, self.command, self.known, api=harness.api)
        played = report.cases[-1]
        if played.problem:
            pytest.fail(story(played), pytrace=False)
        if played.verdict is Verdict.FAIL:
            pytest.xfail("a known failure")
        if played.verdict is Verdict.UNSUPPORTED:
            pytest.skip(played.reason or "")

    def _open(self, portal: BlockingPortal, exits: contextlib.ExitStack) -> Harness:
        opening = open_harness(
            self.command, patience=self.patience, timeout=self.timeout, api=self.api
        )
        harness = exits.enter_context(portal.wrap_async_context_manager(opening))
        if lacking := harness.lacking(self.required):
            raise Refused(f"The driver does not declare {', '.join(lacking)}.")
        if all(harness.lacking(case.needs) for case in self.cases):
            raise Refused("Nothing can be tested: the driver supports none of these cases.")
        expected_to_pass = [case for case in self.cases if case.name not in self.known]
        portal.call(harness.check_features, expected_to_pass, _PROBES_AT_A_TIME)
        return harness


@pytest.fixture(scope="session")
def _conform_loop() -> Iterator[tuple[BlockingPortal, contextlib.ExitStack]]:
    """An event loop in a thread, and the harnesses to close before it ends."""
    with start_blocking_portal() as portal, contextlib.ExitStack() as exits:
        yield portal, exits


@pytest.fixture
def play_case(
    request: pytest.FixtureRequest, _conform_loop: tuple[BlockingPortal, contextlib.ExitStack]
) -> Callable[[], None]:
    """A function that plays this test's case, and fails, skips or xfails by its verdict."""
    if not hasattr(request, "param"):
        pytest.fail("A test that takes `play_case` needs @each_case(...).", pytrace=False)
    suite, case = request.param
    return lambda: suite.play(case, *_conform_loop)
