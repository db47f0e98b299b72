"""Mutation testing of the modules in src/safepoint/machines that declare no chart.

    python scripts/mutation.py [--jobs N] [MODULE ...]

Those that do are measured by mutation_invariants.py. cosmic-ray makes the mutants, on a copy in a
temporary folder. Each is tried in a forked process, against the cheapest check first: its vectors,
its module's tests, then the compositions. A survivor fails the run, unless
mutation_equivalents.toml says why no test could tell it from the original.

Of the ways to replace an operator, only the slips that a person might make are tried.
"""

import argparse
import copy
import importlib.util
import os
import re
import shutil
import signal
import sys
import tempfile
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import hypothesis  # noqa: F401  (loaded once here, and not in every fork)
import jsonschema  # noqa: F401
import pydantic.main  # noqa: F401
import pytest
import statemachine  # noqa: F401
from cosmic_ray import plugins
from cosmic_ray.ast import ast_nodes, get_ast

ROOT = Path(__file__).resolve().parent.parent
MACHINES = Path("src/safepoint/machines")
CPU_SECONDS = 60  # a mutant that makes a check run away is killed by this

OPERATORS = re.compile(
    r"core/(AddNot|NumberReplacer|ZeroIterationForLoop|Replace(TrueWithFalse|FalseWithTrue"
    r"|AndWithOr|OrWithAnd|BreakWithContinue|ContinueWithBreak|UnaryOperator_Delete_(Not|USub)"
    r"|BinaryOperator_(Add_Sub|Sub_Add|Mul_Add)|ComparisonOperator_(Eq_NotEq|NotEq_Eq|Is_IsNot"
    r"|IsNot_Is|Lt_LtE|Lt_GtE|LtE_Lt|LtE_Gt|Gt_GtE|Gt_LtE|GtE_Gt|GtE_Lt)))"
)
COMPOSITIONS = {
    "tree": ["tree", "sub_agents"],
    "loop_manager": ["loop_race"],
}
PARTS_OF_A_CHART = {"__init__", "loop_invariants", "loop_types"}
VERDICTS = ["survived", "import", "vectors", "tests", "compositions"]


class Mutant(NamedTuple):
    module: str
    line: int
    text: str  # the mutated line, by which the list of equivalents knows it
    source: str


def mutants_of(path: Path) -> Iterator[Mutant]:
    source = path.read_text()
    lines = source.splitlines(keepends=True)
    operators = [
        plugins.get_operator(name)()
        for name in sorted(plugins.operator_names())
        if OPERATORS.fullmatch(name)
    ]
    for node in ast_nodes(get_ast(source)):
        if not node.get_code().strip():
            continue
        head = offset(lines, node.get_start_pos_of_prefix())
        tail = offset(lines, node.end_pos)
        for operator in operators:
            for index, ((line, _), _) in enumerate(operator.mutation_positions(node)):
                mutated = operator.mutate(detached(node), index)
                text = source[:head] + mutated.get_code() + source[tail:]
                changed = zip(text.splitlines(), source.splitlines(), strict=False)
                first = next((new for new, old in changed if new != old), None)
                if first is not None:
                    yield Mutant(path.stem, line, " ".join(first.split()), text)


def detached(node):
    """A copy to mutate, which shares the original's surroundings."""
    return copy.deepcopy(node, {id(node.parent): node.parent})


def offset(lines: list[str], position: tuple[int, int]) -> int:
    return sum(map(len, lines[: position[0] - 1])) + position[1]


def explorer_passes(names: Iterable[str]) -> bool:
    from safepoint._verify import explorer, registry

    return not any(
        explorer.explore(registry.subject(name).model(False)).violations for name in names
    )


def vectors_pass(family: str) -> bool:
    from safepoint._verify.vectors import checking, reading

    paths = Path("spec/vectors").glob(f"{family}.*jsonl")
    cases = (case for path in paths for case in reading.read_cases(path.name, path.read_bytes()))
    return not any(map(checking.check_case, cases))


def tests_pass(family: str) -> bool:
    tests = sorted(Path("tests/machines").glob(f"test_{family}*.py")) or [
        "tests/machines/test_rules.py"
    ]
    return pytest.main(["-xq", "--assert=plain", "--tb=no", *map(str, tests)]) == 0


def first_killer(module: str) -> str:
    """Runs in the fork."""
    family = module.strip("_").split("_")[0]
    name = f"safepoint.machines.{module}"
    checks = {
        "import": lambda: importlib.import_module(name),
        "vectors": lambda: vectors_pass(family),
        "tests": lambda: tests_pass(family),
        "compositions": lambda: explorer_passes(COMPOSITIONS.get(module, ())),
    }
    for killer, passes in checks.items():
        signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS)
        try:
            if not passes():
                return killer
        except Exception:
            return killer
    return "survived"


def start(mutant: Mutant, workspace: Path) -> int:
    """Fork a process that tries the mutant in this workspace."""
    for original in (workspace.parent / "original").glob("*.py"):
        text = mutant.source if original.stem == mutant.module else original.read_text()
        target = workspace / MACHINES / original.name
        if target.read_text() != text:
            target.write_text(text)
            Path(importlib.util.cache_from_source(str(target))).unlink(missing_ok=True)
    assert "safepoint" not in sys.modules, "the fork would test the original"
    if child := os.fork():
        return child
    os.chdir(workspace)
    sys.path.insert(0, str(workspace / "src"))
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    os._exit(VERDICTS.index(first_killer(mutant.module)))


def try_all(mutants: list[Mutant], workspaces: list[Path]) -> Iterator[tuple[Mutant, str]]:
    waiting, free, running = mutants[::-1], list(workspaces), {}
    while waiting or running:
        while waiting and free:
            mutant, workspace = waiting.pop(), free.pop()
            running[start(mutant, workspace)] = mutant, workspace
        child, status = os.wait()
        mutant, workspace = running.pop(child)
        free.append(workspace)
        code = os.waitstatus_to_exitcode(status)
        if code < 0 and code != -signal.SIGVTALRM:
            raise SystemExit(f"a check was ended by signal {-code}")
        yield mutant, "timeout" if code < 0 else VERDICTS[code]


def main() -> int:
    known = sorted(
        path.stem
        for path in (ROOT / MACHINES).glob("*.py")
        if path.stem not in PARTS_OF_A_CHART and "\nMACHINE = " not in path.read_text()
    )
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("modules", nargs="*", metavar="MODULE", help=f"of: {' '.join(known)}")
    parser.add_argument("--jobs", type=int, default=os.cpu_count())
    options = parser.parse_args()
    if unknown := set(options.modules) - set(known):
        parser.error(f"there is no machine module {min(unknown)}")
    equivalents = tomllib.loads(Path(__file__).with_name("mutation_equivalents.toml").read_text())
    failures = 0
    with tempfile.TemporaryDirectory() as folder:
        originals = Path(folder, "original")
        shutil.copytree(ROOT / MACHINES, originals, ignore=shutil.ignore_patterns("__pycache__"))
        workspaces = [Path(folder, str(job)) for job in range(max(options.jobs, 1))]
        for workspace in workspaces:
            for part in ("src", "tests", "spec"):
                shutil.copytree(ROOT / part, workspace / part)
            shutil.copy(ROOT / "pyproject.toml", workspace)
            # Importing the runtime would take most of each mutant's time.
            (workspace / "src/safepoint/__init__.py").write_text("")
        os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
        os.environ["PYTEST_PLUGINS"] = "pytest_timeout,anyio.pytest_plugin"
        pytest.main(["-qq", "--assert=plain", "--no-summary", str(originals)])  # loads its plugins
        for module in options.modules or known:
            path = originals / f"{module}.py"
            ((_, verdict),) = try_all([Mutant(module, 0, "", path.read_text())], workspaces)
            if verdict != "survived":
                print(f"{module}: the unchanged code fails ({verdict})", flush=True)
                failures += 1
                continue
            excused, counts = equivalents.get(module, {}), Counter()
            unused = set(excused)
            for mutant, verdict in try_all(list(mutants_of(path)), workspaces):
                if verdict == "survived" and mutant.text in excused:
                    verdict = "equivalent"
                    unused.discard(mutant.text)
                elif verdict == "survived":
                    print(f"SURVIVED {module}.py:{mutant.line}: {mutant.text}", flush=True)
                counts[verdict] += 1
            for text in sorted(unused):
                print(f"STALE {module}.py: listed as equivalent, but no survivor: {text}")
            failures += counts["survived"] + len(unused)
            print(f"{module}: {counts.total()} mutants, {dict(counts.most_common())}", flush=True)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
