"""`safepoint runs`."""

import sys
from contextlib import suppress

import anyio
import click

from safepoint._cli.keys import Keys
from safepoint._cli.options import require_store, store_option
from safepoint._cli.terminal import json_option, print_json
from safepoint._errors import DamagedData, UnknownRun
from safepoint._journal.codec import records_in
from safepoint.stores import Store

_PROMPTS_SHOWN = 50  # each takes a read of its run's journal
_WIDEST_ID = 40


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
    from safepoint._cli.render.screen import Screen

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
    screen = Screen(sys.stdout, Keys.of_this_process())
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
