"""`safepoint delete` and `safepoint prune`: remove runs for good."""

import re
import time

import anyio
import click

from safepoint._api.owning import owning
from safepoint._api.remote import glance
from safepoint._api.runs import Runs, delete_checkpoints_of, summary_of
from safepoint._cli.options import not_blank, require_store, store_option
from safepoint._cli.terminal import json_option, print_json
from safepoint._engine.ledger import load
from safepoint._engine.outside import would_wake
from safepoint._errors import DamagedData, RunBusy, UnknownRun
from safepoint._text import visible
from safepoint.machines import schedule
from safepoint.machines.lifecycle import Status
from safepoint.stores import RunInfo, Snapshot, Store
from safepoint.stores._serving import must_serve, schedule_of

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}

_checkpoints_option = click.option(
    "--checkpoints", is_flag=True, help="Also delete the checkpoints that were saved of these runs."
)


@click.command()
@click.argument("run_ids", metavar="ID...", nargs=-1, required=True, callback=not_blank)
@_checkpoints_option
@store_option
@json_option
def delete(run_ids: tuple[str, ...], checkpoints: bool, store: Store, as_json: bool) -> None:
    """Delete runs and their waiting messages."""
    unique_ids = list(dict.fromkeys(run_ids))
    anyio.run(_delete, store, unique_ids, checkpoints)
    if as_json:
        print_json({"deleted": unique_ids})
    else:
        click.echo(visible("\n".join(f"Deleted run {run_id}." for run_id in unique_ids)))


async def _delete(store: Store, run_ids: list[str], checkpoints: bool) -> None:
    for run_id in run_ids:  # a mistyped id stops the command before anything is gone
        if (await glance(store, run_id)).info.owner is not None:
            raise RunBusy(f"run {run_id!r} is active; cancel it first")
    for run_id in run_ids:
        await Runs(store).delete(run_id, checkpoints=checkpoints)


def _age(ctx: click.Context, param: click.Parameter, text: str) -> float:
    match = re.fullmatch(r"([0-9]+(?:\.[0-9]+)?) ?([smhdw])", "0s" if text == "0" else text)
    if match is None:
        raise click.BadParameter(f"{text!r} is not an age; write one such as 90m, 12h, 30d or 0")
    return float(match[1]) * _SECONDS[match[2]]


@click.command()
@click.option(
    "--older-than",
    "age",
    metavar="AGE",
    required=True,
    callback=_age,
    help="Time since the run's last start or end, such as 90m, 12h or 30d.",
)
@click.option(
    "--status",
    "statuses",
    type=click.Choice(["completed", "cancelled", "failed", "suspended"]),
    multiple=True,
    default=["completed"],
    help="Which runs; may be repeated. Default: completed.",
)
@click.option("--dry-run", is_flag=True, help="Name the runs, and delete nothing.")
@_checkpoints_option
@store_option
@json_option
def prune(
    age: float,
    statuses: tuple[str, ...],
    dry_run: bool,
    checkpoints: bool,
    store: Store,
    as_json: bool,
) -> None:
    """Delete old runs. One that is active, due or waiting, or has a message waiting, is kept."""
    require_store(store)
    pruned, kept = anyio.run(_prune, store, time.time() - age, statuses, dry_run)
    if checkpoints and pruned and not dry_run:  # last, for only now is it known which runs go
        anyio.run(delete_checkpoints_of, store, set(pruned))
    if as_json:
        print_json({"deleted": pruned, "kept": kept, "dry_run": dry_run})
        return
    for run_id in pruned:
        click.echo(visible(f"{'Would delete' if dry_run else 'Deleted'} run {run_id}."))
    for run_id in kept:
        click.echo(
            visible(f"Kept run {run_id}: it is in use, due or waiting, or has a message waiting.")
        )
    if not pruned and not kept:
        click.echo(f"No {' or '.join(statuses)} run is that old.")


async def _prune(
    store: Store, before: float, statuses: tuple[str, ...], dry_run: bool
) -> tuple[list[str], list[str]]:
    pruned: list[str] = []
    kept: list[str] = []
    for info in await store.runs():
        if info.updated_at <= before and summary_of(info).status in statuses:
            try:
                is_removed = await _remove(store, info, dry_run)
            except RunBusy:
                is_removed = False
            except UnknownRun:  # another prune was faster
                continue
            (pruned if is_removed else kept).append(info.run_id)
    return pruned, kept


async def _remove(store: Store, listed: RunInfo, dry_run: bool) -> bool:
    if dry_run:
        return _is_unused(await store.read(listed.run_id), listed)
    async with owning(store, listed.run_id) as (claim, snapshot):
        if not _is_unused(snapshot, listed):
            return False
        # Owning a run does not keep messages from it.
        return await must_serve(store, "prune").delete_unchanged(claim, snapshot.inbox.stamp)


def _is_unused(snapshot: Snapshot, listed: RunInfo) -> bool:
    info = snapshot.info
    is_unchanged = (info.length, info.updated_at) == (listed.length, listed.updated_at)
    is_scheduled = schedule.due_at(schedule_of(info)) is not None
    return is_unchanged and not (snapshot.inbox.letters or is_scheduled or _is_waiting(snapshot))


def _is_waiting(snapshot: Snapshot) -> bool:
    """However old it is, a run that waits for a signal or a time is in the middle of its work."""
    if snapshot.info.status != Status.SUSPENDED:
        return False
    try:
        state = load(snapshot.entries, snapshot.info.run_id).state
    except DamagedData:  # nothing could resume it
        return False
    return bool(state.parked) or would_wake(snapshot.info.status, state)
