"""`safepoint show`."""

import json
import sys
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

import anyio
import click

from safepoint._cli.keys import Keys
from safepoint._cli.options import require_store, store_option
from safepoint._cli.terminal import json_option
from safepoint.stores import Store

if TYPE_CHECKING:
    from safepoint._cli.render.screen import Screen


def _screen() -> "Screen":
    from safepoint._cli.render.screen import Screen

    return Screen(sys.stdout, Keys.of_this_process())


@click.command()
@click.argument("run_id", metavar="ID")
@click.option("--follow", "-f", is_flag=True, help="Go on, with live text, until the run stops.")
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
    from safepoint._cli.render.live_reply import LiveReply
    from safepoint._cli.render.overview import Overview
    from safepoint._cli.render.timeline import Timeline

    screen, timeline = _screen(), Timeline(run_id)
    reply = LiveReply(screen, full=full)

    def write_json(document: Any) -> None:
        screen.write(json.dumps(screen.keys.mask_json(document)) + "\n")

    show_item = write_json if as_json else reply.show
    if follow:
        async with aclosing(_updates(store, run_id)) as updates:
            async for entries, text in updates:
                for item in timeline.extend(entries):
                    show_item(item)
                if text and not as_json:
                    reply.add(text)
                if screen.is_closed:
                    break
    snapshot = await store.read(run_id, after=len(timeline.entries))
    items = timeline.extend(snapshot.entries)
    for item in items if follow or not as_json else ():
        show_item(item)
    reply.withdraw()
    overview = Overview(timeline.ledger, snapshot)
    if as_json:
        write_json(overview.as_json() | ({} if follow else {"timeline": items}))
    else:
        screen.line()
        overview.show(screen)
    screen.check()


async def _updates(store: Store, run_id: str) -> AsyncGenerator[tuple[Sequence[bytes], str], None]:
    """New entries, and then the new text of the root's reply in flight, until the run stops."""
    from safepoint._api import following
    from safepoint._api.replay import Replay
    from safepoint._api.runs import summary_of
    from safepoint._messages import TextDelta
    from safepoint.machines.lifecycle import ACTIVE
    from safepoint.stores._serving import ServedInfo

    replay, mark = Replay(run_id, {}, after=None, children=False), None
    look = following.looker(store)
    while True:
        info, entries, pieces, mark = await look(run_id, mark)
        is_going = summary_of(info).status in ACTIVE
        if not (is_going or (isinstance(info, ServedInfo) and not following.is_at_rest(info))):
            return
        for _ in replay.saved(entries, pieces):
            pass  # the timeline says more of each record
        unsaved = (event for _, event in replay.unsaved(is_at_rest=False))
        yield entries, "".join(each.text for each in unsaved if isinstance(each, TextDelta))
