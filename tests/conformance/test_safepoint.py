"""safepoint itself, and the driver that the docs build, under the harness."""

import json
import random
import re
import sys

import pytest

from safepoint._conformance.catalogue import catalogue
from safepoint._conformance.protocol import Api, Feature
from tests.conformance.support import ROOT, SAFEPOINT_DRIVER, conform, play


def verdicts(*arguments):
    done = conform("--json", "--patience", 30, "--timeout", 90, *arguments, "--", *SAFEPOINT_DRIVER)
    report = json.loads(done.stdout)
    stories = [
        "\n".join([case["name"], case["reason"] or "", *case["timeline"]])
        for case in report["cases"]
        if case["verdict"] != "pass"
    ]
    assert not stories, "\n\n".join(stories)
    assert set(Feature) - set(report["features"]) == {Feature.AT_LEAST_ONCE}
    assert (report["promises"], report["retries"]) == (["*"], True)
    assert done.returncode == 0
    return report["cases"]


def test_safepoint_passes_each_safe_point_cancel_in_a_sub_agents_tool():
    assert len(verdicts("--jobs", 1, "--case", "helper(charge)/1a1a.after-effect/a*+resume")) == 3


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_safepoint_passes_the_catalogue():
    assert len(verdicts()) == len(catalogue())


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize(("api", "third"), [(Api.RESPONSES, 0), (Api.MESSAGES, 1)])
def test_safepoint_passes_on_the_other_apis(api, third):
    """Each has a third of the cases in one process, and one in two. `make soak` has all."""
    names = [case.name for case in catalogue() if Feature.STORE not in case.needs]
    random.Random(0).shuffle(names)
    names = names[third::3]
    names.append("charge+charge/1a.after-effect/kill+resume")
    assert len(verdicts("--api", api, *(f"--case={name}" for name in names))) == len(names) > 70


@pytest.mark.slow
@pytest.mark.timeout(600)
def test_safepoint_passes_generated_cases():
    assert len(verdicts("--generate", 30, "--seed", 1)) >= 15


@pytest.mark.slow
def test_the_docs_driver_works_and_fails_where_the_page_says(tmp_path):
    page = (ROOT / "docs" / "testing-runtimes.md").read_text()
    files = re.findall(r"```\{\.python \.no-run\}\n(# (\w+\.py)\n.*?)```", page, re.DOTALL)
    for code, name in files:
        (tmp_path / name).write_text(code)
    [failing] = re.findall(r"^FAIL (\S+)$", page, re.MULTILINE)
    passes, fails = play(
        [sys.executable, str(tmp_path / "driver.py")], "charge/1.in-text/cancel+prompt", failing
    )
    assert (passes.verdict, fails.verdict) == ("pass", "fail")
    assert f"^ {fails.failures[0].check}: {fails.failures[0].message}" in page
