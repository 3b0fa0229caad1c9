"""The administrator's list of MLflow servers that the operator may call."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from yarl import URL

# URL parsers disagree about these characters, so an address that has one is never trusted.
_AMBIGUOUS = re.compile(r"[\x00-\x20\x7f\\?#]")
_ANY_PORT = re.compile(r":\*/?$")


class Origin(NamedTuple):
    scheme: str
    host: str
    port: int | None  # None stands for any port.


def origin_of(uri: str) -> Origin | None:
    """The origin of a plain HTTP(S) address, as the HTTP client's own parser sees it."""
    if _AMBIGUOUS.search(uri):
        return None
    try:
        url = URL(uri)
        if url.scheme not in ("http", "https") or not url.raw_host or "@" in uri.split("/")[2]:
            return None
        return Origin(url.scheme, url.raw_host.lower(), url.port)
    except (ValueError, IndexError):
        return None


def without_userinfo(uri: str) -> str:
    return re.sub(r"//[^/]*@", "//", uri, count=1)


class Origins:
    """Patterns are `scheme://host[:port]`, where the port may be `*`. A path is ignored."""

    def __init__(self, patterns: Iterable[str]) -> None:
        self._allowed = {_parse(pattern.strip()) for pattern in patterns if pattern.strip()}

    def allows(self, uri: str) -> bool:
        origin = origin_of(uri)
        return origin is not None and not self._allowed.isdisjoint({origin, origin._replace(port=None)})


def _parse(pattern: str) -> Origin:
    fixed, any_port = _ANY_PORT.subn("", pattern)
    origin = origin_of(fixed)
    if origin is None or "*" in origin.host:
        raise ValueError(
            f"{without_userinfo(pattern)!r} is not an MLflow origin: write http(s)://host[:port] or "
            "http(s)://host:*, with no user name or password"
        )
    return origin._replace(port=None) if any_port else origin
