"""Shows the items of a timeline as lines."""

import json
from datetime import datetime

from safepoint._cli.render import waits
from safepoint._cli.render.lines import call_line, label, result_line, with_media
from safepoint._cli.render.reports import count, status_style
from safepoint._cli.render.screen import Screen, Span
from safepoint._cli.render.timeline import Item

_SENDERS = {"prompt": "user", "follow_up": "follow-up"}


def _describe_end(end: Item) -> str:
    words = [end["status"]]
    if cancel := end.get("cancel"):
        at_once = cancel["escalated"] or "immediate" in cancel["mode"]
        if cancel["timed_out"]:
            words.append("after a timeout")
        else:
            words.append("at once" if at_once else "at a safe point")
    elif end.get("reason") == "owner_lost":
        words.append("(its process was lost)")
    elif cause := ": ".join(filter(None, (end.get("hook", end.get("reason")), end.get("detail")))):
        words.append(f"({cause})")
    return " ".join(words)


def _model_name(item: Item) -> str:
    return f"{item['provider']}:{item['name']}".lstrip(":")


def _describe_step(step: Item) -> str:
    if error := step.get("error"):
        return f"raised {error['types'][0].rpartition('.')[2]}: {error['message']}"
    if step["state"] == "finished":
        return f"gave {json.dumps(step.get('value'), ensure_ascii=False)}"
    ends = {"withdrawn": "was stopped before it began", "interrupted": "was left unfinished"}
    return ends.get(step["state"], "began")


def _describe(item: Item) -> str:
    """The text of an event that is labelled with its own name."""
    name = item.get("name", "")
    match item["event"]:
        case "history":
            return with_media(
                f"{count(item['messages'], 'message')} imported", item.get("media", ())
            )
        case "fallback":
            return _model_name(item)
        case "clip" if item["limit"] is None:
            return "the model is sent later results whole"
        case "clip":
            return f"the model is sent at most {count(item['limit'], 'character')} of a result"
        case "overflow":
            media = ", and their media left out" * item["drops_media"]
            return f"the request was too long, so results are clipped{media}"
        case "summary":
            return f"by {_model_name(item)}"
        case "view":
            return str(item["text"]) or "what the model is sent has changed"
        case "policy":
            verdicts = [f"edited to {item['edit']}"] * (item["edit"] is not None)
            verdicts += ["needs approval"] * (item["ask"] is not None)
            return f"{name}: {', '.join(verdicts) or 'passed'}"
        case "step":
            return f"{name}: {item['step']} {_describe_step(item)}"
        case "wait":
            until = item["until"] and datetime.fromisoformat(item["until"])
            return waits.describe(name, item["signal"], until)
        case "woke" if item["signal_id"] is None:
            return f"{name} reached its time"
        case "woke":
            return f"{name} got the signal {item['signal_id']}"
        case "signal":
            return f"{name}: {json.dumps(item['value'], ensure_ascii=False)}"
    return str(name)


def show_item(screen: Screen, item: Item, *, full: bool) -> None:
    prefix = label(item["address"])
    reserved = len(prefix) + 21

    def labelled(name: str, style: str, text: str) -> list[Span]:
        text = (
            text.strip().replace("\n", "\n" + " " * reserved)
            if full
            else screen.brief(text, reserved=reserved)
        )
        return [(f"{name:<10}", style), text]

    def with_text(spans: list[Span], text: str) -> list[Span]:
        indented = f" {text}".rstrip().replace("\n", "\n" + " " * reserved)
        return [" " * 10, *([spans[0], (indented, "dim")] if full else spans)]

    content = with_media(item.get("text") or "", item.get("media", ()))
    match item["event"]:
        case "started" | "resumed" | "restored" as event:
            spans: list[Span] = [(event, "bold")]
        case "ended":
            spans = [(_describe_end(item), f"bold {status_style(item['status'])}")]
        case "model":
            spans = labelled("uses", "dim", _model_name(item))
        case "message":
            name = _SENDERS.get(item["via"], str(item["via"]))
            spans = labelled(name, "blue", content or f"({item.get('type')})")
        case "reply":
            summary = f"(calls {', '.join(item['calls'])})" if item["calls"] else "(nothing)"
            text = item["text"].strip() or summary
            text = f"(cut by the token limit) {text}" if item["truncated"] else text
            spans = labelled("cut off" if item["partial"] else "model", "magenta", text)
        case "tool_started":
            line = call_line(screen, item["name"], item["arguments"], reserved=reserved)
            spans = with_text(line, item["arguments"])
        case "tool_finished":
            line = result_line(screen, item["name"], item["outcome"], content, reserved=reserved)
            spans = with_text(line, content)
        case "tool_withdrawn":
            spans = labelled("", "", f"{item['name']} was stopped before it began")
        case "tool_interrupted":
            spans = labelled("", "", f"{item['name']} was left unfinished")
        case "question":
            spans = labelled("question", "yellow", f"{item['id']}: {item['text']}")
        case "answer":
            answer = "approved" if item["answer"] is True else str(item["answer"])
            answer = answer if item["edit"] is None else f"edited to {item['edit']}"
            spans = labelled("answer", "yellow", f"{item['id']}: {answer}")
        case "child_ended":
            spans = labelled(item["status"], status_style(item["status"]), "")
        case "plan":
            spans = labelled("plan", "cyan", item["step"])
        case event:
            spans = labelled(event.removeprefix("tool_"), "cyan", _describe(item))
    screen.line((f"{_clock(item['time']):<8}  ", "dim"), spans[0], (prefix, "dim"), *spans[1:])


def _clock(time: str | None) -> str:
    return "" if time is None else f"{datetime.fromisoformat(time).astimezone():%H:%M:%S}"
