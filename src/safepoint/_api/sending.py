"""`send`: one transaction that creates a run if need be, queues a message and makes it due (V1)."""

import uuid

import anyio
from pydantic import BaseModel

from safepoint._api.messages import MessageId, MessageQueue, letter_of, posted
from safepoint._api.prompts import Prompt
from safepoint._checks import check_labels, check_text
from safepoint._errors import RunBusy
from safepoint._journal import codec, records
from safepoint.stores._overrides import check_sending
from safepoint.stores._serving import Labels, Sending, ServingStore

_PAUSE = 0.01  # for a start under this id to make its first write


def queue_for(steer: bool, interrupt: bool) -> MessageQueue:
    return "steer" if steer or interrupt else "follow_up"


async def send(
    store: ServingStore,
    agent: str,
    run_id: str,
    queue: MessageQueue,
    message: Prompt | BaseModel,
    message_id: str | None,
    labels: Labels | None,
    interrupt: bool,
) -> MessageId:
    check_sending(store)
    run_id, letter = check_text("run_id", run_id), letter_of(queue, message, message_id, interrupt)
    header = codec.encode([records.run(uuid.uuid4().hex)])
    sending = Sending(letter, agent, check_labels(labels), header)
    while True:
        try:
            is_active = await store.send_letter(run_id, sending)
        except RunBusy:
            await anyio.sleep(_PAUSE)
        else:
            return await posted(store, run_id, letter, is_active)
