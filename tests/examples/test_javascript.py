"""The JavaScript port agrees with safepoint in both directions, and a faulty port does not."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from safepoint._verify.vectors.checking import check_case
from safepoint._verify.vectors.reading import read_cases

pytestmark = pytest.mark.service

ROOT = Path(__file__).parents[2]
PORT = ROOT / "examples" / "javascript"
VECTORS = [ROOT / "spec" / "vectors" / f"{name}.chart.jsonl" for name in ("cancel", "call")]


def node(*arguments):
    program = shutil.which("node") or shutil.which(ROOT / ".services" / "node" / "bin" / "node")
    if program is None:
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("needs Node.js: run .ci/services node")
    return subprocess.run([program, *arguments], capture_output=True, check=False)


def differences(port):
    traces = node(port / "trace.mjs")
    assert traces.returncode == 0, traces.stderr
    return filter(None, map(check_case, read_cases("traces", traces.stdout)))


def test_the_port_passes_the_vectors():
    cases = sum(len(path.read_text().splitlines()) for path in VECTORS)
    done = node(PORT / "check.mjs", *VECTORS)
    assert (done.returncode, done.stdout.decode()) == (0, f"{cases} of {cases} cases match\n")


def test_the_ports_traces_pass_on_safepoint():
    assert list(differences(PORT)) == []


@pytest.mark.parametrize(
    ("file", "right", "wrong"),
    [("cancel.mjs", '["set_timer"]', "[]"), ("call.mjs", "doubt: true", "doubt: false")],
)
def test_a_faulty_port_fails_in_both_directions(tmp_path, file, right, wrong):
    port = shutil.copytree(PORT, tmp_path / "port")
    (port / file).write_text((PORT / file).read_text().replace(right, wrong))
    assert node(port / "check.mjs", *VECTORS).returncode == 1
    assert any(differences(port))
