"""The HTTP client. It only stamps bytes as they come: parsing them would take a core from the engine.

For the same reason it is built on http.client, which does far less for each chunk than the libraries above it.
"""

import base64
import contextlib
import email.utils
import http.client
import json
import time
import urllib.request
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any
from urllib.parse import SplitResult, unquote, urlsplit

from perfdoctor.engines.http.events import carries_text, is_last
from perfdoctor.engines.http.urls import authorisation, is_local

MAX_BYTES = 256 << 20
_CONNECT_SECONDS = 15


@dataclass
class Reply:
    status: int = 0  # 0 when no response came
    reads: list[tuple[float, bytes]] = field(default_factory=list)  # seconds since the request was sent
    broken: str | None = None
    connected: bool = False
    retry_after: float | None = None  # seconds

    @property
    def text(self) -> str:
        return b"".join(data for _, data in self.reads).decode(errors="replace")

    def json(self) -> Any:
        try:
            return json.loads(self.text) if self.status == 200 else None
        except (ValueError, RecursionError):
            return None


@dataclass
class Wire:
    """Each request has a connection of its own: llama-server can drop a reused one after a stream."""

    root: str
    api_key: str | None = None
    timeout: float | None = None  # for a token; keep-alive comments and empty events are no progress
    _address: str | None = None  # the one that answered: Windows takes seconds to refuse localhost's other

    def get(self, path: str, seconds: float) -> Reply:
        return self._exchange("GET", path, None, seconds, None, None)

    def post(
        self,
        path: str,
        body: dict[str, Any],
        on_first: Callable[[], None] | None = None,
        on_event: Callable[[float], None] | None = None,
    ) -> Reply:
        return self._exchange("POST", path, json.dumps(body).encode(), self.timeout, on_first, on_event)

    def _exchange(
        self,
        method: str,
        path: str,
        body: bytes | None,
        seconds: float | None,
        on_first: Callable[[], None] | None,
        on_event: Callable[[float], None] | None,
    ) -> Reply:
        reply, clock, size, connection = Reply(), time.perf_counter, 0, None
        try:
            connection, prefix, headers = self._connect()
            reply.connected = True
            connection.sock.settimeout(seconds)
            progressed = sent = clock()
            connection.request(method, prefix + path, body, headers)
            with connection.getresponse() as response:
                reply.status, reply.retry_after = response.status, _seconds_until(response.getheader("Retry-After"))
                while data := response.read1(1 << 16):
                    now = clock()
                    reply.reads.append((now - sent, data))
                    if carries_text(data):
                        progressed = now
                        if on_event:
                            on_event(now)
                        if on_first:
                            on_first()
                            on_first = None
                    elif seconds and now - progressed > seconds:
                        reply.broken = f"it hung: {seconds:g} s of keep-alives without a token"
                        break
                    if is_last(data):
                        break
                    if (size := size + len(data) + 100) > MAX_BYTES:
                        reply.broken = f"it flooded the connection with over {MAX_BYTES >> 20} MB"
                        break
        except TimeoutError:
            reply.broken = "it hung: the connection timed out"
        except (OSError, http.client.HTTPException, ValueError) as error:
            what = "the stream broke off" if reply.status else "it does not answer on its port"
            reply.broken = f"{what} ({getattr(error, 'strerror', None) or type(error).__name__})"
        finally:
            if connection:
                connection.close()
        return reply

    def _connect(self) -> tuple[http.client.HTTPConnection, str, dict[str, str]]:
        url = urlsplit(self.root)
        host, secure = url.hostname or "", url.scheme == "https"
        headers = {
            "Content-Type": "application/json",
            "Connection": "close",
            **basic_authorisation(url, "Authorization"),
        }
        headers |= authorisation(self.api_key)
        kind = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        proxy = proxy_for(self.root)
        prefix = url.path
        if proxy is None:
            connection = kind(self._address or host, url.port or kind.default_port, timeout=_CONNECT_SECONDS)
            headers["Host"] = url.netloc.rpartition("@")[2]
        else:
            connection = kind(proxy.hostname or "", proxy.port or 80, timeout=_CONNECT_SECONDS)
            if secure:
                connection.set_tunnel(host, url.port or 443, basic_authorisation(proxy, "Proxy-Authorization"))
            else:
                prefix = f"http://{url.netloc.rpartition('@')[2]}{url.path}"
                headers |= basic_authorisation(proxy, "Proxy-Authorization")
        connection.connect()
        if is_local(self.root) and not secure:
            self._address = connection.sock.getpeername()[0]
        return connection, prefix, headers


def _seconds_until(retry_after: str | None) -> float | None:
    """The header holds seconds or a date."""
    with contextlib.suppress(ValueError, TypeError):
        return max(0.0, float(retry_after or ""))
    date = email.utils.parsedate_tz(retry_after or "")
    return max(0.0, email.utils.mktime_tz(date) - datetime.now().timestamp()) if date else None


def proxy_for(root: str) -> SplitResult | None:
    """Return the proxy that the user's settings name for this server. One on this machine is reached directly."""
    url = urlsplit(root)
    if is_local(root) or urllib.request.proxy_bypass(url.hostname or ""):
        return None
    address = urllib.request.getproxies().get(url.scheme)
    if not address:
        return None
    return urlsplit(address if "://" in address else f"http://{address}")


def basic_authorisation(url: SplitResult, header: str) -> dict[str, str]:
    pair = f"{unquote(url.username or '')}:{unquote(url.password or '')}"
    return {header: "Basic " + base64.b64encode(pair.encode()).decode()} if url.username else {}
