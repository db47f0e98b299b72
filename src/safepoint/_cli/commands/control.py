"""`safepoint cancel` and `safepoint steer`: reach a run that another process owns."""

from functools import partial

import anyio
import click

from safepoint._api.runs import Runs
from safepoint._cli.options import not_blank, not_nan, run_argument, store_option
from safepoint._cli.render.lines import media_json, with_media
from safepoint._cli.render.reports import waiting_json
from safepoint._cli.terminal import json_option, print_json
from safepoint._engine.requests import Mode, mode_named
from safepoint._errors import Refused
from safepoint._text import visible
from safepoint.stores import Store


@click.command()
@run_argument
@click.option(
    "--after",
    type=click.Choice(["model", "tools"]),
    multiple=True,
    help="Stop at this safe point, and not at once. Give both for whichever comes first.",
)
@click.option(
    "--timeout",
    type=float,
    metavar="SECONDS",
    callback=not_nan,
    help="Stop at once if no safe point has come by then.",
)
@click.option(
    "--child",
    metavar="ADDRESS",
    callback=not_blank,
    help="Cancel only this sub-agent, such as helper-1/search-2.",
)
@store_option
@json_option
def cancel(
    run_id: str,
    after: tuple[str, ...],
    timeout: float | None,
    child: str | None,
    store: Store,
    as_json: bool,
) -> None:
    """Cancel a run and its sub-agents, and wait for the end.

    Prints cancelled, timed_out or already_ended. The run can be resumed afterwards.
    """
    mode = mode_named([f"after_{point}" for point in after]) if after else Mode.IMMEDIATE
    address = () if child is None else tuple(child.split("/"))
    outcome = anyio.run(partial(Runs(store).cancel, run_id, mode, timeout=timeout, address=address))
    if as_json:
        print_json({"run_id": run_id, "outcome": outcome.value})
    else:
        click.echo(outcome.value)


@click.command()
@run_argument
@click.argument("text", required=False, callback=not_blank)
@click.option("--interrupt", is_flag=True, help="Cut the current round, so that it is read now.")
@click.option("--follow-up", is_flag=True, help="Deliver it when the run would otherwise complete.")
@click.option(
    "--id",
    "message_id",
    metavar="MESSAGE_ID",
    callback=not_blank,
    help="The message's id. A repeated one changes nothing, so a retry is safe.",
)
@click.option("--list", "listing", is_flag=True, help="Show the messages that are waiting.")
@click.option(
    "--withdraw", metavar="MESSAGE_ID", callback=not_blank, help="Take a waiting message back."
)
@store_option
@json_option
def steer(
    run_id: str,
    text: str | None,
    interrupt: bool,
    follow_up: bool,
    message_id: str | None,
    listing: bool,
    withdraw: str | None,
    store: Store,
    as_json: bool,
) -> None:
    """Send a run a message, which its next model call reads.

    Prints the message's id. A run that is not active keeps the message for its resume.
    """
    if (text is not None) + listing + (withdraw is not None) != 1:
        raise click.UsageError("give exactly one of TEXT, --list and --withdraw")
    if text is None and (interrupt or follow_up or message_id is not None):
        raise click.UsageError("--interrupt, --follow-up and --id go with TEXT")
    if interrupt and follow_up:
        raise click.UsageError("a follow-up waits for the end; give --interrupt or --follow-up")
    runs = Runs(store)
    if withdraw is not None:
        _withdraw(runs, run_id, withdraw, as_json)
    elif text is None:
        _list(runs, run_id, as_json)
    else:
        send = partial(runs.follow_up) if follow_up else partial(runs.steer, interrupt=interrupt)
        sent = anyio.run(partial(send, run_id, text, id=message_id))
        if as_json:
            print_json({"run_id": run_id, "id": sent, "run_active": sent.run_active})
            return
        click.echo(visible(sent))
        if not sent.run_active:
            click.echo("The run is not active, so the message waits for its resume.", err=True)


def _list(runs: Runs, run_id: str, as_json: bool) -> None:
    waiting = anyio.run(runs.waiting, run_id)
    if as_json:
        print_json([waiting_json(message) for message in waiting])
        return
    for message in waiting:
        kind = f"[{message.custom.type}] " if message.custom else ""
        queue = "interrupt" if message.interrupt else message.queue
        text = with_media(" ".join((message.text or "").split()), media_json(message.media))
        click.echo(visible(f"{message.id}  {queue:9}  {kind}{text}"))
    if not waiting:
        click.echo("No message is waiting.", err=True)


def _withdraw(runs: Runs, run_id: str, message_id: str, as_json: bool) -> None:
    if not anyio.run(runs.withdraw, run_id, message_id):
        raise Refused(
            f"message {message_id!r} is not waiting: it was delivered, withdrawn or never sent. "
            "--list shows those that are"
        )
    if as_json:
        print_json({"run_id": run_id, "id": message_id, "withdrawn": True})
    else:
        click.echo("withdrawn")
