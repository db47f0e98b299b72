"""`safepoint show`."""

import json
import sys
from typing import TYPE_CHECKING, Any

import anyio
import click

from safepoint._cli.keys import Keys
from safepoint._cli.options import require_store, store_option
from safepoint._cli.terminal import json_option
from safepoint.stores import Store

if TYPE_CHECKING:
    from safepoint._cli.render.screen import Screen

_POLL_SECONDS = 0.1


def _screen() -> "Screen":
    from safepoint._cli.render.screen import Screen

    return Screen(sys.stdout, Keys.of_this_process())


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
