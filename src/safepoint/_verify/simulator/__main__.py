"""`python -m safepoint._verify.simulator`: for those who work on the runner."""

import click

from safepoint._verify.simulator import search
from safepoint._verify.simulator.scenarios import SCENARIOS
from safepoint._verify.simulator.simulation import Fault, Schedule, simulate

_SCENARIO = click.Choice(list(SCENARIOS))


@click.group()
def main() -> None:
    """Run the real runner under simulated faults."""


@main.command()
@click.argument("scenario", type=_SCENARIO)
@click.argument("seed", type=int)
@click.argument("faults", nargs=-1, metavar="[KIND@PLACE]...")
def replay(scenario: str, seed: int, faults: tuple[str, ...]) -> None:
    """Play one schedule, and print all that happened."""
    report = simulate(Schedule(scenario, seed, tuple(map(_fault, faults))))
    click.echo(report.transcript())
    click.echo(report.failure() if report.violations else "Every check holds.")
    raise SystemExit(bool(report.violations))


@main.command()
@click.argument("scenarios", nargs=-1, type=_SCENARIO)
@click.option("--fault", "kinds", multiple=True, type=click.Choice(search.KINDS))
def sweep(scenarios: tuple[str, ...], kinds: tuple[str, ...]) -> None:
    """Try each fault at every step or write."""
    names = scenarios or SCENARIOS
    _conclude(search.play(one for name in names for one in search.sweep(name, kinds)))


@main.command()
@click.argument("count", type=click.IntRange(1))
@click.option("--first", default=0, help="The first seed.")
def seeded(count: int, first: int) -> None:
    """Combine several faults, for COUNT seeds."""
    _conclude(search.play(map(search.seeded, range(first, first + count))))


def _fault(text: str) -> Fault:
    kind, _, place = text.partition("@")
    if kind not in search.KINDS or not place.isdecimal():
        kinds = ", ".join(search.KINDS)
        raise click.BadParameter(f"{text!r} is no fault; write KIND@PLACE, with one of: {kinds}")
    return Fault(kind, int(place))


def _conclude(tally: search.Tally) -> None:
    click.echo(tally)
    raise SystemExit(bool(tally.failures))


if __name__ == "__main__":
    main()
