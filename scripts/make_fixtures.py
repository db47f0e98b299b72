"""Make the stored-format fixtures: a SQLite file, a PostgreSQL dump and a checkpoint.

    python scripts/make_fixtures.py [--replace]

Run it once for each new format. The fixtures of a released format are never made again: they show
that what users have stored still opens. It needs PostgreSQL's programs, and starts its own server.
"""

import argparse
import shutil
import sqlite3
import subprocess
import sys
import tempfile
from contextlib import closing
from pathlib import Path

import anyio

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

import safepoint as sp  # noqa: E402
from safepoint._journal.records import FORMAT  # noqa: E402
from tests.fixtures import second_story, story  # noqa: E402
from tests.support.postgres import PostgresServer  # noqa: E402


async def tell(store: sp.SqliteStore | sp.PostgresStore) -> None:
    await story.tell(store)
    await second_story.tell(store)
    await second_story.serve(store)


def make_sqlite_and_checkpoint(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "runs.db")
        with closing(sp.SqliteStore(path)) as store:
            anyio.run(tell, store)
            checkpoint = anyio.run(sp.Runs(store).checkpoint, "refund")
        with closing(sqlite3.connect(path)) as connection:
            connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        shutil.copyfile(path, folder / "sqlite.db")
    (folder / "checkpoint.json").write_text(checkpoint.to_json())


def make_postgres(folder: Path) -> None:
    with PostgresServer() as server:
        url = server.fresh_database()
        with closing(sp.PostgresStore(url)) as store:
            anyio.run(tell, store)
        command = [server.programs / "pg_dump", "--no-owner", "--no-privileges", "--inserts", url]
        dump = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    # Without comments, psql's commands and session settings, any server version can load it.
    skipped = ("--", "\\", "SET ", "SELECT pg_catalog.set_config")
    lines = [line for line in dump.splitlines() if line and not line.startswith(skipped)]
    (folder / "postgres.sql").write_text("\n".join(lines) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--replace", action="store_true", help="for a format not yet released")
    replace = parser.parse_args().replace
    folder = ROOT / "tests" / "fixtures" / f"format-{FORMAT}"
    if folder.exists() and not replace:
        parser.error(f"{folder.relative_to(ROOT)} exists; add --replace if it is not yet released")
    folder.mkdir(exist_ok=True)
    make_sqlite_and_checkpoint(folder)
    make_postgres(folder)
    print(f"Wrote {folder.relative_to(ROOT)}")


if __name__ == "__main__":
    main()
