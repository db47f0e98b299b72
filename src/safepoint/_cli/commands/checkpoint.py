"""`safepoint checkpoint`: move a run between a store, a file and a saved name."""

import os
import tempfile
from functools import partial
from pathlib import Path

import anyio
import click

from safepoint._api.checkpoint import Checkpoint
from safepoint._api.runs import Runs
from safepoint._cli.inputs import file_name, read_file
from safepoint._cli.options import (
    DEFAULT_STORE,
    named_store,
    not_blank,
    require_store,
    store_option,
)
from safepoint._cli.terminal import json_option, print_json
from safepoint._errors import DamagedData, Refused
from safepoint._journal.portable import MAX_BYTES
from safepoint._text import visible
from safepoint.stores import Store

_saved_option = click.option(
    "--saved", metavar="NAME", callback=not_blank, help="Take the checkpoint saved under this name."
)
_save_as_option = click.option(
    "--save-as", metavar="NAME", callback=not_blank, help="Keep it in the store under this name."
)


@click.group()
def checkpoint() -> None:
    """Export, import, list or delete checkpoints."""


@checkpoint.command()
@click.argument("run_id", metavar="[ID]", required=False, callback=not_blank)
@_saved_option
@click.option("--pause", is_flag=True, help="First suspend the run at its next safe point.")
@click.option(
    "--before",
    type=int,
    metavar="N",
    help="End it before message N, to edit or regenerate that. The first is 0, and the last -1.",
)
@click.option("-o", "--output", metavar="FILE", callback=not_blank, help="Write it to this file.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@_save_as_option
@store_option
@json_option
def export(
    run_id: str | None,
    saved: str | None,
    pause: bool,
    before: int | None,
    output: str | None,
    force: bool,
    save_as: str | None,
    store: Store,
    as_json: bool,
) -> None:
    """Take a run's checkpoint. With no -o or --save-as, it is printed."""
    if (run_id is None) == (saved is None) or (pause and run_id is None):
        raise click.UsageError("give a run's ID, which --pause needs, or else --saved NAME")
    if before is not None and (pause or run_id is None):
        raise click.UsageError("--before goes with a run's ID, and without --pause or --saved")
    file = None if output is None or output == "-" else _destination(output, force)
    runs = Runs(store)
    if run_id is None:
        taken = _load(runs, str(saved))
    else:
        paused = anyio.run(runs.pause, run_id) if pause else None
        taken = paused or anyio.run(partial(runs.checkpoint, run_id, before=before))
    if file is not None:
        _write(file, taken.to_json())
    if save_as is not None:
        anyio.run(runs.save_checkpoint, save_as, taken)
    if output == "-" or (output is None and save_as is None):
        click.echo(taken.to_json(), nl=False)
    else:
        _report_saved(taken, output, save_as, as_json)


@checkpoint.command("import")
@click.argument("file", required=False)
@_saved_option
@click.option("--fork", metavar="NEW_ID", callback=not_blank, help="Make a new run from it.")
@click.option("--rewind", is_flag=True, help="Restore even though the run has moved on.")
@_save_as_option
@store_option
@json_option
def import_(
    file: str | None,
    saved: str | None,
    fork: str | None,
    rewind: bool,
    save_as: str | None,
    store: Store,
    as_json: bool,
) -> None:
    """Restore a run from FILE (- is standard input), or fork it, or only save it by name."""
    if (file is None) == (saved is None):
        raise click.UsageError("give a FILE, or else --saved NAME")
    if (fork is not None) + rewind + (save_as is not None) > 1:
        raise click.UsageError("give at most one of --fork, --rewind and --save-as")
    runs = Runs(store)
    given = _load(runs, str(saved)) if file is None else _read(file)
    if save_as is not None:
        anyio.run(runs.save_checkpoint, save_as, given)
        _report_saved(given, None, save_as, as_json)
        return
    if fork is None:
        result = anyio.run(partial(runs.restore, given, rewind=rewind))
    else:
        result = anyio.run(runs.fork, given, fork)
    count = len(result.messages)
    if as_json:
        print_json({"run_id": result.run_id, "status": result.status.value, "messages": count})
    else:
        verb = "Restored" if fork is None else "Forked as"
        click.echo(visible(f"{verb} run {result.run_id}: {result.status}, {count} messages."))


@checkpoint.command("list")
@store_option
@json_option
def list_(store: Store, as_json: bool) -> None:
    """Print the names of the saved checkpoints."""
    require_store(store)
    names = anyio.run(Runs(store).list_checkpoints)
    if as_json:
        print_json(names)
    elif names:
        click.echo(visible("\n".join(names)))
    else:
        click.echo("This store has no saved checkpoint.", err=True)


@checkpoint.command()
@click.argument("name", callback=not_blank)
@store_option
@json_option
def delete(name: str, store: Store, as_json: bool) -> None:
    """Delete a saved checkpoint. Its run stays."""
    if not anyio.run(Runs(store).delete_checkpoint, name):
        raise _unknown(name)
    if as_json:
        print_json({"deleted": name})
    else:
        click.echo(visible(f"Deleted checkpoint {name}."))


def _load(runs: Runs, name: str) -> Checkpoint:
    loaded = anyio.run(runs.load_checkpoint, name)
    if loaded is None:
        raise _unknown(name)
    return loaded


def _unknown(name: str) -> Refused:
    return Refused(f"this store has no checkpoint {name!r}; `safepoint checkpoint list` names them")


def _report_saved(saved: Checkpoint, file: str | None, name: str | None, as_json: bool) -> None:
    count = len(saved.messages)
    if as_json:
        print_json({"run_id": saved.run_id, "messages": count, "file": file, "name": name})
    else:
        places = " and ".join(filter(None, (file and f"in {file}", name and f"as {name}")))
        click.echo(visible(f"Saved run {saved.run_id} ({count} messages) {places}."))


def _read(file: str) -> Checkpoint:
    document = read_file(file, limit=MAX_BYTES, advice="Name an exported file")
    try:
        return Checkpoint.from_json(document)
    except DamagedData as error:  # the input is at fault here, and not the store
        raise Refused(f"{file_name(file)}: {error}") from None


def _destination(output: str, force: bool) -> Path:
    """The file to write. It is checked first, so that a bad name does not pause the run."""
    path = Path(os.path.realpath(output))
    if not os.path.isdir(path.parent):
        raise Refused(f"cannot write {output}: its folder does not exist")
    if os.path.exists(output) and not os.path.isfile(output):
        raise Refused(f"{output} is not a regular file; name a file, or - for standard output")
    if _is_the_store(path):
        raise Refused(f"{output} is the store, not a checkpoint; choose another name")
    if os.path.exists(output) and not force:
        raise Refused(f"{output} exists; choose another name, or add --force to replace it")
    return path


def _is_the_store(path: Path) -> bool:
    store = os.path.realpath(named_store() or DEFAULT_STORE)
    return str(path) in (store, f"{store}-wal", f"{store}-shm")


def _write(path: Path, document: str) -> None:
    """Replace the file atomically, so that a full disk cannot spoil an earlier export."""
    try:
        with tempfile.TemporaryDirectory(dir=path.parent, prefix=".safepoint-") as folder:
            draft = Path(folder, "checkpoint")
            draft.touch(mode=0o600)  # it holds the whole conversation
            with draft.open("wb") as sink:
                sink.write(document.encode())
                sink.flush()
                os.fsync(sink.fileno())
            draft.replace(path)
    except OSError as error:
        raise Refused(f"cannot write {path}: {error.strerror}; choose another place") from None
