"""Takes passwords and tokens out of URLs and command lines that are shown or saved."""

import re

from safepoint._cli.keys import MASK

_NAME = r"[\w-]*(?:key|token|secret|password|passwd|pwd|authorization|credentials?)"
_VALUE = r"""(?:"[^"]*"|'[^']*'|(?:Bearer |Basic )?[^\s"'&]+)"""
_NAMED = re.compile(rf"""((?:--{_NAME}\s+|\b{_NAME}(?:=|"?: *))){_VALUE}""", re.IGNORECASE)
_LOGIN = re.compile(r"(\w+)://([^\s/:]*)(:(?!\d+/)[^\s]*)?@")
_WEB_QUERY = re.compile(r"""(https?://[^\s?]*\?)([^\s"']*)""", re.IGNORECASE)
_PARAMETER = re.compile(r"(?<![^&])(?!api-version=)([^&=]*=)?[^&]+")


def without_passwords(text: str) -> str:
    """The URL or command line, with whatever may be a password or a token masked."""

    def login(match: re.Match[str]) -> str:
        if match[1].startswith("postgres"):  # libpq then looks in PGPASSWORD and ~/.pgpass
            return f"{match[1]}://{match[2]}@"
        return f"{match[1]}://{MASK}@"

    if re.match(r"\s*\w+://", text):  # all of it is one URL, spaces too
        text = re.sub(r"\s", "%20", text.strip())
    text = _LOGIN.sub(login, text)
    text = _WEB_QUERY.sub(lambda url: url[1] + _PARAMETER.sub(rf"\1{MASK}", url[2]), text)
    return _NAMED.sub(rf"\1{MASK}", text)
