"""Which of a store's methods a subclass or a wrapper has replaced.

Such a method may mask or encrypt what it saves, so no faster way may go around it.
"""

from safepoint._errors import Refused
from safepoint.stores._protocol import Store
from safepoint.stores._serving import ServingStore


def is_from(store: Store, method: str, package: str) -> bool:
    """Whether that package or module defines it, whatever `functools.wraps` makes it say."""
    module = getattr(getattr(store, method), "__globals__", {}).get("__name__")
    return f"{module}.".startswith(f"{package}.")


def is_users_own(store: Store, method: str) -> bool:
    return not is_from(store, method, "safepoint")


def saves_verbatim(store: Store) -> bool:
    """Whether an entry is stored as it was given. The command line's store masks keys."""
    return is_from(store, "append", "safepoint.stores")


def may_share_live(store: ServingStore) -> bool:
    """No text goes to disk around a user's own `append`."""
    return _is_in_memory(store) or not is_users_own(store, "append")


def check_sending(store: ServingStore) -> None:
    """A send saves its letter and a new run's first entry as they are."""
    recodes = is_users_own(store, "append") and is_users_own(store, "acquire")
    if (recodes or is_users_own(store, "post")) and not _is_in_memory(store):
        raise Refused(
            "send would go around this store's own post, or its own append and acquire: "
            "use the store unchanged, or start, resume and follow_up"
        )


def _is_in_memory(store: ServingStore) -> bool:
    return is_from(store, "share_live", "safepoint.stores._memory")
