"""A provider's address and key: where they come from, and keeping the key out of errors."""

from collections.abc import Mapping
from urllib.parse import urlsplit

from safepoint._errors import Refused
from safepoint.adapters._keys import keys_of

_NO_KEY = "none"
_SHORTEST_SECRET = 8


def choose_endpoint(
    base_url: str | None, api_key: str | None, prefix: str, environ: Mapping[str, str]
) -> tuple[str | None, str]:
    """The address and the key, from the arguments or else from the SDK's own variables."""
    if base_url is None:
        base_url = environ.get(f"{prefix}_BASE_URL") or None
    if base_url is not None:
        try:
            url = urlsplit(base_url)
            valid = url.scheme in ("http", "https") and bool(url.hostname) and url.port != 0
        except ValueError:
            valid = False
        if not valid:  # not quoted, as it may hold a password
            raise Refused("The base URL is not valid. Write it as http://HOST:PORT/PATH.")
    key = (environ.get(f"{prefix}_API_KEY", "") if api_key is None else api_key).strip()
    if not key and base_url is None:
        raise Refused(
            f"There is no API key. Set {prefix}_API_KEY, or give the base URL of a local server."
        )
    if not (key.isascii() and key.isprintable()):
        raise Refused("The API key holds a character that HTTP cannot carry. Copy it again.")
    return base_url, key or _NO_KEY


def redact(error: Exception, client: object) -> None:
    """Some servers quote the key that they refuse, and an error's text is saved and shown."""
    for key in keys_of(client):
        if len(key) >= _SHORTEST_SECRET and key in str(error):
            text = str(error).replace(key, "[API key]")
            error.args = (text,)
            if "message" in vars(error):
                vars(error)["message"] = text
