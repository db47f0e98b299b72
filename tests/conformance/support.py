import asyncio
import subprocess
import sys
from pathlib import Path

from safepoint._conformance.cases import parse
from safepoint._conformance.harness import open_harness

ROOT = Path(__file__).parents[2]
SAFEPOINT_DRIVER = [sys.executable, str(ROOT / "drivers" / "safepoint_driver.py")]
CONFORM = [sys.executable, "-m", "safepoint", "conform"]


def reference(*bug):
    return [sys.executable, "-S", str(Path(__file__).with_name("reference_driver.py")), *bug]


def play(command, *names, patience=30, timeout=60):
    """The outcomes of the cases with these names."""

    async def main():
        async with open_harness(command, patience=patience, timeout=timeout) as harness:
            return await harness.run_all([parse(name) for name in names], 3, lambda outcome: None)

    return asyncio.run(main())


def conform(*arguments, **options):
    return subprocess.run(
        [*CONFORM, *map(str, arguments)], capture_output=True, text=True, **options
    )
