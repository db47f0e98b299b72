"""Every model holds, and the compositions take every branch of the code that decides.

Each model is explored once for both ends: SlipCover removes a probe once it is hit, so it costs
next to nothing.
"""

import ast
import json
import subprocess
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

import pytest

from safepoint import _engine
from safepoint._verify import registry
from safepoint._verify.engine.environment import Environment
from safepoint.machines import tree

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

ENGINE, TREE = Path(_engine.__file__).parent, Path(tree.__file__)

# These decide nothing about a run: they read a store's bytes, check a user's arguments, show a
# question, or tell the driver ahead of time which model the engine will choose.
NO_DECISIONS = {
    "ledger.load",
    "models.of_root",
    "questions.moment",
    "questions.question_of",
    "requests.check_mode",
    "requests.mode_named",
}
# Where a damaged journal or a wrong argument is refused. Example tests hold those lines.
REFUSES = {"fold", "ledger", "requests", "resumables"}


class Untaken(NamedTuple):
    module: str
    function: str
    line: int
    to: int  # where the branch leads, or 0 for out of the function; for a statement, its own line
    text: str  # what is written there


@cache
def groups():
    """The models that are explored together, since what they take is judged together."""
    names = registry.names()
    exhaustive = {n for n in names if isinstance(registry.subject(n).model(False), Environment)}
    return {
        "tree": {"tree"},
        "hooks": {"hooks"},
        "engine": exhaustive - {"hooks"},
        "others": set(names) - exhaustive - {"tree"},
    }


@pytest.fixture(scope="module")
def explored(tmp_path_factory):
    @cache
    def explored(group):
        """The ended command, and the file that says what it took."""
        report = tmp_path_factory.mktemp(group) / "taken.json"
        command = ["-m", "safepoint", "verify", "--json", *(f"--only={n}" for n in groups()[group])]
        if group != "others":
            watched = ENGINE if group == "engine" else f"{ENGINE},{TREE.parent}"
            options = ["--branch", "--json", f"--out={report}", f"--source={watched}"]
            command = ["-m", "slipcover", *options, *command, "--jobs=1"]
        return subprocess.run([sys.executable, *command], capture_output=True, text=True), report

    return explored


def untaken(files, report):
    """The statements and branches of these files' functions that were never taken."""
    reports = json.loads(report.read_text())["files"]
    by_path = {Path(name).resolve(): found for name, found in reports.items()}
    left = set()
    for file in files:
        found, source = by_path[file.resolve()], file.read_text()
        lines, owners = ["", *source.splitlines()], dict(statements(ast.parse(source)))
        for line, to in [*((n, n) for n in found["missing_lines"]), *found["missing_branches"]]:
            if line in owners:
                left.add(Untaken(file.stem, owners[line], line, to, lines[to].strip()))
    return left


def statements(node, names=(), is_in_function=False):
    """The first line of each statement in a function, with that function's name."""
    for child in ast.iter_child_nodes(node):
        if is_in_function and isinstance(child, ast.stmt | ast.ExceptHandler):
            yield child.lineno, ".".join(names)
        is_function = isinstance(child, ast.FunctionDef | ast.AsyncFunctionDef)
        name = [child.name] if is_function or isinstance(child, ast.ClassDef) else []
        yield from statements(child, (*names, *name), is_in_function or is_function)


def decides_nothing(found):
    refuses = found.module in REFUSES and found.text.partition(" ")[0] in ("raise", "except")
    return refuses or f"{found.module}.{found.function}" in NO_DECISIONS


@pytest.mark.parametrize("group", ["tree", "hooks", "engine", "others"])
def test_every_model_holds(explored, group):
    done, _ = explored(group)
    assert done.returncode == 0, done.stderr
    models = json.loads(done.stdout)["models"]
    assert sorted(model.pop("name") for model in models) == sorted(groups()[group])
    for model in models:
        assert model.pop("violations") == 0
        assert list(model) == ["states", "transitions", "invariants"]
        assert min(model.values()) > 0


def test_the_compositions_take_every_branch_of_the_engine(explored):
    files = sorted(ENGINE.glob("*.py"))
    by_hooks, by_the_rest = (untaken(files, explored(group)[1]) for group in ("hooks", "engine"))
    assert by_hooks - by_the_rest, "one composition cannot take it all"
    assert sorted(found for found in by_hooks & by_the_rest if not decides_nothing(found)) == []


def test_the_compositions_take_every_branch_of_the_tree(explored):
    by_hooks, by_tree = (untaken([TREE], explored(group)[1]) for group in ("hooks", "tree"))
    assert by_hooks - by_tree, "one composition cannot take it all"
    assert sorted(by_hooks & by_tree) == []
