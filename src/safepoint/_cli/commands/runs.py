"""`safepoint runs`."""

import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import anyio
import click

from safepoint._checks import check_labels
from safepoint._cli.inputs import as_bad_input
from safepoint._cli.keys import Keys
from safepoint._cli.options import not_blank, require_store, store_option
from safepoint._cli.terminal import json_option, print_json
from safepoint._errors import DamagedData, UnknownRun
from safepoint._journal.codec import records_in
from safepoint.machines.lifecycle import Status
from safepoint.stores import Store

_PROMPTS_SHOWN = 50  # each takes a read of its run's journal
_WIDEST_ID = 40
_WIDEST_LABELS = 40


def _labels(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for text in given:
        name, equals, value = text.partition("=")
        if not equals:
            raise click.BadParameter(f"write NAME=VALUE, such as user=u7, not {text!r:.60}")
        if labels.setdefault(name, value) != value:
            raise click.BadParameter(f"a run has one value for {name!r:.60}; give one")
    try:
        return check_labels(labels)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command()
@click.option(
    "--label",
    "labels",
    metavar="NAME=VALUE",
    multiple=True,
    callback=_labels,
    help="Only the runs with this label. Repeat it for those that have several.",
)
@click.option(
    "--status",
    type=click.Choice([status.value for status in Status]),
    metavar="STATUS",
    help=f"Only the runs with this status: {', '.join(Status)}.",
)
@click.option("--limit", type=click.IntRange(min=1), metavar="N", help="At most this many.")
@click.option(
    "--before",
    metavar="ID",
    callback=not_blank,
    help="The next page: the runs that follow this one.",
)
@store_option
@json_option
def runs(store: Store, as_json: bool, **chosen: Any) -> None:
    """List the runs in the store, the most recently updated first."""
    require_store(store)
    anyio.run(_list, store, chosen, as_json)


async def _list(store: Store, chosen: Mapping[str, Any], as_json: bool) -> None:
    from safepoint._api.runs import Runs
    from safepoint._cli.render.reports import status_style
    from safepoint._cli.render.screen import Screen

    try:
        with as_bad_input():
            found = await Runs(store).list(**chosen)
    except UnknownRun:
        raise UnknownRun(
            f"this store has no run {chosen['before']!r}: give --before a run of the last page"
        ) from None
    if as_json:
        rows = [
            {
                "run_id": run.run_id,
                "status": run.status.value,
                "owner_lost": run.owner_lost,
                "updated_at": run.updated_at.isoformat(),
                "labels": run.labels,
            }
            for run in found
        ]
        print_json({"runs": rows})
        return
    screen = Screen(sys.stdout, keys := Keys.of_this_process())
    if not found:
        screen.line("No run matches." if any(chosen.values()) else "The store holds no runs.")
        return
    width = min(max(len(run.run_id) for run in found), _WIDEST_ID) + 2
    labels = [_brief_labels(run.labels, keys) for run in found]
    heading = "LABELS" if any(labels) else ""
    room = max(map(len, [heading, *labels])) + 2 if heading else 0
    screen.line((f"{'ID':<{width}} {'STATUS':<11}{'UPDATED':<21}{heading:<{room}}PROMPT", "bold"))
    for position, run in enumerate(found):
        prompt = await _first_prompt(store, run.run_id) if position < _PROMPTS_SHOWN else ""
        screen.line(
            f"{run.run_id:<{width - 1}}  ".replace("\n", "\\n"),
            (f"{run.status.value:<11}", status_style(run.status)),
            (f"{run.updated_at.astimezone():%Y-%m-%d %H:%M:%S}  ", "dim"),
            f"{labels[position]:<{room}}",
            screen.brief(prompt, reserved=width + room + 33),
        )
    screen.check()


def _brief_labels(labels: Mapping[str, str], keys: Keys) -> str:
    text = " ".join(f"{name}={value}" for name, value in sorted(labels.items()))
    text = " ".join(keys.mask(text).split())  # before it is cut, or part of a key would show
    return text if len(text) <= _WIDEST_LABELS else text[: _WIDEST_LABELS - 3] + "..."


async def _first_prompt(store: Store, run_id: str) -> str:
    try:
        with suppress(UnknownRun):
            for record in records_in((await store.read(run_id)).entries, run_id):
                if record.get("k") == "user":
                    return str(record.get("text"))
    except DamagedData:
        return "(damaged)"
    return ""
