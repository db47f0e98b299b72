"""`python -m safepoint._verify.simulator`: for those who work on the runtime."""

from itertools import chain

import click

from safepoint._verify.simulator import search
from safepoint._verify.simulator.scenarios import SCENARIOS
from safepoint._verify.simulator.simulation import LOOPS, Fault, Schedule, simulate

_SCENARIO = click.Choice(list(SCENARIOS))
_loop_option = click.option(
    "--loop", type=click.Choice(list(LOOPS)), default="trio", help="The event loop."
)


@click.group()
def main() -> None:
    """Run the real runtime under simulated faults."""


@main.command()
@click.argument("scenario", type=_SCENARIO)
@click.argument("seed", type=int)
@click.argument("faults", nargs=-1, metavar="[KIND@PLACE]...")
@_loop_option
def replay(scenario: str, seed: int, faults: tuple[str, ...], loop: str) -> None:
    """Play one schedule, and print all that happened."""
    report = simulate(Schedule(scenario, seed, tuple(map(_fault, faults)), loop))
    click.echo(report.transcript())
    click.echo(report.failure() if report.violations else "Every check holds.")
    raise SystemExit(bool(report.violations))


@main.command()
@click.argument("scenarios", nargs=-1, type=_SCENARIO)
@click.option("--fault", "kinds", multiple=True, type=click.Choice(search.KINDS))
@_loop_option
def sweep(scenarios: tuple[str, ...], kinds: tuple[str, ...], loop: str) -> None:
    """Try each fault at every step or write."""
    sweeps = (search.sweep(name, loop, kinds) for name in scenarios or SCENARIOS)
    _conclude(search.play(chain.from_iterable(sweeps)))


@main.command()
@click.argument("count", type=click.IntRange(1))
@click.option("--first", default=0, help="The first seed.")
@_loop_option
def seeded(count: int, first: int, loop: str) -> None:
    """Combine several faults, for COUNT seeds."""
    _conclude(search.play(search.seeded(seed, loop) for seed in range(first, first + count)))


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
