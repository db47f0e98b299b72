"""Private PostgreSQL servers and poolers for tests.

    from tests.support.postgres import postgres, postgres_url  # noqa: F401

`postgres_url` is a fresh database. `postgres` is the server, which one test process shares: a test
that stops it must start it again. Mark such tests `service`.
"""

import atexit
import functools
import glob
import itertools
import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import pytest


def find_programs() -> Path | None:
    """The folder with initdb and pg_ctl."""
    on_path = shutil.which("initdb")
    if on_path:
        return Path(on_path).resolve().parent
    debian = map(Path, glob.glob("/usr/lib/postgresql/*/bin/initdb"))
    newest = max(debian, key=lambda path: float(path.parts[-3]), default=None)
    return newest.parent if newest else None


def find_pgbouncer() -> str | None:
    return shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")


def require(found: object, package: str) -> None:
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(
            f"{package} is not installed: apt-get install {package}"
        )


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def execute(url: str, statement: str | bytes) -> list[tuple] | None:
    import psycopg

    with psycopg.connect(url, autocommit=True, client_encoding="UTF8") as connection:
        cursor = connection.execute(statement)
        return cursor.fetchall() if cursor.description else None


class PostgresServer:
    """Listens on loopback. `durable=True` flushes as a production server does."""

    def __init__(self, *, durable: bool = False, standby_of: "PostgresServer | None" = None):
        programs = find_programs()
        if programs is None:
            raise FileNotFoundError("PostgreSQL is not installed: apt-get install postgresql")
        self.programs = programs
        self.folder = Path(tempfile.mkdtemp(prefix="safepoint-postgres-"))
        self._durable = durable
        self._numbers = itertools.count()
        self._as_user = []
        if os.geteuid() == 0:  # the server refuses to run as root
            shutil.chown(self.folder, "postgres")
            runuser = shutil.which("runuser") or "/usr/sbin/runuser"
            self._as_user = [runuser, "-u", "postgres", "--"]
        self.port = free_port()
        if standby_of is None:
            self._run("initdb", "-A", "trust", "-U", "postgres", "-E", "UTF8", "--no-locale", "-N")
        else:
            self._run("pg_basebackup", "-d", standby_of.url(), "-R", "-c", "fast", "-N")
        self.start()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.close()

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def fresh_database(self, options: str = "") -> str:
        """The URL of a new, empty database."""
        name = f"test_{next(self._numbers)}"
        execute(self.url(), f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def start(self) -> None:
        options = (
            f"-p {self.port} -k {self.folder} -c listen_addresses=127.0.0.1 "
            f"-c max_connections=200 -c fsync={'on' if self._durable else 'off'}"
        )
        self._run("pg_ctl", "-o", options, "-l", str(self.folder / "log"), "-w", "start")

    def stop(self, mode: str = "fast") -> None:
        """The mode "immediate" is a crash: the next start recovers from the log."""
        self._run("pg_ctl", "-m", mode, "-w", "stop")

    def restart(self, mode: str = "fast") -> None:
        self.stop(mode)
        self.start()

    def promote(self) -> None:
        self._run("pg_ctl", "-w", "promote")

    def close(self) -> None:
        if (self.folder / "data" / "postmaster.pid").exists():
            self.stop("immediate")
        shutil.rmtree(self.folder, ignore_errors=True)

    def _run(self, program: str, *arguments: str) -> None:
        command = [*self._as_user, self.programs / program, "-D", self.folder / "data", *arguments]
        done = subprocess.run(command, cwd=self.folder, capture_output=True, text=True, timeout=90)
        if done.returncode:
            log = self.folder / "log"
            tail = log.read_text()[-2000:] if log.exists() else ""
            raise RuntimeError(f"{program} failed:\n{done.stdout}{done.stderr}{tail}")


class PgBouncer:
    """A pooler on loopback, with `size` server connections for each database of `server`."""

    def __init__(self, server: PostgresServer, mode: str = "transaction", size: int = 2) -> None:
        self.port = free_port()
        self._server = server
        self._folder = Path(tempfile.mkdtemp(prefix="safepoint-pgbouncer-"))
        self._folder.chmod(0o755)
        settings = self._folder / "pgbouncer.ini"
        settings.write_text(
            f"[databases]\n* = host=127.0.0.1 port={server.port} user=postgres\n"
            f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
            f"unix_socket_dir =\nauth_type = any\npool_mode = {mode}\n"
            f"default_pool_size = {size}\nserver_round_robin = 1\n"
        )
        as_user = ["-u", "postgres"] if os.geteuid() == 0 else []
        with open(self._folder / "log", "w") as log:
            self._process = subprocess.Popen([find_pgbouncer(), *as_user, settings], stderr=log)
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", self.port)) == 0:
                    break
            if self._process.poll() is not None:
                raise RuntimeError(f"pgbouncer failed:\n{(self._folder / 'log').read_text()}")
            time.sleep(0.01)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.wait()
        shutil.rmtree(self._folder)

    def url(self, direct_url: str) -> str:
        """The same database, through the pooler."""
        return direct_url.replace(f":{self._server.port}/", f":{self.port}/")


@functools.cache
def shared_server() -> PostgresServer:
    """One server for the process, however many modules import the fixtures."""
    server = PostgresServer()
    atexit.register(server.close)
    return server


@pytest.fixture
def postgres() -> PostgresServer:
    require(find_programs(), "postgresql")
    return shared_server()


@pytest.fixture
def postgres_url(postgres: PostgresServer) -> str:
    return postgres.fresh_database()


@pytest.fixture
def pgbouncer(postgres: PostgresServer):
    """Starts poolers in front of the server, and ends them after the test."""
    require(find_pgbouncer(), "pgbouncer")
    with ExitStack() as stack:
        yield lambda **options: stack.enter_context(PgBouncer(postgres, **options))
