import asyncio
import subprocess
import sys
from pathlib import Path

from safepoint._conformance.cases import parse
from safepoint._conformance.harness import open_harness

ROOT = Path(__file__).parents[2]
SAFEPOINT_DRIVER = [sys.executable, str(ROOT / "drivers" / "safepoint_driver.py")]
CONFORM = [sys.executable, "-m", "safepoint", "conform"]


def zoo(name="Careful"):
    """The command of a runtime of the zoo."""
    return ["env", f"PYTHONPATH={Path(__file__).parent}", sys.executable, "-Sm", "zoo", name]


def play(command, *names, patience=30, timeout=60, api=None):
    """The outcomes of the cases with these names."""

    async def main():
        async with open_harness(command, patience=patience, timeout=timeout, api=api) as harness:
            jobs = 1 if len(names) < 5 else 3  # a few cases take less time than a second process
            return await harness.run_all([parse(name) for name in names], jobs, lambda _: None)

    return asyncio.run(main())


def conform(*arguments, **options):
    return subprocess.run(
        [*CONFORM, *map(str, arguments)], capture_output=True, text=True, **options
    )
