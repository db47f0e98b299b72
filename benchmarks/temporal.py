"""Throughput on Temporal: `python -m benchmarks.temporal`. Needs `.ci/services temporal postgres`.

Temporal's development server, a flushing PostgreSQL, three workers and the client all share
this machine. Each run makes three tool calls and four model calls, to an in-process model.
"""

import asyncio
import os
import tempfile
import time
from pathlib import Path

from temporalio.client import Client

import safepoint as sp
from safepoint.adapters.temporal import submit
from tests.support.postgres import PostgresServer
from tests.support.temporal import Workers, temporal_server

RUNS, WORKERS, PROMPT = 200, 3, "first last first"


async def measure(workers):
    client, store = await Client.connect(workers.address), sp.PostgresStore(workers.store_url)

    async def one():
        return await (await submit(client, store, PROMPT, task_queue=workers.queue)).result()

    began = time.perf_counter()
    statuses = await asyncio.gather(*(one() for _ in range(RUNS)))
    took = time.perf_counter() - began
    store.close()
    if statuses != ["completed"] * RUNS or len(workers.effects()) != 3 * RUNS:
        raise SystemExit("the runs did not do their work")
    return took


def main():
    with tempfile.TemporaryDirectory() as name, PostgresServer(durable=True) as postgres:
        with temporal_server(Path(name)) as address:
            workers = Workers(address, postgres.fresh_database(), Path(name))
            try:
                workers.start(WORKERS)
                took = asyncio.run(measure(workers))
            finally:
                workers.close()
        print(f"{RUNS} runs on {WORKERS} workers and {os.cpu_count()} cores took {took:.1f} s:")
        print(f"{RUNS / took:.1f} runs and {4 * RUNS / took:.0f} model calls a second")


if __name__ == "__main__":
    main()
