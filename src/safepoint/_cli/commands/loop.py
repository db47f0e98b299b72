"""`safepoint loop`: watch a run's managed loop, and manage it as a supervisor."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import anyio
import click

from safepoint._api.runs import Runs
from safepoint._cli.options import run_argument, store_option
from safepoint._cli.terminal import BAD_INPUT, complain, json_option, print_json
from safepoint._text import visible
from safepoint.stores import Store


@click.group()
def loop() -> None:
    """Show or manage a run's loop from another process."""


@loop.command()
@run_argument
@store_option
@json_option
def status(run_id: str, store: Store, as_json: bool) -> None:
    """Show the loop's objective, progress and revision."""
    reply = anyio.run(Runs(store).loop_status, run_id)
    if as_json:
        print_json(reply)
    elif reply["loop"]["generation"] is None:
        click.echo("This run has started no loop.")
    else:
        for name, value in _rows(reply["loop"]).items():
            if value is not None:
                click.echo(visible(f"{name:15} {' '.join(str(value).split())}"))


def _rows(snapshot: dict[str, Any]) -> dict[str, Any]:
    stopping = snapshot["stop_requested"] and snapshot["status"] == "running"
    return {
        "status": "running, and stops after this round" if stopping else snapshot["status"],
        "objective": snapshot["objective"],
        "next objective": snapshot["pending_objective"],
        "iterations": "{iterations_completed} of {max_iterations} completed".format(**snapshot),
        "rounds": "{rounds_started} of {max_total_rounds}".format(**snapshot),
        "generation": snapshot["generation"],
        "revision": snapshot["control_revision"],
    }


def _command_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        json_option,
        store_option,
        click.option("--operation-id", metavar="UUID", help="Makes a retry give the same receipt."),
        click.option("--generation", metavar="UUID", help="Apply only to this generation."),
        click.option("--revision", "expected_revision", type=int, help="Apply only at this one."),
    ):
        command = option(command)
    return command


@loop.command()
@run_argument
@click.option("--objective", metavar="TEXT", help="Takes effect when the next iteration opens.")
@click.option("--max-iterations", type=int, help="Lower the most iterations to this.")
@click.option("--max-total-rounds", type=int, help="Lower the most rounds to this.")
@_command_options
def update(run_id: str, store: Store, as_json: bool, **fields: Any) -> None:
    """Change the objective, or tighten the bounds. Needs the host's grant."""
    if all(fields[name] is None for name in ("objective", "max_iterations", "max_total_rounds")):
        raise click.UsageError("give --objective, --max-iterations or --max-total-rounds")
    _send(store, run_id, "update", fields, as_json)


@loop.command()
@run_argument
@_command_options
def stop(run_id: str, store: Store, as_json: bool, **fields: Any) -> None:
    """End the loop for good after the current round. Needs the host's grant."""
    _send(store, run_id, "stop", fields, as_json)


def _send(
    store: Store,
    run_id: str,
    action: Literal["update", "stop"],
    fields: dict[str, Any],
    as_json: bool,
) -> None:
    reply = anyio.run(partial(Runs(store).loop_command, run_id, action, **fields))
    if as_json:
        print_json(reply)
    if "error" in reply:
        advice = reply.get("detail", "`safepoint loop status` shows where the loop stands")
        complain(f"the {action} was refused ({reply['error']}) and changed nothing: {advice}")
        raise click.exceptions.Exit(BAD_INPUT)
    if not as_json:
        later = action == "update" and not reply["applied"]
        when = f", to take effect in iteration {reply['effective_iteration']}" if later else ""
        click.echo(f"Accepted as revision {reply['accepted_revision']}{when}.")
