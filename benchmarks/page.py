"""Writes the figures and their plot into the manual."""

import os
import platform
import re
import sqlite3
from pathlib import Path

from benchmarks import environments, report
from benchmarks.plan import Row

PAGE = environments.ROOT / "docs" / "performance.md"
PLOT = PAGE.with_suffix(".png")
OURS, PEER, FLOOR = "#0b6bcb", "#8a94a0", "#cfd4da"


def region(name: str) -> re.Pattern:
    return re.compile(rf"(?<=<!-- generated: {name} -->\n).*?(?=<!-- end generated -->)", re.DOTALL)


def rewrite(page: Path, name: str, text: str) -> None:
    rewritten, found = region(name).subn(lambda _: text, page.read_text())
    if found != 1:
        raise SystemExit(f"{page} needs exactly one region marked 'generated: {name}'")
    page.write_text(rewritten)


def figures(rows: list[Row], adapters: report.Table, load: float) -> str:
    return (
        f"{conditions(load)}, of which the benchmark is about 1. {versions(rows)}\n\n"
        f"{report.as_markdown(report.verdicts(rows))}\n\n"
        f"### Every peer\n\n{report.as_markdown(report.all_peers(rows))}\n\n"
        f"### Adapters\n\n{report.as_markdown(adapters)}\n"
    )


def figures_apart(rows: list[Row], load: float, with_peers: bool) -> str:
    """A column that no row fills is left out."""
    columns = [column for column in zip(*report.verdicts(rows), strict=True) if any(column[1:])]
    table = [list(line) for line in zip(*columns, strict=True)]
    tables = map(report.as_markdown, [table, report.all_peers(rows)] if with_peers else [table])
    return "\n\n".join([f"{conditions(load)}. {versions(rows)}", *tables]) + "\n"


def versions(rows: list[Row]) -> str:
    names = {trial.contender for row in rows for trial in (row.ours, *row.rivals)}
    found = (
        f"{one.package} {environments.version_of(name)}"
        for name, one in environments.CONTENDERS.items()
        if one.package and name in names
    )
    return f"Versions: {', '.join(found)}."


def conditions(load: float) -> str:
    return (
        f"Measured on {os.cpu_count()} cores of {processor()}, under {platform.system()}, with "
        f"Python {platform.python_version()} and SQLite {sqlite3.sqlite_version}. The load average "
        f"during the run was {load:.1f}"
    )


def processor() -> str:
    info = Path("/proc/cpuinfo")
    named = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return named[1] if named else platform.machine()


def plot(rows: list[Row], path: Path) -> None:
    """One panel for each contest: a dot at each median, on a line from least to most."""
    from matplotlib.figure import Figure

    rows = report.contests(rows)
    lines = -(-len(rows) // 2)
    figure = Figure(figsize=(11, 2.1 * lines + 0.4), layout="constrained")
    figure.supxlabel(
        "Less is better, and the scales are logarithmic. A dot is the median; its line spans all "
        "samples.",
        fontsize=9,
    )
    for place, row in enumerate(rows, 1):
        axes = figure.add_subplot(lines, 2, place)
        trials = [trial for trial in (row.floor, row.ours, *row.rivals) if trial and trial.samples]
        trials.sort(key=lambda trial: -report.median(trial, row.figure))
        for height, trial in enumerate(trials):
            colour = OURS if trial is row.ours else FLOOR if trial is row.floor else PEER
            found, middle = report.values(trial, row.figure), report.median(trial, row.figure)
            axes.plot([min(found), max(found)], [height, height], color=colour, linewidth=2)
            axes.plot(middle, height, "o", color=colour, markersize=8)
            axes.annotate(
                report.quantity(middle, row.figure),
                (max(found), height),
                xytext=(8, -3),
                textcoords="offset points",
                fontsize=9,
                fontweight="bold" if trial is row.ours else "normal",
            )
        axes.set_xscale("log")
        least, most = axes.get_xlim()
        axes.set_xlim(least, most * (most / least) ** 0.2)
        axes.set_ylim(-0.6, len(trials) - 0.4)
        axes.set_yticks(range(len(trials)), [trial.label for trial in trials], fontsize=9)
        axes.tick_params(which="both", left=False, labelbottom=False)
        axes.grid(axis="x", color="#e8eaed")
        axes.spines[["top", "right", "left"]].set_visible(False)
        axes.set_title(report.title(row), loc="left", fontsize=10, fontweight="bold")
    figure.savefig(path, dpi=110)
