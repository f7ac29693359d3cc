"""A server's address."""

import ipaddress
from urllib.parse import urlsplit


def is_local(url: str) -> bool:
    host = (urlsplit(url).hostname or "").rstrip(".")
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified


def root_of(url: str) -> str:
    """The server's root, from whichever of its addresses the user had at hand."""
    parts = urlsplit(url if "://" in url else f"http://{url}")
    path = parts.path.rstrip("/")
    for ending in ("/chat/completions", "/completions", "/completion", "/models", "/v1"):
        path = path.removesuffix(ending)
    return parts._replace(path=path, query="", fragment="").geturl()


def authorisation(api_key: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {api_key}"} if api_key else {}
