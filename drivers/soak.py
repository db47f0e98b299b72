"""Run the whole conformance suite again and again on a busy machine, and compare the verdicts.

Exits 0 only if every case passes in every run. With --zoo, the harness's own test runtimes are
run instead, and each must get its right verdict ten times.
"""

import argparse
import contextlib
import json
import os
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

DRIVER = [sys.executable, str(Path(__file__).with_name("safepoint_driver.py"))]
# Spins until its parent is gone, so that not even `kill -9` leaves it behind.
SPIN = "import os, sys\nwhile os.getppid() == int(sys.argv[1]): sum(range(100_000))"


def run_once(arguments):
    command = [sys.executable, "-m", "safepoint", "conform", "--json", *arguments]
    done = subprocess.run(command, stdout=subprocess.PIPE)
    if not done.stdout:
        sys.exit(done.returncode)
    return json.loads(done.stdout)["cases"]


@contextlib.contextmanager
def busy_processes(count):
    spinners = [
        subprocess.Popen([sys.executable, "-c", SPIN, str(os.getpid())]) for _ in range(count)
    ]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def run_zoo():
    tests = Path(__file__).parents[1] / "tests" / "conformance" / "test_zoo.py"
    command = [sys.executable, "-m", "pytest", "-q", tests]
    return subprocess.run(command, env=os.environ | {"SAFEPOINT_SOAK": "1"}).returncode


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--load", type=int, default=os.cpu_count(), help="busy processes")
    parser.add_argument("--case", default="*", metavar="GLOB")
    parser.add_argument("--api", action="append", help="repeat it to take several in turn")
    parser.add_argument("--zoo", action="store_true")
    parser.add_argument("driver", nargs="*", default=DRIVER, help="default: safepoint's")
    options = parser.parse_args()
    if options.runs < 1:
        parser.error("--runs must be at least 1")

    verdicts, seconds = {}, []
    with busy_processes(options.load):
        if options.zoo:
            sys.exit(run_zoo())
        for number in range(1, options.runs + 1):
            began = time.monotonic()
            api = ["--api", options.api[number % len(options.api)]] if options.api else []
            cases = run_once([*api, "--case", options.case, "--", *options.driver])
            seconds.append(time.monotonic() - began)
            for case in cases:
                verdicts.setdefault(case["name"], set()).add(case["verdict"])
                if case["verdict"] != "pass":
                    story = [
                        f"{case['verdict']}: {case['name']}",
                        case["reason"],
                        *case["timeline"],
                    ]
                    print("\n".join(filter(None, story)))
            tally = ", ".join(f"{n} {v}" for v, n in Counter(c["verdict"] for c in cases).items())
            load = os.getloadavg()[0]
            print(f"run {number}: {tally} in {seconds[-1]:.0f} s, load {load:.1f}", flush=True)

    changed = [name for name, seen in verdicts.items() if len(seen) > 1]
    print(
        f"{len(verdicts)} cases, {options.runs} runs, {options.load} busy processes: "
        f"{len(changed)} verdicts changed. A run took {min(seconds):.0f} to {max(seconds):.0f} s."
    )
    sys.exit(any(seen != {"pass"} for seen in verdicts.values()))


if __name__ == "__main__":
    main()
