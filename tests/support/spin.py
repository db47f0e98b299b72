"""Builds and runs Spin's verifier for a model, and writes edges as the models print them."""

import os
import re
import shutil
import subprocess
from enum import Enum
from functools import cache

import pytest

from safepoint.machines._chart import event_name
from scripts.spec_sources import MODELS


def require_spin():
    if shutil.which("spin") and shutil.which("gcc"):
        return
    if os.environ.get("CI"):
        pytest.fail("CI needs Spin and gcc: apt-get install spin gcc")
    pytest.skip("needs Spin and gcc: apt-get install spin gcc")


def source_of(name):
    return (MODELS / f"{name}.pml").read_text()


def _run(folder, *command):
    done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-2000:]
    return done.stdout


class Verifier:
    """One model, compiled either for its safety claims and edges, or for its liveness claims."""

    def __init__(self, source, folder, *, for_safety):
        self.folder = folder
        shutil.copy(MODELS / "step.h", folder)
        (folder / "model.pml").write_text(source)
        defines = ["-DEDGES"] if for_safety else []
        options = ["-DSAFETY", "-DNOCLAIM", "-DPRINTF"] if for_safety else []
        _run(folder, "spin", *defines, "-a", "model.pml")
        _run(folder, "gcc", "-w", "-DNOREDUCE", *options, "-o", "pan", "pan.c")

    def search(self, *options):
        """Spin's output, and the violation that it names, if any."""
        output = _run(self.folder, "./pan", "-n", "-w20", "-m200000", *options)
        summary = output[-4000:]
        if violation := re.search(r"pan:1: (.*)", summary):
            return output, violation[1]
        assert "errors: 0" in summary, summary
        assert "too small" not in output and "not completed" not in summary, summary
        return output, None

    def violation_of(self, claim):
        """What breaks this liveness claim. Safety claims are left to the other build."""
        return self.search("-a", "-A", "-N", claim)[1]


def printed_edges(output):
    return {
        line.lower()
        for line in output.splitlines()
        if line.startswith("edge") and not line.endswith("beyond")
    }


def edge_text(before, event, effects, after):
    """An edge of the explorer, with observed states, as STEP in models/step.h prints it."""
    return (
        f"edge{_state(before)} |{_value(event)} |{''.join(map(_value, effects))} |{_state(after)}"
    )


def _state(observed):
    values = observed.values()
    return _fields(tuple([tuple(value) if type(value) is list else value for value in values]))


@cache
def _fields(values):
    return "".join(map(_value, values))


def _value(value):
    if isinstance(value, int):
        return f" {value:d}"
    if isinstance(value, Enum):
        return f" {value.value}"
    if isinstance(value, str):
        return f" {value}"
    if value is None:
        return " null"
    return _name(type(value)) + _fields(tuple(value))


@cache
def _name(kind):
    return "" if kind is tuple else f" {event_name(kind)}"
