"""`safepoint signal`: end a run's wait from another process."""

import uuid
from typing import Any

import anyio
import click

from safepoint._api.remote import glance
from safepoint._api.runs import Runs, summary_of
from safepoint._cli.inputs import as_bad_input, read_json
from safepoint._cli.options import not_blank, require_store, run_argument, store_option
from safepoint._cli.terminal import json_option, print_json
from safepoint._text import visible
from safepoint.machines.lifecycle import ACTIVE, Status
from safepoint.stores import Store


@click.command()
@run_argument
@click.argument("name", callback=not_blank)
@click.argument("text", metavar="[JSON]", default="null")
@click.option(
    "--id",
    "signal_id",
    metavar="SIGNAL_ID",
    callback=not_blank,
    help="The signal's id. A repeated one changes nothing, so a retry is safe.",
)
@store_option
@json_option
def signal(
    run_id: str, name: str, text: str, signal_id: str | None, store: Store, as_json: bool
) -> None:
    """Give a JSON value to the run's next wait for the signal NAME.

    Prints the signal's id. The signal is kept until a tool waits for it.
    """
    value = read_json(text, "the signal's value")
    signal_id = signal_id or uuid.uuid4().hex
    require_store(store)
    with as_bad_input():
        status = anyio.run(_send, store, run_id, name, value, signal_id)
    if as_json:
        print_json({"run_id": run_id, "id": signal_id, "status": status.value})
        return
    click.echo(visible(signal_id))
    if status is Status.IDLE:
        click.echo("The run is due. Resume it, unless it has workers.", err=True)
    elif status not in ACTIVE:
        click.echo(f"The signal is kept, and the run stays {status.value}.", err=True)


async def _send(store: Store, run_id: str, name: str, value: Any, signal_id: str) -> Status:
    await Runs(store).signal(run_id, name, value, id=signal_id)
    return summary_of((await glance(store, run_id)).info).status
