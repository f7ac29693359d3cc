"""The one server behind a relay: how to reach it, and how a request to the relay is addressed to it."""

import asyncio
import http.client
import re
import socket
import ssl
from urllib.parse import SplitResult, quote, urlsplit

from perfdoctor.engines.http.urls import is_local
from perfdoctor.engines.http.wire import basic_authorisation, proxy_for
from perfdoctor.engines.relay.messages import Connection, Head

_CONNECT_SECONDS = 15
_ABSOLUTE = re.compile(r"(?i)^[a-z]+://[^/?]*/?")


class Destination:
    def __init__(self, root: str, relay_port: int) -> None:
        url = urlsplit(root)
        self._scheme, self._name = url.scheme, url.hostname or ""
        self._port = url.port or (443 if url.scheme == "https" else 80)
        # A password in the URL would otherwise be lent to every user of this machine.
        self._host = url.netloc.rpartition("@")[2]
        if not self._host.isascii():
            self._host = f"{self._name.encode('idna').decode()}:{self._port}"
        self._prefix = quote(url.path.rstrip("/"), safe="/%:@!$&'()*+,;=")
        self._is_local = is_local(root)
        self._relay_port = relay_port
        self._tls = ssl.create_default_context() if url.scheme == "https" else None
        self._proxy = proxy_for(root)

    async def connect(self) -> Connection:
        return Connection(*await asyncio.wait_for(self._open(), _CONNECT_SECONDS))

    def addressed(self, request: Head) -> Head:
        """Return the request as its client would have sent it straight to the server, which then judges it."""
        host = request.value("Host")
        if self._is_name_of_relay_alone(host) and len(request.values("Host")) == 1:
            if request.value("Origin") == f"http://{host}":
                request = request.with_header("Origin", f"{self._scheme}://{self._host}")
            request = request.with_header("Host", self._host)
        if self._proxy and not self._tls:
            for name, value in basic_authorisation(self._proxy, "Proxy-Authorization").items():
                request = request.with_header(name, value)
            return request.with_target(f"http://{self._host}{self._path(request)}")
        return request.with_target(self._path(request)) if self._prefix else request

    def _path(self, request: Head) -> str:
        """A client that takes the relay for a proxy names a host too, which is not heeded."""
        return f"{self._prefix}/{_ABSOLUTE.sub('/', request.words[1]).removeprefix('/')}"

    def _is_name_of_relay_alone(self, host: str) -> bool:
        """Whether this Host is the relay's address under a name that is not the server's too."""
        name, colon, port = host.lower().partition(":")
        if (port if colon else "80") != str(self._relay_port) or name == self._name:
            return False
        if self._name == "127.0.0.1":  # the relay's address too, so every name of the relay reaches the server
            return False
        # A container calls this machine host.docker.internal. A server on this machine judges that name itself.
        return name in ("127.0.0.1", "localhost") or (name.endswith(".internal") and not self._is_local)

    async def _open(self) -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
        if not self._proxy:
            # Windows takes seconds to refuse the one of localhost's two addresses where nothing listens.
            delay = 0.05 if self._name == "localhost" else None
            return await asyncio.open_connection(self._name, self._port, ssl=self._tls, happy_eyeballs_delay=delay)
        if not self._tls:
            return await asyncio.open_connection(self._proxy.hostname, self._proxy.port or 80)
        tunnel = await asyncio.to_thread(self._tunnel, self._proxy)
        return await asyncio.open_connection(sock=tunnel, ssl=self._tls, server_hostname=self._name)

    def _tunnel(self, proxy: SplitResult) -> socket.socket:
        connection = http.client.HTTPConnection(proxy.hostname or "", proxy.port or 80, timeout=_CONNECT_SECONDS)
        connection.set_tunnel(self._name, self._port, basic_authorisation(proxy, "Proxy-Authorization"))
        connection.connect()
        tunnel: socket.socket = connection.sock
        return tunnel
