from safepoint._messages import Message, Request, Text, ToolCall, ToolResult, Usage
from tests.support.provider_server_wire import frame

DONE = b"data: [DONE]\n\n"


def user(text):
    return Message("user", [Text(text)])


def assistant(*parts, partial=False):
    return Message(
        "assistant", [Text(p) if isinstance(p, str) else p for p in parts], partial=partial
    )


def result(call_id, text="ok", **options):
    return Message("tool", [ToolResult(call_id, "look", text, **options)])


def round_of(call_id, text="ok", arguments="{}", name="look"):
    return [assistant(ToolCall(call_id, name, arguments)), result(call_id, text)]


async def ask(model, *messages, instructions=None, tools=()):
    request = Request(instructions, tools, messages or [user("Hello")])
    return [item async for item in model.stream(request)]


async def answer(model):
    """The items of a reply, without its usage."""
    return [item for item in await ask(model) if not isinstance(item, Usage)]


def raw(*events):
    return b"".join(map(frame, events))


def chat(*deltas, reason="tool_calls", **last):
    chunks = [{"choices": [{"index": 0, "delta": delta}]} for delta in deltas]
    return raw(*chunks, {"choices": [{"index": 0, "finish_reason": reason}], **last})


def fragment(index, call_id, name, arguments):
    function = {"name": name, "arguments": arguments}
    return {"tool_calls": [{"index": index, "id": call_id, "function": function}]}


def only(kind, items):
    return [item for item in items if isinstance(item, kind)]
