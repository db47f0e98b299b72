"""A scripted model server on the loopback interface, for the three protocols.

    with ProviderServer([Call("add", {"a": 1})], ["It is ", "2."]) as server:
        model = server.model("chat")   # or: --base-url server.url + "/v1", with the key in KEY
        ...

Each reply is a list of steps: text, `Call`, `Think`, `Stall` and so on; a lone step needs no list,
and `bytes` are a whole raw body. A request that breaks its provider's rules gets a 400, and fails
the `with` block. It runs in threads, so it serves asyncio, trio and other processes alike.
"""

import json
import select
import socket
import threading
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import provider_server_wire as wire
from tests.support.provider_server_rules import CHECKS, Invalid, files_in, require, strict_json
from tests.support.provider_server_wire import (
    Block,
    Call,
    Counts,
    Drop,
    ErrorEvent,
    Limit,
    Pause,
    Refuse,
    Stall,
    Status,
    Think,
    Trickle,
)

__all__ = [
    "KEY",
    "PROTOCOLS",
    "Block",
    "Call",
    "Counts",
    "Drop",
    "ErrorEvent",
    "Limit",
    "Pause",
    "ProviderServer",
    "Refuse",
    "Stall",
    "Status",
    "Think",
    "Trickle",
    "make_model",
]

KEY = "sk-dummy-0123456789"
PROTOCOLS = ("chat", "responses", "messages")
PATHS = {"/chat/completions": "chat", "/responses": "responses", "/messages": "messages"}


def make_model(protocol, url, name="scripted", **options):
    """The adapter for a protocol, aimed at the server whose root is `url`."""
    if protocol == "messages":
        from safepoint.adapters.anthropic import AnthropicMessages

        return AnthropicMessages(name, base_url=url, api_key=KEY, **options)
    from safepoint.adapters.openai import OpenAIChat, OpenAIResponses

    adapter = {"chat": OpenAIChat, "responses": OpenAIResponses}[protocol]
    return adapter(name, base_url=f"{url}/v1", api_key=KEY, **options)


@dataclass
class Seen:
    protocol: str
    path: str
    headers: dict
    body: dict

    @property
    def history(self):
        return self.body["input" if self.protocol == "responses" else "messages"]

    @property
    def files(self):
        """The media type and the bytes of each file in the history."""
        return list(files_in(self.history))


class ProviderServer:
    def __init__(self, *replies, default=None):
        """`default` answers when the script has run out: a reply, or a function of the `Seen`."""
        self.requests = []
        self.violations = []
        self.disconnects = 0
        """How many clients hung up on a `Stall`."""
        self.default = default
        self.objection = lambda seen: None
        """A rule of this server alone: it gives a 400's text or an error step, or else nothing."""
        self.refusals = []
        self._replies = deque(replies)
        self._issued = wire.Issued()
        self._changed = threading.Condition()
        self._connections = set()
        self._http = _Server(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *exception):
        self._http.shutdown()
        self._http.server_close()
        for connection in list(self._connections):
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        assert not self.violations, self.violations

    def script(self, *replies):
        self._replies.extend(replies)

    def model(self, protocol="chat", name="scripted", **options):
        return make_model(protocol, self.url, name, **options)

    def wait_for_disconnects(self, count):
        """Blocks; from async code, call it in a thread."""
        with self._changed:
            assert self._changed.wait_for(lambda: self.disconnects >= count, 30), self.disconnects

    def _answer(self, path, headers, raw):
        """The protocol, the body and the steps of the reply."""
        protocol = next((p for end, p in PATHS.items() if path.split("?")[0].endswith(end)), None)
        if protocol is None:
            return None, None, [Status(404, f"No such path: {path}")]
        with self._changed:
            try:
                require(headers.get("content-type") == "application/json", "not sent as JSON")
                body = strict_json(raw)
                self.requests.append(seen := Seen(protocol, path, headers, body))
                require(body["stream"] is True and body["model"], "no model, or not a stream")
                if objection := self.objection(seen):
                    self.refusals.append(objection)
                    self._issued.required_before.clear()  # it may do without what it refused
                    is_text = isinstance(objection, str)
                    return protocol, body, [Status(400, objection) if is_text else objection]
                CHECKS[protocol](body, self._issued)
                reply = self._replies.popleft() if self._replies else self.default
                require(reply is not None, "the script has run out")
            except (Invalid, LookupError, TypeError, AttributeError) as error:
                self.violations.append(f"{protocol}: {error!r}")
                return protocol, None, [Status(400, repr(error))]
        reply = reply(seen) if callable(reply) else reply
        return protocol, body, reply if isinstance(reply, list) else [reply]

    def _saw_disconnect(self):
        with self._changed:
            self.disconnects += 1
            self._changed.notify_all()


class _Server(ThreadingHTTPServer):
    request_queue_size = 256


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def handle(self):
        self.server.owner._connections.add(self.connection)
        with suppress(ConnectionError):
            super().handle()
        self.server.owner._connections.discard(self.connection)

    def do_POST(self):
        owner = self.server.owner
        size = int(self.headers["Content-Length"])
        if len(raw := self.rfile.read(size)) < size:  # the client was cancelled as it wrote
            self.close_connection = True
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        protocol, body, steps = owner._answer(self.path, headers, raw)
        first = steps[0] if steps else None
        if isinstance(first, Status):
            self.send_status(first)
        elif isinstance(first, bytes):
            self.send_events(protocol, steps)
        else:
            self.send_events(protocol, wire.RENDERERS[protocol](steps, body, owner._issued))

    def send_status(self, status):
        error = {"type": "error", "error": {"type": status.kind, "message": status.message}}
        content = json.dumps(error).encode()
        self.send_response(status.code)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        for name, value in status.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    def send_events(self, protocol, events):
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.send_header("Transfer-Encoding", "chunked")
        self.end_headers()
        pending = []
        for event in events:
            if isinstance(event, dict):
                pending.append(wire.frame(event))
            elif isinstance(event, bytes):
                pending.append(event)
            elif isinstance(event, ErrorEvent):
                pending.append(wire.frame(wire.error_event(protocol, event)))
                break
            elif isinstance(event, Drop) and event.clean:
                break
            elif isinstance(event, Drop | Stall | Trickle):
                self.send_chunk(pending)
                if isinstance(event, Drop) or not self.stall(event):
                    self.close_connection = True
                    return
        self.send_chunk(pending)
        self.wfile.write(b"0\r\n\r\n")

    def send_chunk(self, pending):
        if data := b"".join(pending):
            self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
        pending.clear()

    def stall(self, step):
        """Whether the client is still there when the step is released."""
        if isinstance(step, Stall):
            step.reached.set()
        while not (
            step.release.is_set() if isinstance(step, Stall) else step.wanted.acquire(False)
        ):
            # A client sends nothing during a reply, so a readable socket is a closed one.
            if select.select([self.connection], [], [], 0.01)[0]:
                self.server.owner._saw_disconnect()
                return False
        return True
