"""What a model call costs: by the user's prices, or else by genai-prices'."""

from collections.abc import Mapping
from decimal import Decimal, InvalidOperation

from safepoint._errors import MissingExtra, Refused, needs_extra
from safepoint._runtime.conversation import ModelRef, Spent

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
    """Money for a million tokens. Cached tokens cost the same as input unless a price is given."""

    def __init__(
        self,
        *,
        input: Money,
        output: Money,
        cache_read: Money | None = None,
        cache_write: Money | None = None,
    ) -> None:
        self.input = money("input", input)
        self.output = money("output", output)
        self.cache_read = self.input if cache_read is None else money("cache_read", cache_read)
        self.cache_write = self.input if cache_write is None else money("cache_write", cache_write)


def cost_of(spent: Spent, prices: Mapping[str, Price]) -> Decimal:
    """Raises LookupError or MissingExtra if the model has no known price."""
    sent, written, cache_read, cache_write, _ = spent.counts
    fresh = max(sent - cache_read - cache_write, 0)
    if (price := prices.get(spent.model.name)) is not None:
        cached = cache_read * price.cache_read + cache_write * price.cache_write
        return (fresh * price.input + cached + written * price.output) / 1_000_000
    with needs_extra("prices"):
        import genai_prices
    usage = genai_prices.Usage(
        input_tokens=fresh + cache_read + cache_write,
        output_tokens=written,
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
    )
    provider = spent.model.provider.removesuffix("-responses") or None
    try:
        return genai_prices.calc_price(usage, spent.model.name, provider_id=provider).total_price
    except LookupError:  # a compatible server may offer another maker's model
        return genai_prices.calc_price(usage, spent.model.name).total_price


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
