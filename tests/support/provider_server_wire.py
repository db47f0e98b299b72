"""The steps of a scripted reply, and the events that stand for them in each protocol."""

import itertools
import json
import threading
from dataclasses import dataclass, field


@dataclass
class Call:
    name: str
    arguments: str | dict = "{}"
    id: str | None = None
    index: int | None = None
    """The index that a chat stream gives it, if not its position."""
    then: object = None
    """A step that comes in the middle of the arguments."""


@dataclass
class Think:
    text: str = "Let me think."
    then: object = None
    """A step that comes before the block is finished."""
    signed: bool = False
    """Whether `then` comes after a part of the signature."""
    redacted: bool = False


@dataclass
class Block:
    """A block of the Messages protocol that comes in one piece, such as a search's result."""

    fields: dict


@dataclass
class Pause:
    """The server pauses its turn, and wants it back as the last message."""

    reason: str = "pause_turn"


@dataclass
class Refuse:
    text: str = ""


@dataclass
class Limit:
    """The token limit ends the reply."""


@dataclass
class Counts:
    """The reply's usage. Input includes the cached tokens, and output the reasoning ones."""

    input: int = 10
    output: int = 5
    read: int = 0
    written: int = 0
    reasoning: int = 0
    repeated: bool = False  # whether Anthropic's last event has the input too, which is optional


@dataclass
class Stall:
    """Sends nothing more until `release` is set or the client hangs up."""

    reached: threading.Event = field(default_factory=threading.Event)
    release: threading.Event = field(default_factory=threading.Event)


@dataclass
class Trickle:
    """In a call: pieces of blank arguments, or else keep-alives, each with the field `tick`.

    After each, the server waits until `wanted` is released or the client hangs up.
    """

    count: int
    is_content: bool
    wanted: threading.Semaphore = field(default_factory=lambda: threading.Semaphore(0))


@dataclass
class Drop:
    """The connection breaks; or, if `clean`, the body ends properly without its final event."""

    clean: bool = False


@dataclass
class ErrorEvent:
    message: str = "Overloaded"
    kind: str | int | None = None
    """The error's type and code, if it is not an overloaded server's."""


@dataclass
class Status:
    """An HTTP error in place of a stream. Must be the reply's only step."""

    code: int
    message: str = "Something went wrong."
    kind: str = "error"
    headers: dict = field(default_factory=lambda: {"Retry-After-Ms": "1"})


@dataclass
class Issued:
    """What the server has sent, and so may demand back."""

    blocks: dict = field(default_factory=dict)
    required_before: dict = field(default_factory=dict)
    following: dict = field(default_factory=dict)
    """The id of the item that came after each reasoning item."""
    paused: bool = False
    serial: itertools.count = field(default_factory=lambda: itertools.count(1))


def halves(call):
    text = call.arguments if isinstance(call.arguments, str) else json.dumps(call.arguments)
    return text[: len(text) // 2], text[len(text) // 2 :]


def interlude(call, piece, keep_alive):
    """What comes in the middle of a call's arguments."""
    if not isinstance(call.then, Trickle):
        yield call.then
        return
    for tick in range(call.then.count):
        yield (piece if call.then.is_content else keep_alive) | {"tick": tick}
        yield call.then


def last(steps, kind):
    return next((step for step in reversed(steps) if isinstance(step, kind)), None)


def ending(steps, *, refusal, limit, calls, stop):
    for kind, word in ((Refuse, refusal), (Limit, limit), (Call, calls)):
        if last(steps, kind):
            return word
    return stop


def runs_of_text(steps):
    """The steps, with each run of text gathered into a list together with what interrupts it."""
    gathered = []
    for step in steps:
        if isinstance(step, Counts | Limit | Pause):
            continue
        in_text = gathered and isinstance(gathered[-1], list)
        if in_text and not isinstance(step, Block | Call | Think | Refuse):
            gathered[-1].append(step)
        else:
            gathered.append([step] if isinstance(step, str) else step)
    return gathered


def chat(steps, body, issued):
    def chunk(reason=None, **delta):
        choice = {"index": 0, "delta": delta, "finish_reason": reason}
        return {"id": "chatcmpl-1", "object": "chat.completion.chunk", "choices": [choice]}

    yield chunk(role="assistant", content=None)
    positions = itertools.count()
    thought = "".join(step.text for step in steps if isinstance(step, Think)) or None
    for step in steps:
        if isinstance(step, str):
            yield chunk(content=step)
        elif isinstance(step, Think):
            yield chunk(reasoning_content=step.text)
            yield step.then
        elif isinstance(step, Call):
            index = next(positions) if step.index is None else step.index
            call_id = f"call_{next(issued.serial)}" if step.id is None else step.id
            key = "chat", body["model"], call_id
            issued.required_before[key] = issued.blocks[key] = thought
            first, second = halves(step)
            function = {"name": step.name, "arguments": first}
            opening = {"index": index, "id": call_id, "type": "function", "function": function}
            yield chunk(tool_calls=[opening])
            blank = chunk(tool_calls=[{"index": index, "function": {"arguments": " "}}])
            yield from interlude(step, blank, chunk(content=""))
            yield chunk(tool_calls=[{"index": index, "function": {"arguments": second}}])
        elif isinstance(step, Refuse):
            yield chunk(refusal=step.text)
        else:
            yield step
    refusal = "stop" if getattr(last(steps, Refuse), "text", "") else "content_filter"
    yield chunk(ending(steps, refusal=refusal, limit="length", calls="tool_calls", stop="stop"))
    if body.get("stream_options", {}).get("include_usage"):
        yield {"choices": [], "usage": openai_usage(steps, "prompt_tokens", "completion_tokens")}
    yield b"data: [DONE]\n\n"


def openai_usage(steps, input_name, output_name):
    counts = last(steps, Counts) or Counts()
    return {
        input_name: counts.input,
        output_name: counts.output,
        "total_tokens": counts.input + counts.output,
        f"{input_name}_details": {
            "cached_tokens": counts.read,
            "cache_write_tokens": counts.written,
        },
        f"{output_name}_details": {"reasoning_tokens": counts.reasoning},
    }


def responses(steps, body, issued):
    def event(kind, **fields):
        return {"type": f"response.{kind}", "output_index": len(output), **fields}

    def added(item):
        if output and output[-1]["type"] == "reasoning":
            issued.required_before[item["id"]] = output[-1]["id"]
            issued.following[output[-1]["id"]] = item["id"]
        return event("output_item.added", item=item)

    def done(item):
        finished = event("output_item.done", item=item)
        output.append(item)
        return finished

    output = []
    yield event("created", response={"id": "resp_1", "status": "in_progress"})
    for step in runs_of_text(steps):
        serial = next(issued.serial)
        if isinstance(step, list) or (isinstance(step, Refuse) and step.text):
            kind, pieces = (
                ("output_text", step) if isinstance(step, list) else ("refusal", [step.text])
            )
            item = {"type": "message", "id": f"msg_{serial}", "role": "assistant", "content": []}
            yield added(item)
            for piece in pieces:
                yield event(f"{kind}.delta", delta=piece) if isinstance(piece, str) else piece
            text = "".join(piece for piece in pieces if isinstance(piece, str))
            part = {"type": kind, "refusal" if kind == "refusal" else "text": text}
            yield done(item | {"status": "completed", "content": [part]})
        elif isinstance(step, Think):
            item = {"type": "reasoning", "id": f"rs_{serial}", "summary": []}
            yield added(item | {"encrypted_content": "unfinished"})
            yield event("reasoning_summary_text.delta", delta=step.text)
            yield step.then
            item["summary"] = [{"type": "summary_text", "text": step.text}]
            item["encrypted_content"] = f"sealed-{serial}"
            issued.blocks[item["id"]] = item
            yield done(item)
        elif isinstance(step, Call):
            call_id = f"call_{serial}" if step.id is None else step.id
            item = {"type": "function_call", "id": f"fc_{serial}", "call_id": call_id}
            item |= {"name": step.name, "arguments": ""}
            first, second = halves(step)
            yield added(item)
            yield event("function_call_arguments.delta", item_id=item["id"], delta=first)
            blank = event("function_call_arguments.delta", item_id=item["id"], delta=" ")
            yield from interlude(step, blank, {"type": "keepalive"})
            yield event("function_call_arguments.delta", item_id=item["id"], delta=second)
            yield done(item | {"arguments": first + second, "status": "completed"})
        else:
            yield step
    refusal = None if getattr(last(steps, Refuse), "text", "") else "content_filter"
    reason = ending(steps, refusal=refusal, limit="max_output_tokens", calls=None, stop=None)
    status = "incomplete" if reason else "completed"
    response = {
        "status": status,
        "output": output,
        "incomplete_details": reason and {"reason": reason},
    }
    response["usage"] = openai_usage(steps, "input_tokens", "output_tokens")
    yield event(status, response=response)


def messages(steps, body, issued):
    def start(**block):
        return {"type": "content_block_start", "index": index, "content_block": block}

    def delta(kind, **fields):
        fields["type"] = f"{kind}_delta"
        return {"type": "content_block_delta", "index": index, "delta": fields}

    counts = last(steps, Counts) or Counts()
    usage = {"input_tokens": counts.input - counts.read - counts.written, "output_tokens": 1}
    usage |= {"cache_read_input_tokens": counts.read, "cache_creation_input_tokens": counts.written}
    yield {"type": "message_start", "message": {"role": "assistant", "content": [], "usage": usage}}
    yield {"type": "ping"}
    index, thinking = 0, None
    for step in runs_of_text(steps):
        serial = next(issued.serial)
        seal = f"sealed-{serial}"
        if isinstance(step, list) or (isinstance(step, Refuse) and step.text):
            yield start(type="text", text="")
            for piece in step if isinstance(step, list) else [step.text]:
                yield delta("text", text=piece) if isinstance(piece, str) else piece
        elif isinstance(step, Block):
            issued.blocks[json.dumps(step.fields)] = step.fields
            yield start(**step.fields)
        elif isinstance(step, Think) and step.redacted:
            thinking = issued.blocks[seal] = {"type": "redacted_thinking", "data": seal}
            yield start(**thinking)
        elif isinstance(step, Think):
            yield start(type="thinking", thinking="", signature="")
            yield delta("thinking", thinking=step.text)
            if step.signed:
                yield delta("signature", signature=seal[:4])
            yield step.then
            yield delta("signature", signature=seal)
            thinking = {"type": "thinking", "thinking": step.text, "signature": seal}
            issued.blocks[seal] = thinking
        elif isinstance(step, Call):
            call_id = f"toolu_{serial}" if step.id is None else step.id
            issued.required_before["messages", call_id] = thinking
            first, second = halves(step)
            yield start(type="tool_use", id=call_id, name=step.name, input={})
            yield delta("input_json", partial_json=first)
            blank, empty = (delta("input_json", partial_json=piece) for piece in (" ", ""))
            yield from interlude(step, blank, empty)
            yield delta("input_json", partial_json=second)
        else:
            yield step
            continue
        yield {"type": "content_block_stop", "index": index}
        index += 1
    reason = ending(steps, refusal="refusal", limit="max_tokens", calls="tool_use", stop="end_turn")
    issued.paused = bool(pause := last(steps, Pause))
    reason = pause.reason if pause else reason
    usage = (usage if counts.repeated else {"input_tokens": None}) | {
        "output_tokens": counts.output
    }
    usage["output_tokens_details"] = {"thinking_tokens": counts.reasoning}
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage}
    yield {"type": "message_stop"}


def error_event(protocol, step):
    if protocol == "responses":
        return {"type": "error", "code": step.kind or "server_error", "message": step.message}
    error = {"error": {"type": "overloaded_error", "message": step.message}}
    if step.kind:
        error["error"] |= {"type": step.kind, "code": step.kind}
    return error if protocol == "chat" else {"type": "error", **error}


def frame(event):
    name = f"event: {event['type']}\n" if "type" in event else ""
    return f"{name}data: {json.dumps(event)}\n\n".encode()


RENDERERS = {"chat": chat, "responses": responses, "messages": messages}
