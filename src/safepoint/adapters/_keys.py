"""The API keys that this process's models hold, so that the command line can mask them."""

from weakref import WeakSet

_CREDENTIALS = ("api_key", "auth_token", "access_token")  # a cloud's client has only some


def keys_of(client: object) -> list[str]:
    """The keys and tokens that an SDK's client holds now."""
    return [key for name in _CREDENTIALS if isinstance(key := getattr(client, name, None), str)]


class ModelKeys:
    """One model's keys. `keys_in_use` lists them for as long as the model keeps this object."""

    def __init__(self, api_key: str | None, client: object) -> None:
        self.values = keys_of(client) if api_key is None else [api_key]
        _live.add(self)


_live: WeakSet[ModelKeys] = WeakSet()


def keys_in_use() -> set[str]:
    """The keys of every live SDK model, even of one that a user's own model wraps."""
    return {key for keys in _live for key in keys.values}
