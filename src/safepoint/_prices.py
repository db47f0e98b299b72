"""What a model call costs: by the user's prices, its provider's word, or else genai-prices."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation

from safepoint._errors import MissingExtra, Refused, needs_extra
from safepoint._journal.models import ModelRef, Spent
from safepoint._messages import Billing

Money = Decimal | int | float | str


def money(name: str, amount: Money) -> Decimal:
    try:
        value = Decimal(str(amount))
    except InvalidOperation:
        value = Decimal("NaN")
    if not value.is_finite() or value < 0:
        raise ValueError(f"{name} must be a finite amount that is not negative, not {amount!r}")
    return value


class Price:
    """Money for a million tokens. Cached tokens cost the same as input unless a price is given.

    `cache_write_1h` is for writes that are kept an hour, and defaults to `cache_write`.
    `web_search` is for a thousand of the searches that the provider runs itself.
    """

    def __init__(
        self,
        *,
        input: Money,
        output: Money,
        cache_read: Money | None = None,
        cache_write: Money | None = None,
        cache_write_1h: Money | None = None,
        web_search: Money = 0,
    ) -> None:
        self.input = money("input", input)
        self.output = money("output", output)
        self.cache_read = self.input if cache_read is None else money("cache_read", cache_read)
        self.cache_write = self.input if cache_write is None else money("cache_write", cache_write)
        self.cache_write_1h = (
            self.cache_write if cache_write_1h is None else money("cache_write_1h", cache_write_1h)
        )
        self.web_search = money("web_search", web_search)


def cost_of(spent: Spent, prices: Mapping[str, Price]) -> Decimal:
    """Raises LookupError or MissingExtra if the model has no known price."""
    billing = spent.billing or Billing()
    if "dollars" in billing and spent.model.name not in prices:
        return Decimal(billing["dollars"])
    own, others = list(spent.counts), Decimal(0)
    for name, counts in billing.get("other_models", {}).items():
        with suppress(LookupError, MissingExtra):  # then its tokens cost what the run's model's do
            others += _cost(spent.model._replace(name=name), counts, Billing(), prices)
            own = [max(total - share, 0) for total, share in zip(own, counts, strict=True)]
    return others + _cost(spent.model, own, billing, prices)


def _cost(
    model: ModelRef, counts: Sequence[int], billing: Billing, prices: Mapping[str, Price]
) -> Decimal:
    inputs, outputs, cache_read, cache_write, _ = counts
    fresh = max(inputs - cache_read - cache_write, 0)
    kept_an_hour = min(billing.get("cache_write_1h_tokens", 0), cache_write)
    searches = billing.get("web_searches", 0)
    if (price := prices.get(model.name)) is not None:
        tokens = (
            fresh * price.input
            + outputs * price.output
            + cache_read * price.cache_read
            + (cache_write - kept_an_hour) * price.cache_write
            + kept_an_hour * price.cache_write_1h
        )
        return tokens / 1_000_000 + searches * price.web_search / 1000
    with needs_extra("prices"):
        import genai_prices
    usage = genai_prices.Usage(
        input_tokens=fresh + cache_read + cache_write,
        output_tokens=outputs,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
        cache_write_1h_tokens=kept_an_hour or None,
        web_searches=searches or None,
    )
    provider = model.provider.removesuffix("-responses") or None
    try:
        return genai_prices.calc_price(usage, model.name, provider_id=provider).total_price
    except LookupError:  # a compatible server may offer another maker's model
        return genai_prices.calc_price(usage, model.name).total_price


def check_priced(model: ModelRef, prices: Mapping[str, Price]) -> None:
    try:
        cost_of(Spent(model, (0,) * 5, False), prices)
    except (LookupError, MissingExtra) as error:
        also = f" Or: {error}" if isinstance(error, MissingExtra) else ""
        raise Refused(
            f"a money budget needs the price of model {model.name!r}, which is not known. Give "
            f"Budget(prices={{{model.name!r}: Price(input=..., output=...)}}), "
            f"or cap tokens instead.{also}"
        ) from error
