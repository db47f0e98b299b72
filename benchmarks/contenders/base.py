"""What the contenders share."""

import asyncio


class Base:
    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        pass

    def start(self, run_id):
        """Cancelling the task is the immediate cancel of a runtime that has none of its own."""
        task = asyncio.create_task(self.run(run_id))
        return task, task.cancel
