"""PostgreSQL's tables and statements for schedules, labels, pages, live text and ledgers.

A plan is kept, and statistics say little about one label or one status. So each query is written
such that only one index fits it.
"""

from typing import Any

from safepoint.stores._encoding import encode
from safepoint.stores._paging import PROBE_ROWS, PageQuery, Range
from safepoint.stores._postgres_sql import RUN, SAVE_MARK, SETUP_LOCK

_IS_SCHEDULED = "due IS NOT NULL AND scheduled_at = updated_at"
_NEW_TABLES = "ARRAY['safepoint_labels', 'safepoint_pieces', 'safepoint_ledgers']"

IS_UPGRADED = """
SELECT 1 FROM pg_tables WHERE tablename = 'safepoint_labels' AND schemaname = current_schema()
"""
# The trigger also holds for a release that knows nothing of these tables, so each role gets the
# rights on them that it has on the runs. Others queue behind the lock, so it is not long awaited.
UPGRADE = f"""
DO $$ DECLARE
    runs pg_class := (SELECT c FROM pg_class c WHERE oid = 'safepoint_runs'::regclass);
    added text;
    given record;
BEGIN
PERFORM pg_advisory_xact_lock({SETUP_LOCK});
IF pg_has_role(runs.relowner, 'USAGE') AND NOT EXISTS ({IS_UPGRADED}) THEN
    SET LOCAL lock_timeout = '200ms';
    ALTER TABLE safepoint_runs ADD agent bytea, ADD phase text, ADD wake bigint, ADD sent bigint,
        ADD scheduled_at float8, ADD due bigint;
    CREATE INDEX IF NOT EXISTS safepoint_runs_by_time ON safepoint_runs ((-updated_at));
    CREATE INDEX IF NOT EXISTS safepoint_runs_by_status ON safepoint_runs (status, updated_at);
    CREATE INDEX safepoint_runs_due ON safepoint_runs (sha256(agent), due, updated_at)
        WHERE {_IS_SCHEDULED};
    CREATE TABLE safepoint_labels (
        run bigint NOT NULL, name bytea NOT NULL, value bytea NOT NULL,
        hash text COLLATE "C" NOT NULL, status text NOT NULL, updated_at float8 NOT NULL);
    ALTER TABLE safepoint_labels REPLICA IDENTITY FULL;
    CREATE UNIQUE INDEX safepoint_labels_by_run ON safepoint_labels (run, sha256(name));
    CREATE INDEX safepoint_labels_by_time ON safepoint_labels (hash, updated_at);
    CREATE INDEX safepoint_labels_by_status ON safepoint_labels ((hash || status), updated_at);
    CREATE TABLE safepoint_pieces (
        run bigint, token bigint, number bigint, stream bytea NOT NULL, start bigint NOT NULL,
        body bytea NOT NULL, PRIMARY KEY (run, token, number));
    CREATE TABLE safepoint_ledgers (run bigint PRIMARY KEY, body bytea NOT NULL);
    CREATE OR REPLACE FUNCTION safepoint_run_changed() RETURNS trigger LANGUAGE plpgsql
    SET search_path = pg_catalog AS $body$ BEGIN
        PERFORM set_config('search_path', quote_ident(TG_TABLE_SCHEMA), true);
        IF TG_OP = 'DELETE' THEN
            DELETE FROM safepoint_labels WHERE run = OLD.key;
            DELETE FROM safepoint_pieces WHERE run = OLD.key;
            DELETE FROM safepoint_ledgers WHERE run = OLD.key;
        ELSE
            UPDATE safepoint_labels SET status = NEW.status, updated_at = NEW.updated_at
            WHERE run = NEW.key;
        END IF;
        RETURN NULL;
    END $body$;
    CREATE TRIGGER safepoint_run_moved AFTER UPDATE OF status, updated_at ON safepoint_runs
        FOR EACH ROW WHEN (NEW.status <> OLD.status OR NEW.updated_at <> OLD.updated_at)
        EXECUTE FUNCTION safepoint_run_changed();
    CREATE TRIGGER safepoint_run_deleted AFTER DELETE ON safepoint_runs FOR EACH ROW
        EXECUTE FUNCTION safepoint_run_changed();
    EXECUTE 'ALTER FUNCTION safepoint_run_changed OWNER TO ' || runs.relowner::regrole;
    FOREACH added IN ARRAY {_NEW_TABLES} LOOP
        EXECUTE 'ALTER TABLE ' || added || ' OWNER TO ' || runs.relowner::regrole;
        FOR given IN SELECT * FROM aclexplode(runs.relacl) LOOP
            EXECUTE 'GRANT ' || given.privilege_type || ' ON ' || added || ' TO '
                || CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END;
        END LOOP;
    END LOOP;
END IF;
END $$
"""
# Put before a query, this makes a store that has not been upgraded read as if it had been.
AS_UPGRADED = """
WITH safepoint_runs AS NOT MATERIALIZED (
    SELECT key, name, version, holder, token, stamp, status, length, updated_at,
        NULL::bytea AS agent, NULL::text AS phase, NULL::bigint AS wake, NULL::bigint AS sent,
        NULL::float8 AS scheduled_at, NULL::bigint AS due FROM safepoint_runs
), safepoint_labels (run, name, value, hash, status, updated_at) AS (
    SELECT 0::bigint, ''::bytea, ''::bytea, '', '', 0::float8 WHERE false
), safepoint_pieces (run, token, number, stream, start, body) AS (
    SELECT 0::bigint, 0::bigint, 0::bigint, ''::bytea, 0::bigint, ''::bytea WHERE false)
"""

# One reading of the clock for the whole statement, so that its parts agree.
_NOW = "(extract(epoch FROM statement_timestamp()) * 1000)::bigint"
_HAS_OWNER = f"coalesce((SELECT expires FROM safepoint_holders WHERE id = r.holder), 0) > {_NOW}"

DUE = " UNION ALL ".join(
    f"""(
    SELECT due, updated_at, name FROM safepoint_runs r
    WHERE sha256(agent) = sha256(%(agent)b) AND {when} AND {_IS_SCHEDULED} AND NOT {_HAS_OWNER}
    ORDER BY due, updated_at FETCH FIRST (%(limit)s::bigint) ROWS WITH TIES)"""
    for when in ("due <= 0", "due > 0 AND due <= %(now)s::bigint")
)

_LABELS = """(
SELECT coalesce(json_agg(ARRAY[encode(name, 'hex'), encode(value, 'hex')]), '[]')::text
FROM safepoint_labels WHERE run = r.key)"""
LABELS_OF = f"""
SELECT {_LABELS} FROM safepoint_runs r WHERE sha256(name) = sha256(%(name)b) AND length > 0
"""

# The lock keeps a delete of the run from passing it, which would leave the ledger behind.
SAVE_LEDGER = f"""{SAVE_MARK}
WITH saved AS (
    INSERT INTO safepoint_ledgers SELECT key, %(body)b FROM safepoint_runs
    WHERE key = %(run)s AND (holder, token) = (%(holder)s, %(token)s) FOR KEY SHARE SKIP LOCKED
    ON CONFLICT (run) DO UPDATE SET body = excluded.body)
SELECT set_config('synchronous_commit', 'off', true)
"""
LOAD_LEDGER = """
SELECT body FROM safepoint_ledgers
WHERE run = (SELECT key FROM safepoint_runs WHERE sha256(name) = sha256(%(name)b))
"""


def _is_listed(label: str, status: str | None) -> str:
    if status is None:
        return f"l.hash = %({label})s::text"
    return f"l.hash || l.status = %({label})s::text || %({status})s::text"


def reach(status: str | None) -> str:
    return f"""
    SELECT updated_at FROM safepoint_labels l
    WHERE {_is_listed("hash", None if status is None else "status")} AND updated_at <= %(time)s
    ORDER BY updated_at DESC LIMIT 1 OFFSET {PROBE_ROWS}"""


def page(query: PageQuery) -> tuple[str, dict[str, Any]]:
    """The statement and its values."""
    time, run_id = query.before
    hashes = [label.hash() for label in query.labels]
    values: dict[str, Any] = {"limit": query.limit, "time": float(time), "name": encode(run_id)}
    values.update(hash="".join(hashes[:1]), hashes=hashes)
    ranges = list(enumerate(query.ranges()))
    values.update((f"status{number}", each.status) for number, each in ranges)
    found = " UNION ALL ".join(_walk(*each, len(hashes)) for each in ranges)
    statement = f"""
    SELECT r.name, {_LABELS}, {_NOW}, {RUN}
    FROM (SELECT * FROM ({found}) found ORDER BY updated_at DESC, name DESC
        LIMIT %(limit)s::bigint) r
    ORDER BY r.updated_at DESC, r.name DESC"""
    return statement, values


def _walk(number: int, walked: Range, labels: int) -> str:
    status = None if walked.status is None else f"status{number}"
    source, tests = "safepoint_runs r", ["r.length > 0"]
    if labels:
        source = """safepoint_labels l,
        LATERAL (SELECT * FROM safepoint_runs WHERE key = l.run LIMIT 1) r"""
        tests += [_is_listed("hash", status), "l.updated_at <= %(time)s::float8"]
        order = "l.updated_at DESC"
    elif status:
        tests += [f"r.status = %({status})s::text", "r.updated_at <= %(time)s::float8"]
        order = "r.updated_at DESC"
    else:
        tests.append("-r.updated_at >= -(%(time)s::float8)")
        order = "-r.updated_at"
    tests.append("(r.updated_at <> %(time)s::float8 OR r.name < %(name)b)")
    if labels > 1:
        its = "ARRAY(SELECT hash FROM safepoint_labels WHERE run = l.run)"
        tests.append(f"{its} @> %(hashes)s::text[]")
    if walked.has_owner is not None:
        tests.append(_HAS_OWNER if walked.has_owner else f"NOT {_HAS_OWNER}")
    return f"""(
    SELECT r.* FROM {source} WHERE {" AND ".join(tests)}
    ORDER BY {order} FETCH FIRST (%(limit)s::bigint) ROWS WITH TIES)"""


_IS_HELD = "(SELECT (holder, token) = (%(holder)s, w.token) FROM safepoint_runs WHERE key = w.run)"
SAVE_LIVE = f"""
WITH dropped AS (
    DELETE FROM safepoint_pieces WHERE ctid = ANY (ARRAY(
        SELECT p.ctid FROM json_to_recordset(%(dropped)s::json)
            AS w (run bigint, token bigint, stream text),
        LATERAL (
            SELECT ctid FROM safepoint_pieces
            WHERE run = w.run AND stream = decode(w.stream, 'hex') OFFSET 0) p
        WHERE {_IS_HELD}))
), added AS (
    INSERT INTO safepoint_pieces
    SELECT run, token, number, decode(stream, 'hex'), start, decode(body, 'hex')
    FROM json_to_recordset(%(pieces)s::json)
        AS w (run bigint, token bigint, number bigint, stream text, start bigint, body text)
    WHERE {_IS_HELD} ON CONFLICT DO NOTHING
)
SELECT set_config('synchronous_commit', 'off', true)
"""

# It changes whenever the run's info does, for its version and its length only rise.
_PULSE = f"""(r.version + r.length) * 2
+ ((r.holder IN (SELECT id FROM safepoint_holders WHERE expires > {_NOW})) IS TRUE)::integer"""
_PIECES = """(
SELECT json_agg(json_build_array(token, number, encode(stream, 'hex'), start, encode(body, 'hex')))
FROM safepoint_pieces WHERE run = r.key AND (token, number) > (w.token, w.number))"""
# For each ask with an update: its place from 1, and its new pieces unless its pulse has changed.
GLANCE = f"""
SELECT coalesce(json_agg(json_build_array(place, CASE WHEN is_same THEN pieces END)), '[]')::text
FROM (
    SELECT w.place, ({_PULSE} = w.pulse) IS TRUE AS is_same, {_PIECES} AS pieces
    FROM unnest(%(keys)s::bigint[], %(pulses)s::bigint[], %(tokens)s::bigint[],
        %(numbers)s::bigint[]) WITH ORDINALITY AS w (key, pulse, token, number, place)
    LEFT JOIN LATERAL (
        SELECT key, version, length, holder FROM safepoint_runs WHERE key = w.key LIMIT 1) r ON true
    OFFSET 0) found
WHERE pieces IS NOT NULL OR NOT is_same
"""
# The whole update of each ask. A null length or token means that no content is wanted.
FOLLOW = f"""
SELECT w.place, {_PULSE}, {_PIECES}::text, e.checksums, e.bodies, {_NOW}, {RUN}
FROM json_to_recordset(%(asks)s::json)
    AS w (place integer, hash text, length bigint, token bigint, number bigint)
LEFT JOIN LATERAL (
    SELECT * FROM safepoint_runs WHERE sha256(name) = decode(w.hash, 'hex') LIMIT 1) r ON true,
LATERAL (
    SELECT array_agg(checksum ORDER BY position) AS checksums,
        array_agg(body ORDER BY position) AS bodies
    FROM safepoint_entries WHERE run = r.key AND position >= w.length) e
"""
