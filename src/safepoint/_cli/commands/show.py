"""`safepoint runs` and `safepoint show`."""

import json
import sys
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import anyio
import click

from safepoint._cli.keys import Keys
from safepoint._cli.options import require_store, store_option
from safepoint._cli.terminal import json_option, print_json
from safepoint._errors import DamagedData, UnknownRun
from safepoint._journal.codec import records_in
from safepoint.stores import Store

if TYPE_CHECKING:
    from safepoint._cli.render.screen import Screen

_POLL_SECONDS = 0.1
_PROMPTS_SHOWN = 50  # each takes a read of its run's journal
_WIDEST_ID = 40


def _screen() -> "Screen":
    from safepoint._cli.render.screen import Screen

    return Screen(sys.stdout, Keys.of_this_process())


@click.command()
@store_option
@json_option
def runs(store: Store, as_json: bool) -> None:
    """List the runs in the store, the most recently updated first."""
    require_store(store)
    anyio.run(_list, store, as_json)


async def _list(store: Store, as_json: bool) -> None:
    from safepoint._api.runs import Runs
    from safepoint._cli.render.reports import status_style

    found = await Runs(store).list()
    if as_json:
        rows = [
            {
                "run_id": run.run_id,
                "status": run.status.value,
                "owner_lost": run.owner_lost,
                "updated_at": run.updated_at.isoformat(),
            }
            for run in found
        ]
        print_json({"runs": rows})
        return
    screen = _screen()
    if not found:
        screen.line("The store holds no runs.")
        return
    width = min(max(len(run.run_id) for run in found), _WIDEST_ID) + 2
    screen.line((f"{'ID':<{width}} {'STATUS':<11}{'UPDATED':<21}PROMPT", "bold"))
    for position, run in enumerate(found):
        prompt = await _first_prompt(store, run.run_id) if position < _PROMPTS_SHOWN else ""
        screen.line(
            f"{run.run_id:<{width - 1}}  ".replace("\n", "\\n"),
            (f"{run.status.value:<11}", status_style(run.status)),
            (f"{run.updated_at.astimezone():%Y-%m-%d %H:%M:%S}  ", "dim"),
            screen.brief(prompt, reserved=width + 33),
        )
    screen.check()


async def _first_prompt(store: Store, run_id: str) -> str:
    try:
        with suppress(UnknownRun):
            for record in records_in((await store.read(run_id)).entries, run_id):
                if record.get("k") == "user":
                    return str(record.get("text"))
    except DamagedData:
        return "(damaged)"
    return ""


@click.command()
@click.argument("run_id", metavar="ID")
@click.option("--follow", "-f", is_flag=True, help="Go on as it is saved, until the run stops.")
@click.option("--full", is_flag=True, help="Show whole texts, and not only what fits on a line.")
@store_option
@json_option
def show(run_id: str, follow: bool, full: bool, store: Store, as_json: bool) -> None:
    """Show the timeline of run ID, and where it stands.

    That is its sub-agents, open questions, waiting messages and loop.
    """
    require_store(store)
    anyio.run(_show, store, run_id, follow, full, as_json)


async def _show(store: Store, run_id: str, follow: bool, full: bool, as_json: bool) -> None:
    from safepoint._api.runs import summary_of
    from safepoint._cli.render.overview import Overview
    from safepoint._cli.render.timeline import Timeline
    from safepoint._cli.render.timeline_text import show_item
    from safepoint.machines.lifecycle import ACTIVE

    screen, timeline = _screen(), Timeline(run_id)

    def write_json(document: Any) -> None:
        screen.write(json.dumps(screen.keys.mask_json(document)) + "\n")

    while True:
        snapshot = await store.read(run_id, after=len(timeline.entries))
        items = timeline.extend(snapshot.entries)
        for item in items:
            if not as_json:
                show_item(screen, item, full=full)
            elif follow:
                write_json(item)
        if not follow or screen.is_closed or summary_of(snapshot.info).status not in ACTIVE:
            break
        await anyio.sleep(_POLL_SECONDS)
    overview = Overview(timeline.ledger, snapshot)
    if as_json:
        write_json(overview.as_json() | ({} if follow else {"timeline": items}))
    else:
        screen.line()
        overview.show(screen)
    screen.check()
