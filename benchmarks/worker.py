"""One contender's process: reads a line of JSON that names some work, and prints its figures."""

import asyncio
import gc
import json
import sys
from importlib import import_module

PATIENCE_SECONDS = 1800


def serve(module: str) -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    contender = import_module(f"benchmarks.contenders.{module}").Contender
    import_module("benchmarks.work")
    gc.collect()
    gc.freeze()  # a runtime with many modules should not pay for them in every collection
    for line in sys.stdin:
        name, arguments = json.loads(line)
        home, _, name = name.rpartition(".")
        job = getattr(import_module(f"benchmarks.{home or 'work'}"), name)
        figures = asyncio.run(asyncio.wait_for(job(contender, **arguments), PATIENCE_SECONDS))
        print(json.dumps(figures), file=answers, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
