"""A Chat Completions server on loopback, which streams the script at a steady pace.

It prints its port, and then a line for each client that hangs up in a reply: the chat's prompt,
and the time on the clock that all processes share. A reply begins at once, but no answer goes on
past its first chunk until a line has come on standard input.
"""

import asyncio
import gc
import json
import random
import re
import sys
import time

from benchmarks.script import CHUNK

_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
_phases = random.Random(0)
_USAGE = {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 20}


def framed(data: str) -> bytes:
    event = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(event), event)


def chunk(**fields) -> bytes:
    head = {"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    return framed(json.dumps(head | fields))


def delta(reason=None, **fields) -> bytes:
    return chunk(choices=[{"index": 0, "delta": fields, "finish_reason": reason}])


def ending(reason: str) -> bytes:
    return delta(reason) + chunk(choices=[], usage=_USAGE) + framed("[DONE]") + b"0\r\n\r\n"


def call() -> bytes:
    function = {"name": "look", "arguments": '{"n":0}'}
    calls = [{"index": 0, "id": "call_0", "type": "function", "function": function}]
    return delta(role="assistant", tool_calls=calls) + ending("tool_calls")


CALL, FIRST, NEXT = call(), delta(role="assistant", content=CHUNK), delta(content=CHUNK)


class Connection(asyncio.Protocol):
    def __init__(self, chunks: int, pace: float, go: asyncio.Future) -> None:
        self.chunks, self.pace, self.go = chunks, pace, go
        self.received, self.prompt, self.left = b"", "", 0

    def connection_made(self, transport):
        self.transport = transport

    def data_received(self, data):
        self.received += data
        head, blank, body = self.received.partition(b"\r\n\r\n")
        if blank and len(body) == int(re.search(rb"(?i)content-length: *(\d+)", head)[1]):
            messages, self.received = json.loads(body)["messages"], b""
            content = messages[0]["content"]
            self.prompt = content if isinstance(content, str) else content[0]["text"]
            if messages[-1]["role"] != "tool":
                self.transport.write(_HEAD + CALL)
                return
            self.transport.write(_HEAD + FIRST)
            self.left = self.chunks
            self.go.add_done_callback(lambda _: self.send_after(_phases.uniform(0, self.pace)))

    def send_after(self, seconds):
        asyncio.get_running_loop().call_later(seconds, self.send)

    def send(self):
        if self.left:
            self.left -= 1
            self.transport.write(NEXT if self.left else ending("stop"))
            self.send_after(self.pace)

    def connection_lost(self, error):
        if self.left:
            self.left = 0
            print(json.dumps([self.prompt, time.monotonic()]), flush=True)


async def serve(chunks: int, pace: float) -> None:
    loop = asyncio.get_running_loop()
    go = loop.run_in_executor(None, sys.stdin.readline)
    server = await loop.create_server(
        lambda: Connection(chunks, pace, go), "127.0.0.1", 0, backlog=4096
    )
    gc.disable()  # a pause here would be held against the client
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(serve(int(sys.argv[1]), float(sys.argv[2])))
