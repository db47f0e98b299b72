"""Times a new process from its first import to the end of a run with one tool call.

It imports nothing before the clock starts, so whatever a contender needs is counted.
"""

import sys
import time


def import_dependencies():
    import anyio  # noqa: F401
    import statemachine  # noqa: F401
    from pydantic import BaseModel  # noqa: F401


def run_once(module):
    import asyncio
    from importlib import import_module

    from benchmarks.script import Script

    async def run():
        script = Script(rounds=1)
        async with contender(script) as one:
            script.check(*await one.run("run"))

    contender = import_module(f"benchmarks.contenders.{module}").Contender
    asyncio.run(run())


if __name__ == "__main__":
    start = time.process_time()
    if sys.argv[1] == "dependencies":
        import_dependencies()
    else:
        run_once(sys.argv[1])
    print(f'{{"cpu": {time.process_time() - start}}}')
