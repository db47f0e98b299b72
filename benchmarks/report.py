"""Turns samples into verdicts and tables."""

import math
import statistics
from typing import NamedTuple

from benchmarks.plan import Row, Trial

SECONDS = (("s", 1), ("ms", 1e-3), ("µs", 1e-6))
BYTES = (("GB", 1e9), ("MB", 1e6), ("kB", 1e3), ("B", 1))
UNITS = {
    "cpu": SECONDS,
    "wall": SECONDS,
    "wall_each": SECONDS,
    "disk": BYTES,
    "disk_each": BYTES,
    "overhead": BYTES,
    "request": BYTES,
    "memory": (("KiB", 1024),),
    "share": (("%", 0.01),),
    "flushes": (("", 1),),
    "commits": (("", 1),),
}
CLOCKS = {"cpu": " (CPU)", "wall": " (wall)"}
TIMES = "\N{MULTIPLICATION SIGN}"
Table = list[list[str]]


class Verdict(NamedTuple):
    rival: Trial | None
    ratio: float | None  # safepoint's median over the best rival's
    met: bool | None  # None without a target, or without the figures to judge it


def values(trial: Trial, figure: str) -> list[float]:
    return [sample[figure] for sample in trial.samples]


def median(trial: Trial, figure: str) -> float:
    return statistics.median(values(trial, figure))


def judge(row: Row) -> Verdict:
    if not row.ours.samples:
        return Verdict(None, None, None)
    ours = median(row.ours, row.figure)
    measured = [rival for rival in row.rivals if rival.samples]
    rival = min(measured, key=lambda trial: median(trial, row.figure), default=None)
    ratio = rival and ours / median(rival, row.figure)
    match row.target:
        case ("under", bound):
            return Verdict(rival, ratio, ours <= bound)
        case ("within", bound) if rival:
            return Verdict(rival, ratio, ratio <= bound)
        case ("beats", bound) if rival:
            return Verdict(rival, ratio, 1 / ratio >= bound)
    return Verdict(rival, ratio, None)


def rounded(value: float) -> str:
    places = 2 - math.floor(math.log10(abs(value))) if value else 0
    return f"{round(value, places):,.{max(places, 0)}f}"


def quantity(value: float, figure: str) -> str:
    units = UNITS[figure]
    name, size = next((unit for unit in units if value >= unit[1]), units[-1])
    return f"{rounded(value / size)} {name}".strip()


def spread(trial: Trial, figure: str) -> str:
    """The median, half the interquartile range as a share of it, and the number of samples."""
    found = values(trial, figure)
    if not found:
        return "not measured"
    middle = statistics.median(found)
    if len(found) == 1:
        return f"{quantity(middle, figure)} (1)"
    low, _, high = statistics.quantiles(found, method="inclusive")
    return f"{quantity(middle, figure)} ±{(high - low) / 2 / middle:.0%} ({len(found)})"


def title(row: Row) -> str:
    return row.title + CLOCKS.get(row.figure, "")


def _ratio(row: Row, ratio: float | None) -> str:
    if ratio is None:
        return ""
    if row.target and row.target.kind == "within":
        return f"{ratio:.2f}{TIMES}"
    return f"{rounded(max(ratio, 1 / ratio))}{TIMES} {'less' if ratio <= 1 else 'more'}"


def _target(row: Row) -> str:
    match row.target:
        case ("beats", bound):
            return "less" if bound == 1 else f"{bound:g}{TIMES} less"
        case ("within", bound):
            return f"at most {bound:g}{TIMES}"
        case ("under", bound):
            return f"at most {quantity(bound, row.figure)}"
    return ""


def verdicts(rows: list[Row]) -> Table:
    table = [["Work", "safepoint", "Beside", "Ratio", "Target", "Met"]]
    for row in rows:
        rival, ratio, met = judge(row)
        table.append(
            [
                title(row),
                spread(row.ours, row.figure),
                f"{rival.label}: {spread(rival, row.figure)}" if rival else "",
                _ratio(row, ratio),
                _target(row),
                {True: "yes", False: "NO", None: ""}[met],
            ]
        )
    return table


def contests(rows: list[Row]) -> list[Row]:
    """The rows in which a peer took part."""
    return [
        row
        for row in rows
        if any(
            rival.samples and rival.contender not in ("safepoint", "bare") for rival in row.rivals
        )
    ]


def all_peers(rows: list[Row]) -> Table:
    rows = contests(rows)
    labels = list(dict.fromkeys(rival.label for row in rows for rival in row.rivals))
    table = [["Work", *labels, "Floor"]]
    for row in rows:
        found = {rival.label: spread(rival, row.figure) for rival in row.rivals}
        floor = spread(row.floor, row.figure) if row.floor else ""
        table.append([title(row), *(found.get(label, "") for label in labels), floor])
    return table


def adapters(figures: dict[str, dict[str, float]]) -> Table:
    table = [["Work (CPU)", *figures]]
    for label, key, size in (
        ("A chunk through the adapter", "chunk_adapter_us", 1e-6),
        ("A chunk through the bare SDK", "chunk_sdk_us", 1e-6),
        ("A request with 1,000 rounds, through the adapter", "request_adapter_ms", 1e-3),
        ("The first such request after a resume", "request_first_ms", 1e-3),
        ("Its body through the bare SDK", "request_sdk_ms", 1e-3),
        ("Its body through `json.dumps`", "request_json_ms", 1e-3),
    ):
        table.append([label, *(quantity(one[key] * size, "cpu") for one in figures.values())])
    ratios = [one["request_to_json"] for one in figures.values()]
    cells = [f"{ratio:.2f}{TIMES}, {'met' if ratio <= 3 else 'NOT met'}" for ratio in ratios]
    return [*table, [f"The request over `json.dumps`; the target is at most 3{TIMES}", *cells]]


def as_text(table: Table) -> str:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in table)


def as_markdown(table: Table) -> str:
    head, *body = (f"| {' | '.join(line)} |" for line in table)
    return "\n".join([head, "|" + "---|" * len(table[0]), *body])
