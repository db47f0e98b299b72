"""Reads each protocol's report of what a call used."""

from decimal import Decimal
from operator import add

from safepoint._journal.models import counts_of
from safepoint._messages import BilledUsage, Billing, Usage
from safepoint.adapters._providers.jsontext import Json

_TICKS_PER_DOLLAR = 10**10
_OF_ANOTHER_MODEL = ("advisor_message", "fallback_message")

MESSAGES_INPUTS = ("input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")


def openai_usage(report: Json, input_name: str, output_name: str, web_searches: int = 0) -> Usage:
    """The report of either OpenAI protocol, which differ in their names alone."""
    inputs = report.get(input_name) or 0
    # Compatible servers give some of the details at the top level, or under names of their own.
    cache = report | (report.get(f"{input_name}_details") or {})
    output = report | (report.get(f"{output_name}_details") or {})
    counts = [
        inputs,
        # Some count reasoning in the total alone.
        max(report.get(output_name) or 0, (report.get("total_tokens") or 0) - inputs),
        cache.get("cached_tokens") or cache.get("prompt_cache_hit_tokens") or 0,
        cache.get("cache_write_tokens") or 0,
        output.get("reasoning_tokens") or 0,
    ]
    billing = Billing()
    tools = report.get("server_tool_use_details") or {}
    if searches := tools.get("web_search_requests") or web_searches:
        billing["web_searches"] = int(searches)
    if (dollars := _dollars(report)) is not None:
        billing["dollars"] = f"{dollars:f}"
    return _usage(counts, billing)


def _dollars(report: Json) -> Decimal | None:
    """The cost that xAI, Perplexity or OpenRouter states. Others' "cost" may be in any unit."""
    cost = report.get("cost")
    if "cost_in_usd_ticks" in report:
        ticks = _amount(report["cost_in_usd_ticks"])
        return ticks and ticks / _TICKS_PER_DOLLAR
    if isinstance(cost, dict):
        return _amount(cost.get("total_cost"))
    if not (details := report.get("cost_details")) or (dollars := _amount(cost)) is None:
        return None
    if report.get("is_byok"):  # the user's own key pays the model, and "cost" is only the fee
        return dollars + (_amount(details.get("upstream_inference_cost")) or 0)
    return dollars


def _amount(value: object) -> Decimal | None:
    if type(value) not in (int, float):
        return None
    amount = Decimal(str(value))
    return amount if amount.is_finite() and not amount.is_signed() else None


def messages_usage(report: Json) -> Usage:
    """Only the list of iterations has what a compaction, an advisor or a declined try used."""
    iterations = report.get("iterations") or ()
    counts = list(map(max, _counts(report), _sum(*map(_counts, iterations))))
    billing = Billing()
    if tokens := max(_kept_an_hour(report), sum(map(_kept_an_hour, iterations))):
        billing["cache_write_1h_tokens"] = tokens
    if searches := (report.get("server_tool_use") or {}).get("web_search_requests"):
        billing["web_searches"] = int(searches)
    for iteration in iterations:
        if iteration.get("type") in _OF_ANOTHER_MODEL and iteration.get("model"):
            _add_model(billing, str(iteration["model"]), _counts(iteration))
    return _usage(counts, billing)


def _counts(report: Json) -> list[int]:
    fresh, read, written = (int(report.get(name) or 0) for name in MESSAGES_INPUTS)
    thinking = (report.get("output_tokens_details") or {}).get("thinking_tokens") or 0
    return [fresh + read + written, int(report.get("output_tokens") or 0), read, written, thinking]


def _kept_an_hour(report: Json) -> int:
    return int((report.get("cache_creation") or {}).get("ephemeral_1h_input_tokens") or 0)


def total(first: Usage, second: Usage) -> Usage:
    """The usage of a model call that took two messages. A stated cost needs both to state one."""
    one, other = (u.billing if isinstance(u, BilledUsage) else Billing() for u in (first, second))
    billing = Billing()
    if tokens := sum(part.get("cache_write_1h_tokens", 0) for part in (one, other)):
        billing["cache_write_1h_tokens"] = tokens
    if searches := sum(part.get("web_searches", 0) for part in (one, other)):
        billing["web_searches"] = searches
    for part in (one, other):
        for name, counts in part.get("other_models", {}).items():
            _add_model(billing, name, counts)
    if "dollars" in one and "dollars" in other:
        billing["dollars"] = f"{Decimal(one['dollars']) + Decimal(other['dollars']):f}"
    counts = _sum(counts_of(first), counts_of(second))
    return _usage(counts, billing, estimated=first.estimated or second.estimated)


def _add_model(billing: Billing, name: str, counts: list[int]) -> None:
    models = billing.setdefault("other_models", {})
    models[name] = _sum(counts, models.get(name, _sum()))


def _sum(*rows: list[int]) -> list[int]:
    totals = [0] * 5
    for row in rows:
        totals = list(map(add, totals, row))
    return totals


def _usage(counts: list[int], billing: Billing, *, estimated: bool = False) -> Usage:
    inputs, outputs, read, written, reasoning = map(int, counts)
    fields: Json = {
        "cache_read_tokens": read,
        "cache_write_tokens": written,
        "reasoning_tokens": reasoning,
        "estimated": estimated,
    }
    if billing:
        return BilledUsage(inputs, outputs, **fields, billing=billing)
    return Usage(inputs, outputs, **fields)
