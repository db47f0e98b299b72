from safepoint._messages import Message, Request, Text, ToolCall, ToolResult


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


def only(kind, items):
    return [item for item in items if isinstance(item, kind)]
