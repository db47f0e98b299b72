"""The option that most commands share: the store."""

import os

import click
from click.core import ParameterSource

from safepoint._errors import Refused
from safepoint.stores import Store
from safepoint.stores._open import open_store

DEFAULT_STORE = ".safepoint/runs.db"
_LOCATION = "safepoint.store"


def _open(ctx: click.Context, param: click.Parameter, location: str) -> Store:
    if not location.strip():
        raise click.BadParameter("it is empty; give a file path or postgresql://...")
    ctx.meta[_LOCATION] = location
    store = open_store(location)
    ctx.call_on_close(store.close)
    return store


store_option = click.option(
    "--store",
    metavar="PATH_OR_URL",
    envvar="SAFEPOINT_STORE",
    default=DEFAULT_STORE,
    callback=_open,
    help=f"A SQLite file or a postgresql:// URL. Default: $SAFEPOINT_STORE, else {DEFAULT_STORE}.",
)


def named_store() -> str | None:
    """What --store or $SAFEPOINT_STORE says, if either is given. It may hold a password."""
    ctx = click.get_current_context()
    is_default = ctx.get_parameter_source("store") is ParameterSource.DEFAULT
    return None if is_default else str(ctx.meta[_LOCATION])


def require_store(store: Store) -> None:
    """For a command that only reads: a mistyped path is an error, not an empty store."""
    path = getattr(store, "_path", None)
    if path is not None and not os.path.lexists(path):
        raise Refused(
            f"there is no store at {path}. Name one with --store, or start with `safepoint run`"
        )
