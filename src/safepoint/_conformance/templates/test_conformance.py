"""One test for each conformance case. A case that needs an undeclared feature is skipped."""

import sys
from collections.abc import Callable
from pathlib import Path

from safepoint.conformance.pytest_plugin import each_case

pytest_plugins = ["safepoint.conformance.pytest_plugin"]
HERE = Path(__file__).parent
DRIVER = [sys.executable, str(HERE / "driver.py")]


@each_case(DRIVER, known_failing=HERE / "known-failing.txt", require=["cancel"])
def test_conformance(play_case: Callable[[], None]) -> None:
    play_case()
