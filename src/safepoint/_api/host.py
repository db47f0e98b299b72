"""`Host`: owns an agent's runs in the background, and takes messages for them (V1, V2)."""

from types import TracebackType
from typing import Self

from pydantic import BaseModel

from safepoint._api import remote, sending
from safepoint._api.following import is_at_rest
from safepoint._api.messages import MessageId
from safepoint._api.prompts import GivenAnswers, Prompt, read_answers
from safepoint._api.results import Result, with_own_output
from safepoint._api.runs import Runs, stored_result
from safepoint._api.sweeping import Sweeper
from safepoint._checks import check_text
from safepoint._driver.definition import Definition
from safepoint._errors import Refused
from safepoint.stores import _ledgers as ledgers
from safepoint.stores._serving import Labels


class Host:
    """From `Agent.serve`. Within `async with` it runs whichever of the agent's runs are due.

    Leaving the block pauses them at safe points, for another host to take over.
    """

    def __init__(self, definition: Definition, sweeper: Sweeper) -> None:
        self._definition = definition
        self._sweeper = sweeper
        self._store, self._serving = definition.store, sweeper.store

    async def __aenter__(self) -> Self:
        self._sweeper.start()
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        trace: TracebackType | None,
    ) -> None:
        await self._sweeper.drain()

    @property
    def runs(self) -> Runs:
        """The runs in the agent's store: to stop them, list them and read their events."""
        return Runs(self._store, message_types=self._definition.message_types.values())

    async def send(
        self,
        run_id: str,
        message: Prompt | BaseModel,
        *,
        id: str | None = None,
        labels: Labels | None = None,
        steer: bool = False,
        interrupt: bool = False,
    ) -> MessageId:
        """Give the run a message, whatever its state, and create it if need be.

        The message is durable on return, and a known `id` changes nothing. To an active run it is
        a follow-up; with `steer` it comes before the next model call, and with `interrupt` it
        cuts the round under way. A run at rest has its open calls and questions closed.
        """
        self._check_entered()
        queue = sending.queue_for(steer, interrupt)
        sent = await sending.send(
            self._serving, self._sweeper.name, run_id, queue, message, id, labels, interrupt
        )
        if not sent.run_active:
            self._sweeper.wake()
        return sent

    async def answer(self, run_id: str, answers: GivenAnswers) -> None:
        """Answer open questions by id, also while other calls still run. Durable on return.

        If any is not open or does not fit, this raises `Refused` and none is taken.
        """
        self._check_entered()
        if not (given := read_answers(answers)):
            raise ValueError("there are no answers: give each under its question's id")
        run_id = check_text("run_id", run_id)
        await remote.answer(self._serving, self._definition, self._sweeper.name, run_id, given)
        self._sweeper.wake()

    async def wait(self, run_id: str) -> Result:
        """Wait until the run is next at rest, whichever host runs it. A failure is not raised."""
        self._check_entered()
        run_id, mark = check_text("run_id", run_id), None
        while True:
            info, _, _, mark = await self._serving.follow_run(run_id, mark, content=False)
            if is_at_rest(info) and (result := await self._result_at_rest(run_id)):
                return with_own_output(result, self._definition)

    async def _result_at_rest(self, run_id: str) -> Result | None:
        await self._sweeper.wait_for_activation(run_id)
        stored, known = await ledgers.read(self._store, run_id)
        if not is_at_rest(stored.info):
            return None
        folded = await ledgers.fold(self._store, stored, known, self._definition.message_types)
        if folded.length != stored.info.length:  # it had to read again, and the run has gone on
            return None
        result = stored_result(folded.ledger, stored.info)
        ledgers.give_back(self._store, run_id, folded)
        return result

    def _check_entered(self) -> None:
        if not self._sweeper.has_started:
            raise Refused("the host has not started; enter it with `async with`")
