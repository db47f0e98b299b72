"""Runs CrossHair on the contracts in `contracts/`, and reads its verdicts."""

import ast
import importlib
import os
import re
import subprocess
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path
from typing import NamedTuple

from safepoint._errors import needs_extra

FOLDER = Path(__file__).with_name("contracts")


class Verdict(NamedTuple):
    """What CrossHair made of one contract. Only a confirmed one is proved."""

    contract: str
    confirmed: bool
    message: str


def prove_all(machines: Sequence[str]) -> Iterator[tuple[str, list[Verdict]]]:
    """Each machine with its verdicts, as soon as they are known. Uses every core."""
    with needs_extra("contracts"):
        importlib.import_module("crosshair")
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        names = {pool.submit(prove, FOLDER / f"{name}.py"): name for name in machines}
        for done in as_completed(names):
            yield names[done], done.result()
    finally:
        pool.shutdown(cancel_futures=True)


def prove(path: Path) -> list[Verdict]:
    """The verdict on each contract in a file."""
    command = [sys.executable, "-m", "crosshair", "check", "--report_all", str(path)]
    # CrossHair puts its working folder on the import path, where a user's files must not be.
    done = subprocess.run(command, cwd=FOLDER.parents[2], capture_output=True, text=True)
    return read_verdicts(path, done.stdout + done.stderr)


def contracts_in(path: Path) -> dict[str, range]:
    """The lines of each function that has a postcondition."""
    return {
        node.name: range(node.lineno, (node.end_lineno or 0) + 1)
        for node in ast.parse(path.read_bytes()).body
        if isinstance(node, ast.FunctionDef) and "post:" in (ast.get_docstring(node) or "")
    }


def read_verdicts(path: Path, output: str) -> list[Verdict]:
    """CrossHair exits with 0 on "Not confirmed" too, so only its words count."""
    said = re.findall(r"^(.*):(\d+): (?:info|error): (.*)", output, re.MULTILINE)
    verdicts = []
    for name, lines in contracts_in(path).items():
        its = [text for file, line, text in said if Path(file) == path and int(line) in lines]
        confirmed = set(its) == {"Confirmed over all paths."}
        # An exception is reported at the line that raised it, which is in another file.
        verdicts.append(Verdict(name, confirmed, " ".join(its) or output.strip()))
    return verdicts
