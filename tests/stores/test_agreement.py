"""Batches of random calls get the answers from a durable store that they get from memory."""

import asyncio
import random
from dataclasses import replace

import pytest

from safepoint._errors import SafepointError
from safepoint.machines.schedule import AT_ONCE, End, Phase, Resume
from safepoint.stores import Letter, MemoryStore, Write
from safepoint.stores._serving import Sending, ServedWrite, schedule_of
from tests.stores.serving import listed
from tests.stores.stalling import stalled


def random_call(dice, run_id, claim, length):
    letter_id = dice.choice("abcdefghijkl")
    queue = dice.choice(["steer", "follow_up", "control"])
    write = Write(
        length + (dice.random() < 0.1),
        dice.randbytes(3),
        stamp=-1,
        status=dice.choice([None, "running", "running", "completed"]),
        take=dice.sample("abcdefghijkl", dice.choice([0, 0, 1, 2])),
        must_drain=dice.random() < 0.2,
        put=[Letter(letter_id, "steer", b"put")] * (dice.random() < 0.3),
    )
    create, body, ending = dice.random() < 0.5, dice.randbytes(2), dice.random()

    def post(store, claims):
        token = claims[run_id].token if queue == "control" and run_id in claims else None
        return store.post(run_id, Letter(letter_id, queue, body, token))

    calls = [
        post,
        post,
        lambda store, claims: store.withdraw(run_id, letter_id),
        lambda store, claims: store.acquire(run_id, lambda news: None, create=create),
    ]
    if claim:
        calls += [lambda store, claims: store.append(claims[run_id], write)] * 3
        if ending < 0.7:
            end = "delete" if ending < 0.15 else "release"
            calls.append(lambda store, claims: getattr(store, end)(claims[run_id]))
    return dice.choice(calls)


def random_served_call(dice, run_id, claim, length):
    letter = Letter(dice.choice("abcdefghijklmnopqrstuvwxyz"), "follow_up", dice.randbytes(2))
    labels = {dice.choice("kl"): dice.choice("12")} if dice.random() < 0.6 else {}
    sending = Sending(letter, dice.choice(["bot"] * 9 + ["other"]), labels, b"header")
    status, event = dice.choice(
        [
            ("running", Resume(dice.choice([None, Phase.DUE, Phase.SENT]))),
            ("suspended", End(dice.choice([None, AT_ONCE, 5, 2**50]), dice.choice([None, -1]))),
            ("completed", End()),
        ]
    )
    write = ServedWrite(length, b"served", -1, status, event=event, labels=labels)
    pauses, stamp = dice.random() < 0.5, dice.randrange(4)

    def stop(store, claims):
        token = claims[run_id].token if claim else 0
        return store._stop_run(run_id, Letter(letter.id, "control", b"", token), pauses=pauses)

    calls = [stop, *[lambda store, claims: store._send_letter(run_id, sending)] * 2]
    if claim:
        calls += [lambda store, claims: store.append(claims[run_id], write)] * 3
        calls.append(lambda store, claims: store._delete_unchanged(claims[run_id], stamp))
    return dice.choice(calls)


async def indexes(store):
    return (
        [(each.info.run_id, each.labels) for each in await store._page_of_runs({}, None, 9, None)],
        await listed(store, {"k": "1"}, "failed"),
        await listed(store, {"k": "1", "l": "2"}),
        await listed(store, status="idle"),
        await store._due_runs("bot", 9, 9),
    )


def comparable(answer):
    """Without tokens and times, which are each store's own."""
    if isinstance(answer, BaseException):
        assert isinstance(answer, SafepointError), answer
        return type(answer)
    if isinstance(answer, tuple):
        return comparable(answer[1])
    if inbox := getattr(answer, "inbox", None):
        letters = [replace(letter, token=None) for letter in inbox.letters]
        if info := getattr(answer, "info", None):
            told = info.status, info.owner is None, schedule_of(info)
            return answer.entries, told, inbox.stamp, letters
        return answer.accepted, inbox.stamp, letters
    return answer


@pytest.mark.parametrize("seed", [0, *(pytest.param(n, marks=pytest.mark.slow) for n in (1, 2))])
def test_batched_calls_agree_with_memory(location, opened, seed):
    dice, run_ids = random.Random(seed), "xy"
    memory, durable = MemoryStore(), opened(location)
    claims = {memory: {}, durable: {}}

    async def answers(store, calls):
        with stalled(durable):
            tasks = [asyncio.ensure_future(call(store, claims[store])) for call in calls]
            await asyncio.sleep(0)
        found = await asyncio.gather(*tasks, return_exceptions=True)
        claims[store].update((a[0].run_id, a[0]) for a in found if isinstance(a, tuple))
        found += await asyncio.gather(*map(store.read, run_ids), return_exceptions=True)
        return list(map(comparable, found)), await indexes(store)

    async def scenario():
        for _ in range(100):
            lengths = {run.run_id: run.length for run in await memory.runs()}
            calls = [
                dice.choice([random_call, random_call, random_served_call])(
                    dice, run_id, claims[memory].get(run_id), lengths.get(run_id, 0)
                )
                for run_id in dice.choices(run_ids, k=dice.randint(1, 8))
            ]
            assert await answers(durable, calls) == await answers(memory, calls)

    asyncio.run(scenario())
