"""What each provider demands of a request. Shares no code with the adapters that it judges."""

import base64
import json
import re

NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
PARTS = {
    "chat": ("text", "image_url", "file"),
    "responses": ("input_text", "input_image", "input_file"),
    "messages": ("text", "image", "document"),
}


class Invalid(Exception):
    """The provider would answer 400."""


def require(condition, why):
    if not condition:
        raise Invalid(why)


def strict_json(text):
    """Parse as the providers do: no NaN, and no lone surrogate even as an escape."""
    try:
        value = json.loads(text)
        json.dumps(value, ensure_ascii=False, allow_nan=False).encode()
    except ValueError as error:
        raise Invalid(f"not strict JSON: {error}") from None
    return value


def file_of(part):
    """The media type and the bytes of a part that is a file, in any protocol's form."""
    if part["type"] in ("image", "document"):
        require(part["source"]["type"] == "base64", "a file has another source")
        kind, data = part["source"]["media_type"], part["source"]["data"]
    else:
        fields = part["file"] if part["type"] == "file" else part
        if "file" in part["type"]:
            require(fields["filename"].endswith(".pdf"), "a PDF has no name")
            url = fields["file_data"]
        else:
            url = part["image_url"]["url"] if part["type"] == "image_url" else part["image_url"]
        kind, data = re.fullmatch("data:(.+?);base64,(.+)", url).groups()
    require(kind.startswith("image/") == ("image" in part["type"]), f"{kind} as {part['type']}")
    return kind, base64.b64decode(data, validate=True)


def files_in(entries):
    for entry in entries:
        if any(entry.get("type") in kinds[1:] for kinds in PARTS.values()):
            yield file_of(entry)
        elif isinstance(parts := entry.get("content") or entry.get("output"), list):
            yield from files_in(parts)


def check_parts(protocol, content):
    """What a user or a tool says: text, or a list of texts and files."""
    require(content != [], "no parts")
    for part in () if isinstance(content, str) else content:
        require(part["type"] in PARTS[protocol], f"unknown part {part['type']}")
        require(part["text"].strip() if "text" in part["type"] else file_of(part), "a blank part")


class Calls:
    """Each call has a new id and one result, directly after its reply and in call order."""

    def __init__(self, id_pattern):
        self.id_pattern = id_pattern
        self.seen = set()
        self.open = []

    def call(self, call_id, name, arguments):
        require(re.fullmatch(self.id_pattern, call_id), f"bad call id {call_id!r}")
        require(call_id not in self.seen, f"repeated call id {call_id!r}")
        require(NAME.fullmatch(name), f"bad tool name {name!r}")
        require(isinstance(arguments, dict), "arguments are not an object")
        self.seen.add(call_id)
        self.open.append(call_id)

    def result(self, call_id):
        require(self.open[:1] == [call_id], f"result {call_id!r} answers no waiting call")
        del self.open[0]

    def none_open(self):
        require(not self.open, f"calls without a result: {self.open}")


def check_tools(body, tools, schema_field):
    require(body.get("tools") != [], "tools is empty")
    require(body.get("tools") or "tool_choice" not in body, "tool_choice without tools")
    for tool in tools:
        require(NAME.fullmatch(tool["name"]), f"bad tool name {tool['name']!r}")
        schema = tool[schema_field]
        require(schema.get("type") == "object", "a tool's schema is not an object")
        require("properties" in schema, "a tool's schema has no properties")
        require(not schema.keys() & {"anyOf", "oneOf", "allOf"}, "a combination at the top level")
    require(len({tool["name"] for tool in tools}) == len(tools), "two tools share a name")


def check_chat(body, issued):
    check_tools(body, [tool["function"] for tool in body.get("tools", ())], "parameters")
    calls, previous = Calls(r".{1,40}"), None
    for message in body["messages"]:
        role = message["role"]
        if role == "tool":
            calls.result(message["tool_call_id"])
            require(isinstance(message["content"], str), "a result is not text")
        else:
            calls.none_open()
            require(role != previous, f"two {role} messages in a row")
            require(role != "system" or previous is None, "a late system message")
            require(role in ("system", "user", "assistant"), f"bad role {role!r}")
        if role == "user":
            check_parts("chat", message["content"])
        if role == "assistant":
            require(message.get("tool_calls") != [], "tool_calls is empty")
            require(message.get("tool_calls") or message["content"].strip(), "an empty reply")
            for call in message.get("tool_calls", ()):
                function = call["function"]
                calls.call(call["id"], function["name"], strict_json(function["arguments"]))
                key = "chat", body["model"], call["id"]
                allowed = issued.required_before.get(key), issued.blocks.get(key)
                sent = message.get("reasoning_content") or None
                require(sent in allowed, "reasoning_content differs")
        previous = role
    calls.none_open()
    require(previous in ("user", "tool"), "the request does not end on a user message or a result")


def check_responses(body, issued):
    functions = [tool for tool in body.get("tools", ()) if tool["type"] == "function"]
    check_tools(body, functions, "parameters")
    calls, items, answering = Calls(r".{1,64}"), body["input"], False
    for position, item in enumerate(items):
        kind = item.get("type", "message")
        if kind == "function_call_output":
            calls.result(item["call_id"])
            check_parts("responses", item["output"])
            answering = bool(calls.open)
            continue
        if answering or item.get("role") == "user":
            calls.none_open()
        if kind == "reasoning":
            require(item == issued.blocks.get(item["id"]), "a reasoning item was changed")
            following = items[position + 1].get("id") if position + 1 < len(items) else None
            require(
                following and following == issued.following.get(item["id"]),
                f"reasoning item {item['id']} came without its required following item",
            )
        elif kind == "function_call":
            calls.call(item["call_id"], item["name"], strict_json(item["arguments"]))
        elif item.get("role") == "assistant":
            content = item["content"]
            require("id" not in item or isinstance(content, list), "an output message needs parts")
            text = content if isinstance(content, str) else "".join(p["text"] for p in content)
            require(text.strip(), "an empty reply")
        else:
            require(item.get("role") == "user", f"unknown item {item}")
            check_parts("responses", item["content"])
        if reasoning := issued.required_before.get(item.get("id")):
            require(
                position and items[position - 1].get("id") == reasoning,
                f"item {item['id']} came without its required reasoning item",
            )
    calls.none_open()
    require(
        items and (items[-1].get("role") == "user" or items[-1]["type"] == "function_call_output"),
        "the request does not end on a user message or a result",
    )


def check_messages(body, issued):
    require(isinstance(body.get("max_tokens"), int), "max_tokens is required")
    check_tools(body, [t for t in body.get("tools", ()) if "type" not in t], "input_schema")
    calls, messages = Calls(r"[a-zA-Z0-9_-]{1,64}"), body["messages"]
    require(len(messages) % 2 or issued.paused, "the request does not end on a user message")
    searches = set()  # calls of the server's own tools that have no result yet
    for position, message in enumerate(messages):
        role, blocks = message["role"], message["content"]
        require(role == ("user", "assistant")[position % 2], "roles do not alternate")
        require(blocks, "an empty message")
        if isinstance(blocks, str):
            blocks = [{"type": "text", "text": blocks}]
        require("thinking" not in blocks[-1]["type"], "a message ends on thinking")
        for block in blocks:
            kind = block["type"]
            if role == "user" and kind == "tool_result":
                calls.result(block["tool_use_id"])
                require(block.get("content") or not block.get("is_error"), "an empty error")
                check_parts("messages", block.get("content", ""))
                continue
            if role == "user":
                calls.none_open()
                require(not searches, f"a user's words follow the open server tools {searches}")
            if kind == "server_tool_use":
                searches.add(block["id"])
            elif kind.endswith("_tool_result"):
                searches.remove(block["tool_use_id"])
            if kind == "text" or role == "user":
                check_parts("messages", [block])
            elif role == "assistant" and kind == "tool_use":
                calls.call(block["id"], block["name"], block["input"])
                thinking = issued.required_before.get(("messages", block["id"]))
                require(thinking is None or thinking in blocks, "a call came without its thinking")
            else:
                seal = block.get("signature") or block.get("data") or json.dumps(block)
                require(block == issued.blocks.get(seal), f"unsigned, changed or unknown: {block}")
        if role == "user":
            calls.none_open()


CHECKS = {"chat": check_chat, "responses": check_responses, "messages": check_messages}
