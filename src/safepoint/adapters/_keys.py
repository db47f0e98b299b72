"""The API keys that this process's models hold, so that the command line can mask them."""

from weakref import WeakSet

_CREDENTIALS = ("api_key", "auth_token", "access_token")  # a cloud's client has only some


class ModelKeys:
    """One model's keys. `keys_in_use` lists them for as long as the model keeps this object."""

    def __init__(self, api_key: str | None, client: object) -> None:
        candidates = (api_key, *(getattr(client, name, None) for name in _CREDENTIALS))
        self.values = [key for key in candidates if isinstance(key, str)]
        _live.add(self)


_live: WeakSet[ModelKeys] = WeakSet()


def keys_in_use() -> set[str]:
    """The keys of every live SDK model, even of one that a user's own model wraps."""
    return {key for keys in _live for key in keys.values}
