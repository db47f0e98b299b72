"""Scripted servers on the loopback interface for Gemini, Bedrock and Mistral, and their models.

They take the steps of `ProviderServer`: text, `Call`, `Stall`, `Drop`, `Limit`, `Refuse`, `Status`.
"""

import base64
import json
import struct
import threading
from collections import deque
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from zlib import crc32

from tests.frameworks.harness_pydantic_ai import http_client
from tests.support.provider_server import KEY, Call, Drop, Limit, Refuse, Stall, Status

SIGNATURE = base64.b64encode(b"signed thought").decode()


def sse(data):
    return f"data: {json.dumps(data)}\n\n".encode()


class Gemini:
    content_type = "text/event-stream"
    too_long = "The input token count (9) exceeds the maximum number of tokens allowed (8)."

    def model(self, url):
        from pydantic_ai.models.google import GoogleModel
        from pydantic_ai.providers.google import GoogleProvider

        provider = GoogleProvider(api_key=KEY, base_url=url, http_client=http_client())
        return GoogleModel("gemini-3.8-flash", provider=provider)

    def chunk(self, parts, reason=None, **fields):
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": reason}
        return sse({"candidates": [candidate], "modelVersion": "gemini-3.8-flash", **fields})

    def step(self, step, index):
        if isinstance(step, str):
            return self.chunk([{"text": step}])
        call = {"name": step.name, "args": step.arguments}
        return self.chunk([{"functionCall": call, "thoughtSignature": SIGNATURE}])

    def end(self, why):
        reason = {Limit: "MAX_TOKENS", Refuse: "SAFETY"}.get(why, "STOP")
        usage = {"promptTokenCount": 10, "candidatesTokenCount": 5, "totalTokenCount": 15}
        return self.chunk([], reason, usageMetadata=usage)

    def error(self, status):
        return {"error": {"code": status.code, "message": status.message}}

    def calls_and_results(self, body):
        parts = [part for each in body["contents"] for part in each["parts"]]
        assert all(
            each["thoughtSignature"] == SIGNATURE for each in parts if "functionCall" in each
        )
        kinds = ("functionCall", "functionResponse")
        return [[each[kind]["id"] for each in parts if kind in each] for kind in kinds]


class Bedrock:
    content_type = "application/vnd.amazon.eventstream"
    too_long = "Input is too long for requested model."

    def model(self, url):
        import botocore.session
        from botocore.config import Config
        from pydantic_ai.models.bedrock import BedrockConverseModel
        from pydantic_ai.providers.bedrock import BedrockProvider

        client = botocore.session.Session().create_client(
            "bedrock-runtime",
            region_name="us-east-1",
            endpoint_url=url,
            aws_access_key_id="dummy",
            aws_secret_access_key="dummy",
            config=Config(retries={"total_max_attempts": 1}, proxies={}, defaults_mode="legacy"),
        )
        provider = BedrockProvider(bedrock_client=client)
        return BedrockConverseModel("amazon.nova-pro-v1:0", provider=provider)

    def event(self, kind, **fields):
        headers = b"".join(
            bytes([len(name)]) + name + struct.pack(">BH", 7, len(value)) + value
            for name, value in ((b":message-type", b"event"), (b":event-type", kind.encode()))
        )
        payload = json.dumps(fields).encode()
        message = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
        message += struct.pack(">I", crc32(message)) + headers + payload
        return message + struct.pack(">I", crc32(message))

    def step(self, step, index):
        if isinstance(step, str):
            return self.event("contentBlockDelta", contentBlockIndex=0, delta={"text": step})
        block = {"contentBlockIndex": index}
        start = {"toolUse": {"toolUseId": f"tooluse_{index}", "name": step.name}}
        delta = {"toolUse": {"input": json.dumps(step.arguments)}}
        return (
            self.event("contentBlockStart", start=start, **block)
            + self.event("contentBlockDelta", delta=delta, **block)
            + self.event("contentBlockStop", **block)
        )

    def end(self, why):
        reasons = {Limit: "max_tokens", Refuse: "content_filtered", Call: "tool_use"}
        usage = {"inputTokens": 10, "outputTokens": 5, "totalTokens": 15}
        stop = self.event("messageStop", stopReason=reasons.get(why, "end_turn"))
        return stop + self.event("metadata", usage=usage, metrics={"latencyMs": 1})

    def error(self, status):
        kind = {400: "Validation", 403: "AccessDenied", 429: "Throttling"}.get(status.code)
        return {"message": status.message, "__type": f"{kind or 'ServiceUnavailable'}Exception"}

    def calls_and_results(self, body):
        roles = [each["role"] for each in body["messages"]]
        assert roles == ["user", "assistant"] * (len(roles) // 2) + ["user"]
        parts = [part for each in body["messages"] for part in each["content"]]
        kinds = ("toolUse", "toolResult")
        return [[each[kind]["toolUseId"] for each in parts if kind in each] for kind in kinds]


class Mistral:
    content_type = "text/event-stream"
    too_long = "Prompt contains 9 tokens, too large for model with 8 maximum context length"

    def model(self, url):
        from pydantic_ai.models.mistral import MistralModel
        from pydantic_ai.providers.mistral import MistralProvider

        provider = MistralProvider(api_key=KEY, base_url=url, http_client=http_client())
        return MistralModel("mistral-small-latest", provider=provider)

    def chunk(self, delta, reason=None, **fields):
        choices = [{"index": 0, "delta": delta, "finish_reason": reason}]
        return sse({"id": "1", "model": "mistral-small-latest", "choices": choices, **fields})

    def step(self, step, index):
        if isinstance(step, str):
            return self.chunk({"content": step})
        function = {"name": step.name, "arguments": json.dumps(step.arguments)}
        return self.chunk(
            {"tool_calls": [{"id": f"{index:09}", "index": index, "function": function}]}
        )

    def end(self, why):
        reason = {Limit: "length", Call: "tool_calls"}.get(why, "stop")
        usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
        return self.chunk({"content": ""}, reason, usage=usage) + b"data: [DONE]\n\n"

    def error(self, status):
        return {"object": "error", "message": status.message}

    def calls_and_results(self, body):
        messages = body["messages"]
        calls = [call["id"] for each in messages for call in each.get("tool_calls") or ()]
        assert all(len(each) == 9 and each.isalnum() for each in calls)
        return calls, [each["tool_call_id"] for each in messages if each["role"] == "tool"]


class SdkServer(ThreadingHTTPServer):
    def __init__(self, wire):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.wire, self.replies, self.requests = wire, deque(), []
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def script(self, *replies):
        self.replies.extend(each if isinstance(each, list) else [each] for each in replies)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_POST(self):
        self.server.requests.append(
            json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        )
        wire, steps = self.server.wire, self.server.replies.popleft()
        status = steps[0] if isinstance(steps[0], Status) else None
        self.send_response(status.code if status else 200)
        self.send_header("Content-Type", "application/json" if status else wire.content_type)
        self.send_header("Transfer-Encoding", "chunked")
        self.send_header("Connection", "close")
        self.end_headers()
        with suppress(ConnectionError):
            if status:
                self.send(json.dumps(wire.error(status)).encode())
            elif not self.stream(wire, steps):
                return
            self.send(b"")

    def stream(self, wire, steps):
        """Whether the body is to end properly."""
        for index, step in enumerate(steps, 1):
            if isinstance(step, Drop):
                return step.clean
            if isinstance(step, Stall):
                step.release.wait(60)
            elif isinstance(step, str | Call):
                self.send(wire.step(step, index))
        self.send(wire.end(type(steps[-1])))
        return True

    def send(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))
