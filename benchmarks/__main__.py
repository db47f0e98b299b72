"""Runs safepoint and its peers on the same scripted work, and judges each target.

A run with no options takes half an hour, and rewrites the figures in docs/performance.md.
`--only paced`, `--only serving` and `--only protection` rewrite their own figures alone.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import time
from pathlib import Path

from benchmarks import environments, page, plan, report
from benchmarks.running import Bench, TrialFailed

GROUPS = [*plan.GROUPS, "adapters"]


def parse(arguments: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "--only",
        nargs="+",
        action="extend",
        default=[],
        choices=[*GROUPS, "safepoint", *environments.PEERS],
        metavar="NAME",
        help=f"rows ({', '.join(GROUPS)}) and peers ({', '.join(environments.PEERS)}). "
        "safepoint always runs; name it to run no peer",
    )
    parser.add_argument("--quick", action="store_true", help="less work, and fewer repeats")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="where a partial run's plot goes")
    return parser.parse_args(arguments)


def chosen_rows(group: str, sizes: plan.Sizes, only: list[str]) -> list[plan.Row]:
    rows = plan.GROUPS[group](sizes)
    if any(name in environments.CONTENDERS for name in only):
        for row in rows:
            row.rivals = [
                rival
                for rival in row.rivals
                if rival.contender in (*only, "safepoint", "bare", row.ours.contender)
            ]
    return rows


def measure_adapters() -> report.Table:
    command = [sys.executable, "-m", "benchmarks.adapters", "--json"]
    printed = subprocess.check_output(command, cwd=environments.ROOT, env=environments.variables())
    return report.adapters(json.loads(printed))


def main(arguments: list[str] | None = None) -> None:
    options = parse(arguments)
    sizes = plan.QUICK if options.quick else plan.FULL
    groups = [group for group in GROUPS if group in options.only] or GROUPS
    rows, adapters, loads, failures = [], None, {}, []
    apart = {"paced": [], "serving": [], "protection": []}  # each has a table of its own
    for group in groups:
        start = time.monotonic()
        try:
            if group == "adapters":
                adapters = measure_adapters()
            else:
                with Bench(sizes) as bench:
                    bench.measure(found := chosen_rows(group, sizes, options.only))
                apart.get(group, rows).extend(found)
        except (TrialFailed, subprocess.CalledProcessError) as failure:
            failures.append(f"{group}: {failure}")
        loads[group] = os.getloadavg()[0]
        print(f"{group}: {time.monotonic() - start:.0f} s", file=sys.stderr)
    every = [*rows, *(row for some in apart.values() for row in some)]
    for table in (report.verdicts(every), report.all_peers([*rows, *apart["paced"]]), adapters):
        if table and len(table) > 1:
            print(f"\n{report.as_text(table)}")
    if failures:
        sys.exit("\n".join(failures))
    for group, some in apart.items():
        if some and not options.quick:
            page.rewrite(
                page.PAGE, group, page.figures_apart(some, loads.pop(group), group == "paced")
            )
    if not options.only and not options.quick:
        load = statistics.mean(loads.values())
        page.rewrite(page.PAGE, "figures", page.figures(rows, adapters, load))
        options.plot = options.plot or page.PLOT
    if options.plot and report.contests(rows):
        page.plot(rows, options.plot)


if __name__ == "__main__":
    main()
