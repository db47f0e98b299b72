"""A feature that is declared and missing is named once, before any case is run."""

import re

import pytest
from click.testing import CliRunner

from safepoint._cli.commands.conform import conform as command
from safepoint._conformance.drivers import DriverFault
from safepoint._conformance.probes import PROBES
from safepoint._conformance.protocol import Feature
from tests.conformance.support import conform, zoo

# Runtimes, what each declares, and what of that it lacks.
BOASTS = [
    ("IgnoresCancels", "cancel cancel-after-model", "cancel cancel-after-model"),
    ("IgnoresCancels", "cancel-after-tools cancel-timeout", "cancel-after-tools"),
    ("IgnoresCancels", "cancel-after-either", "cancel-after-either"),
    ("IgnoresTimeouts", "cancel-after-tools cancel-timeout", "cancel-timeout"),
    ("DropsMessages", "steer durable-steer follow-up", "steer follow-up"),
    (
        "EmptiesQueuesOnResume",
        "steer durable-steer follow-up durable-follow-up",
        "durable-steer durable-follow-up",
    ),
    ("TakesNoLock", "store resume ownership", "ownership"),
    ("SkipsApprovals", "approvals sub-agents sub-agent-approvals", "approvals"),
    ("FirstRelease", "follow-up cancel", "follow-up"),
    ("Minimal", "resume store sub-agents", "resume store sub-agents"),
    ("Minimal", "parallel-tools at-least-once", "parallel-tools at-least-once"),
    ("Minimal", "text-output result-output", "text-output result-output"),
    ("ApprovesOnlyAtTheTop", "approvals sub-agents sub-agent-approvals", "sub-agent-approvals"),
]


def test_every_probe_is_seen_to_fire():
    assert {feature for _, _, lacks in BOASTS for feature in lacks.split()} == set(PROBES)
    assert set(Feature) - set(PROBES) == {Feature.REPEAT_GUARD}


@pytest.mark.slow
@pytest.mark.parametrize(("runtime", "declares", "lacks"), BOASTS)
def test_each_missing_feature_is_named_once(monkeypatch, runtime, declares, lacks):
    monkeypatch.setenv("ZOO_FEATURES", declares)
    options = ["--generate", "1", "--patience", "0.5", "--jobs", "1"]
    result = CliRunner().invoke(command, [*options, "--", *zoo(runtime)])
    assert isinstance(result.exception, DriverFault)
    named = re.findall(r"The driver declares ([\w-]+), but", str(result.exception))
    assert (sorted(named), result.stdout) == (sorted(lacks.split()), "")


@pytest.mark.slow
def test_the_command_stops_there_with_one_line():
    done = conform("--patience", 0.5, "--case", "*/steer", "--", *zoo("DropsMessages"))
    assert (done.returncode, done.stdout) == (2, "")
    [line] = done.stderr.splitlines()
    assert "declares steer, but in the case charge/1.before-reply/steer the message never" in line


@pytest.mark.slow
def test_a_feature_whose_cases_are_known_to_fail_is_not_probed(tmp_path):
    (tmp_path / "known.txt").write_text("*/steer\n")
    options = ["--known-failing", str(tmp_path / "known.txt"), "--case", "charge,charge/1*/steer"]
    assert CliRunner().invoke(command, [*options, "--", *zoo("DropsMessages")]).exit_code == 0
