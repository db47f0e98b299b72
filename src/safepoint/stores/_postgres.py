"""The store in a PostgreSQL database."""

import math
import re
from functools import partial
from urllib.parse import unquote

from safepoint._errors import Refused, needs_extra
from safepoint.stores._durable import DurableStore

_DEFAULT_LEASE = 15.0
_LONGEST_LEASE = 86_400
# As libpq reads it: a user and password end at the first "@", unless a "/" comes before.
_URL = re.compile(r"(postgres(?:ql)?://(?:[^@/]*@)?([^?]*))(?:\?(.*))?", re.DOTALL)


class PostgresStore(DurableStore):
    """Keeps runs in a database, which any number of machines may share.

    A dead owner's runs can be resumed after `lease` seconds: by default the URL's `lease`
    parameter, or else 15.
    """

    def __init__(self, url: str, *, lease: float | None = None) -> None:
        with needs_extra("postgres"):
            from safepoint.stores._postgres_connection import Server
            from safepoint.stores._postgres_tables import PostgresDatabase

        url, lease_in_url = _split_lease(url)
        self._server = Server(url)
        seconds = _seconds(lease_in_url if lease is None else lease)
        super().__init__(partial(PostgresDatabase, self._server, seconds))

    def __repr__(self) -> str:
        return f"<PostgresStore at {self._server.name}>"


def _split_lease(url: str) -> tuple[str, str | float]:
    match = _URL.fullmatch(url)
    # A stray "@" means that part of a password would be taken for the host, and be shown.
    if match is None or "@" in match[2]:
        raise Refused(
            "this is not a PostgreSQL URL: write postgresql://USER:PASSWORD@HOST:PORT/DATABASE, "
            "with special characters percent-encoded"
        )
    lease: str | float = _DEFAULT_LEASE
    kept = []
    for parameter in filter(None, (match[3] or "").split("&")):
        name, _, value = parameter.partition("=")
        if name == "lease":
            lease = unquote(value)
        else:
            kept.append(parameter)
    return match[1] + ("?" + "&".join(kept) if kept else ""), lease


def _seconds(lease: str | float) -> float:
    try:
        seconds = float(lease)
    except ValueError:
        seconds = math.nan
    if not 0.1 <= seconds <= _LONGEST_LEASE:
        raise Refused(f"the lease must be from 0.1 to {_LONGEST_LEASE} seconds, not {lease!r}")
    return seconds
