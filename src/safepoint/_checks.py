"""Checks of the arguments that users give. Each returns the value, or raises with the cause."""

from safepoint._messages import Address


def check_seconds(name: str, seconds: float) -> float:
    if not 0 <= seconds <= 1e9:
        raise ValueError(f"{name} must be from zero to a billion seconds, not {seconds}")
    return seconds


def check_count(name: str, value: float) -> int:
    if isinstance(value, bool) or not (value > 0 and value % 1 == 0):
        raise ValueError(f"{name} must be a whole number above zero, not {value!r}")
    return int(value)


def check_text(what: str, text: object) -> str:
    if not isinstance(text, str):
        raise TypeError(f"{what} must be a string, not {type(text).__name__}")
    if not text or text.isspace():
        raise ValueError(f"{what} is blank")
    return text


def check_address(address: Address) -> Address:
    if isinstance(address, str):
        raise TypeError(f"an address is a tuple of ids, such as ({address!r},)")
    return tuple(address)
