"""`python -m tests.golden`: look at the golden journals, or record them."""

import random
from fnmatch import fnmatchcase
from itertools import pairwise

import click

from tests.golden import journals
from tests.golden.changes import CHANGED
from tests.golden.play import DISTURBANCES, PEOPLE, play
from tests.golden.scenarios import SCENARIOS

SEEDS = 24
THEN_A_PROMPT = ("cancel-recursive", "after-model", "pause", "crash")


@click.group()
def main():
    pass


@main.command()
@click.argument("pattern", default="*")
@click.option("--seed", default=0)
def diff(pattern, seed):
    """Show how the cases that match PATTERN differ from the recording."""
    for case, recorded in journals.expected().items():
        if fnmatchcase(case, pattern) and (text := journals.difference(recorded, play(case, seed))):
            click.echo(f"=== {case}\n{text}\n")


@main.command()
@click.argument("case")
def show(case):
    """Print the recorded journal of CASE."""
    click.echo("\n".join(journals.flat(journals.expected()[case])))


@main.command()
def amend():
    """Record the cases that changes.py lists, beside their originals."""
    record_cases(sorted(CHANGED), journals.AMENDMENTS)


@main.command()
def record():
    """Choose the cases and record them all. Only the first release's runtime should."""
    record_cases((case for name in SCENARIOS for case in cases_of(name)), journals.RECORDING)


def record_cases(cases, path):
    recorded = {}
    for case in cases:
        if journal := journals.agree([play(case, seed) for seed in range(SEEDS)]):
            recorded[case] = journal
        else:
            click.echo(f"left out, for scheduling decides its records: {case}")
    journals.save(recorded, path)
    click.echo(f"{len(recorded)} cases")


def cases_of(scenario):
    """For each disturbance, a few moments at which it gives a journal that no other case has."""
    seen, chooser = [], random.Random(scenario)

    def is_new(case):
        seen.append(journals.agree([play(case)]))
        return seen[-1] not in seen[:-1]

    yield from filter(is_new, (scenario, *(f"{scenario} {people}" for people in PEOPLE)))
    moments = pairwise(moment * 1000 for moment in (0.04, *play(scenario).moments))
    gaps = [
        round(min(early + late, 2 * early + 302) / 2)
        for early, late in moments
        if late > early + 16
    ]
    kinds = [f"{kind}@{{}}" for kind in DISTURBANCES if applies(kind, scenario)]
    kinds += [f"{k}@{{}} prompt" for k in THEN_A_PROMPT]
    for kind in kinds:
        cases = (f"{scenario} {kind.format(gap)}" for gap in chooser.sample(gaps, len(gaps)))
        most = 3 if kind.startswith(("crash", "steer-interrupt", "cancel@")) else 2
        yield from (case for _, case in zip(range(most), filter(is_new, cases), strict=False))


def applies(kind, scenario):
    needs = "children" if "child" in kind else "loop" if "loop" in kind else None
    return needs is None or needs in SCENARIOS[scenario].options


if __name__ == "__main__":
    main()
