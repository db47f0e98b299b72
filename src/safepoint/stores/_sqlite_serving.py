"""SQLite's tables and statements for schedules, labels, pages, live text and ledgers.

The driver lets go of the interpreter at every row, and beside a busy event loop it gets it back
only after milliseconds. So what concerns many runs goes in as one list of values, and comes out as
one JSON value.
"""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain
from typing import Any

from safepoint.stores._encoding import encode
from safepoint.stores._paging import PROBE_ROWS, PageQuery, Range

RUN = (
    "r.key, r.holder, r.token, r.stamp, r.status, r.length, r.updated_at, "
    "r.agent, r.phase, r.wake, r.sent, r.scheduled_at"
)
_LENGTHS = (2, 16, 128)  # older versions of SQLite take 999 values
_IS_SCHEDULED = "due IS NOT NULL AND scheduled_at = updated_at"

IS_UPGRADED = "SELECT 1 FROM sqlite_master WHERE name = 'labels'"
# The triggers also hold for a release that knows nothing of these tables.
UPGRADE = (
    "ALTER TABLE runs ADD birth INTEGER NOT NULL DEFAULT 0",
    "ALTER TABLE runs ADD agent BLOB",
    "ALTER TABLE runs ADD phase TEXT",
    "ALTER TABLE runs ADD wake INTEGER",
    "ALTER TABLE runs ADD sent INTEGER",
    "ALTER TABLE runs ADD scheduled_at REAL",
    "ALTER TABLE runs ADD due INTEGER",
    "CREATE INDEX runs_by_time ON runs (updated_at)",
    "CREATE INDEX runs_by_status ON runs (status, updated_at)",
    f"CREATE INDEX runs_due ON runs (agent, due, updated_at) WHERE {_IS_SCHEDULED}",
    """CREATE TABLE labels (
    run INTEGER NOT NULL, name BLOB NOT NULL, value BLOB NOT NULL, hash TEXT NOT NULL,
    status TEXT NOT NULL, updated_at REAL NOT NULL, PRIMARY KEY (run, name)) WITHOUT ROWID""",
    "CREATE INDEX labels_by_time ON labels (hash, updated_at)",
    "CREATE INDEX labels_by_status ON labels (hash, status, updated_at)",
    """CREATE TABLE pieces (
    run INTEGER NOT NULL, token INTEGER NOT NULL, number INTEGER NOT NULL, stream BLOB NOT NULL,
    start INTEGER NOT NULL, body BLOB NOT NULL, PRIMARY KEY (run, token, number)) WITHOUT ROWID""",
    # New pieces stand together, or each write would touch a page for every run that streams.
    """CREATE TABLE new_pieces (
    run INTEGER NOT NULL, token INTEGER NOT NULL, number INTEGER NOT NULL, stream BLOB NOT NULL,
    start INTEGER NOT NULL, body BLOB NOT NULL, UNIQUE (run, token, number))""",
    "CREATE TABLE ledgers (run INTEGER PRIMARY KEY, body BLOB NOT NULL)",
    """CREATE TRIGGER run_added AFTER INSERT ON runs BEGIN
    UPDATE runs SET birth = (SELECT floor + 1 FROM store) WHERE key = NEW.key;
    END""",
    """CREATE TRIGGER run_moved AFTER UPDATE OF status, updated_at ON runs
    WHEN NEW.status != OLD.status OR NEW.updated_at != OLD.updated_at BEGIN
    UPDATE labels SET status = NEW.status, updated_at = NEW.updated_at WHERE run = NEW.key;
    END""",
    """CREATE TRIGGER run_deleted AFTER DELETE ON runs BEGIN
    DELETE FROM labels WHERE run = OLD.key;
    DELETE FROM pieces WHERE run = OLD.key;
    DELETE FROM new_pieces WHERE run = OLD.key;
    DELETE FROM ledgers WHERE run = OLD.key;
    END""",
)
# Put before a query, this makes a store that has not been upgraded read as if it had been.
AS_UPGRADED = """
WITH runs AS (
    SELECT *, 0 AS birth, NULL AS agent, NULL AS phase, NULL AS wake, NULL AS sent,
        NULL AS scheduled_at, NULL AS due FROM main.runs),
labels (run, name, value, hash, status, updated_at) AS (SELECT 0, 0, 0, 0, 0, 0 WHERE 0),
pieces (run, token, number, stream, start, body) AS (SELECT 0, 0, 0, 0, 0, 0 WHERE 0),
new_pieces AS (SELECT * FROM pieces),
ledgers (run, body) AS (SELECT 0, 0 WHERE 0)
"""

# One step down the index for each holder, however many runs it has.
HOLDERS = """
WITH RECURSIVE found (holder) AS (
    SELECT min(holder) FROM runs WHERE holder IS NOT NULL
    UNION ALL
    SELECT (SELECT min(holder) FROM runs WHERE holder > found.holder) FROM found
    WHERE holder IS NOT NULL)
SELECT json_group_array(holder) FROM found WHERE holder IS NOT NULL
"""
_HAS_OWNER = "coalesce(r.holder, -1) IN (SELECT value FROM json_each(:alive))"

DUE = " UNION ALL ".join(
    f"""SELECT * FROM (
    SELECT due, updated_at, name FROM runs r
    WHERE agent = :agent AND {when} AND {_IS_SCHEDULED} AND NOT {_HAS_OWNER}
    ORDER BY due, updated_at, name LIMIT :limit)"""
    for when in ("due <= 0", "due > 0 AND due <= :now")
)

_LABELS = """(
SELECT json_group_array(json_array(hex(name), hex(value))) FROM labels WHERE run = r.key)"""
LABELS_OF = f"SELECT {_LABELS} FROM runs r WHERE name = :name AND length"

SAVE_LEDGER = "REPLACE INTO ledgers SELECT key, ? FROM runs WHERE (key, token, holder) = (?, ?, ?)"
LOAD_LEDGER = "SELECT body FROM runs CROSS JOIN ledgers ON run = key WHERE name = :name"


def reach(status: str | None) -> str:
    return (
        "SELECT updated_at FROM labels WHERE hash = :hash AND updated_at <= :time "
        f"{'' if status is None else 'AND status = :status'} "
        f"ORDER BY updated_at DESC LIMIT 1 OFFSET {PROBE_ROWS}"
    )


def page(query: PageQuery, has_indexes: bool) -> tuple[str, dict[str, Any]]:
    """The statement, and its values but for `alive`."""
    time, run_id = query.before
    values: dict[str, Any] = {"limit": query.limit, "time": time, "name": encode(run_id)}
    for number, label in enumerate(query.labels):
        values[f"name{number}"], values[f"value{number}"] = map(encode, label)
        values[f"hash{number}"] = label.hash()
    ranges = list(enumerate(query.ranges()))
    values.update((f"status{number}", each.status) for number, each in ranges)
    found = " UNION ALL ".join(_walk(*each, len(query.labels), has_indexes) for each in ranges)
    statement = f"""
    SELECT r.name, {_LABELS}, {RUN}
    FROM (SELECT * FROM ({found}) ORDER BY updated_at DESC, name DESC LIMIT :limit) found
    CROSS JOIN runs r ON r.key = found.key ORDER BY found.updated_at DESC, found.name DESC"""
    return statement, values


def _walk(number: int, walked: Range, labels: int, has_indexes: bool) -> str:
    at = "l" if labels else "r"
    # After ANALYZE, SQLite may think it cheaper to sort all runs that have a common status.
    index = f"{'labels' if labels else 'runs'}_by_{'time' if walked.status is None else 'status'}"
    way = f"INDEXED BY {index}" if has_indexes else ""
    source = f"labels l {way} CROSS JOIN runs r ON r.key = l.run" if labels else f"runs r {way}"
    tests = [f"{at}.updated_at <= :time", f"(+{at}.updated_at < :time OR +r.name < :name)"]
    tests.append("l.hash = :hash0" if labels else "r.length")
    tests += (
        f"(SELECT value FROM labels WHERE run = l.run AND name = :name{other}) = :value{other}"
        for other in range(1, labels)
    )
    if walked.status is not None:
        tests.append(f"{at}.status = :status{number}")
    if walked.has_owner is not None:
        tests.append(_HAS_OWNER if walked.has_owner else f"NOT {_HAS_OWNER}")
    return f"""SELECT * FROM (
    SELECT r.key, r.updated_at, r.name FROM {source} WHERE {" AND ".join(tests)}
    ORDER BY {at}.updated_at DESC, r.name DESC LIMIT :limit)"""


def in_lists(statement: str, rows: Sequence[Sequence[Any]]) -> Iterator[tuple[str, list[Any]]]:
    """The statement with the rows in place of `{rows}`, in as many parts as that takes.

    Lists come in few lengths, so that statements are prepared once. Rows of nulls fill them.
    """
    width = len(rows[0]) if rows else 0
    for start in range(0, len(rows), _LENGTHS[-1]):
        part = rows[start : start + _LENGTHS[-1]]
        length = next(each for each in _LENGTHS if each >= len(part))
        values = [*chain.from_iterable(part), *[None] * (width * (length - len(part)))]
        yield _with_list(statement, width, length), values


@cache
def _with_list(statement: str, width: int, length: int) -> str:
    row = f"({', '.join('?' * width)})"
    return statement.format(rows=f"(VALUES {', '.join([row] * length)})")


# A row of these starts with a run's key and token. The holder is the last value.
_IS_HELD = "EXISTS (SELECT 1 FROM runs WHERE key = column1 AND token = column2 AND holder = ?)"
ADD_PIECES = f"INSERT OR IGNORE INTO new_pieces SELECT * FROM {{rows}} WHERE {_IS_HELD}"
DROP_PIECES = [
    f"""DELETE FROM {table} WHERE (run, stream) IN (
    SELECT column1, column3 FROM {{rows}} WHERE {_IS_HELD})"""
    for table in ("pieces", "new_pieces")
]
COUNT_NEW_PIECES = "SELECT count(*) FROM new_pieces"
MOST_NEW_PIECES = 4000
FILE_NEW_PIECES = (
    "INSERT OR IGNORE INTO pieces SELECT * FROM new_pieces ORDER BY run, token, number",
    "DELETE FROM new_pieces",
)

_LATER = "WHERE run = r.key AND (token, number) > (column4, column5)"
_PIECES = ", ".join(
    f"""CASE WHEN EXISTS (SELECT 1 FROM {table} {_LATER}) THEN json((
    SELECT json_group_array(json_array(token, number, hex(stream), start, hex(body)))
    FROM {table} {_LATER})) END"""
    for table in ("pieces", "new_pieces")
)
# A new `updated_at` or `wake` comes with a new length, stamp, phase or status.
_PULSE = """printf('%d %d %d %d %d %s %s', r.birth, r.token, r.length, r.stamp,
coalesce(r.holder, -1) IN (SELECT value FROM json_each(?1)), r.phase, r.status)"""
# A row is an ask's place, key and pulse, and the token and number of its last piece. The first
# value lists the live holders.
FOLLOW = f"""
SELECT json_group_array(json_array(column1, {_PULSE}, {_PIECES}))
FROM {{rows}} LEFT JOIN runs r ON r.key = column2
WHERE column1 IS NOT NULL AND (EXISTS (SELECT 1 FROM new_pieces {_LATER})
    OR EXISTS (SELECT 1 FROM pieces {_LATER}) OR {_PULSE} IS NOT column3)
"""
