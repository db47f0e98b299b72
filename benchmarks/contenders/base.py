"""What the contenders share."""

import asyncio


class Base:
    async def __aenter__(self):
        return self

    async def __aexit__(self, *error):
        pass

    async def take_earlier_turn(self):
        """One that is not measured."""
        await self.take_turn()

    def start(self, run_id):
        """Cancelling the task is the immediate cancel of a runtime that has none of its own."""
        task = asyncio.create_task(self.run(run_id))
        return task, task.cancel

    def start_chat(self, name, keep):
        """The name is both its prompt and its id."""
        task = asyncio.create_task(self.chat(name, keep))
        return task, task.cancel
