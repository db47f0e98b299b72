"""A seeded part of `safepoint conform`, for each driver of a protected framework."""

import json
import random
import sys

import pytest

from safepoint._conformance.catalogue import catalogue
from safepoint._conformance.protocol import Feature
from tests.conformance.support import ROOT, conform

DRIVERS = sorted(ROOT.glob("drivers/protected_*.py"))


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("driver", DRIVERS, ids=lambda path: path.stem)
def test_a_protected_framework_passes(driver):
    """Importing the framework costs most of the time, so only one case takes a second process."""
    names = [case.name for case in catalogue() if Feature.STORE not in case.needs]
    names = [*random.Random(1).sample(names, 15), "charge+charge/1a.after-effect/kill+resume"]
    options = ["--json", "--jobs", 1, "--patience", 30, "--timeout", 180]
    done = conform(*options, *(f"--case={name}" for name in names), "--", sys.executable, driver)
    cases = json.loads(done.stdout)["cases"]
    bad = [each for each in cases if each["verdict"] not in ("pass", "unsupported")]
    assert not bad, "\n\n".join("\n".join([each["name"], *each["timeline"]]) for each in bad)
    assert sum(each["verdict"] == "pass" for each in cases) >= 0.9 * len(names)
