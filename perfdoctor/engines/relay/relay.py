"""Passes requests from a loopback port to one server, and its replies back as they come.

It has a thread of its own, where it only moves and stamps bytes: whoever reads them cannot hold up a token.
"""

import asyncio
import ipaddress
import logging
import os
import socket
import threading
import time
import urllib.request
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from urllib.parse import urlsplit

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from perfdoctor.engines.http.urls import is_local
from perfdoctor.engines.relay.exchange import Exchange, route_of
from perfdoctor.record.errors import UserError

_CONNECT_SECONDS = 15
_MOST_UNREAD = 1024  # exchanges
_LONGEST_HEADER = 1 << 16
_OF_ONE_CONNECTION = {"connection", "keep-alive", "proxy-connection", "proxy-authorization", "proxy-authenticate"}
_OF_ONE_CONNECTION |= {"te", "trailer", "transfer-encoding", "upgrade", "host", "expect"}
_NOT_ADDED = ("Accept", "Accept-Encoding", "User-Agent", "Content-Type")


class Relay:
    """With `forwards_prompts` off, a request for text is kept from the server, and waits until the relay is closed."""

    def __init__(
        self, root: str, port: int = 0, clock: Callable[[], float] = time.monotonic, forwards_prompts: bool = True
    ) -> None:
        parts = urlsplit(root)
        # A password in the URL would otherwise be lent to every user of this machine.
        self._root = str(URL(f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}")).rstrip("/")
        direct = is_local(root) or urllib.request.proxy_bypass(parts.hostname or "")
        proxy = None if direct else urllib.request.getproxies().get(parts.scheme)
        self._proxy = proxy and (proxy if "://" in proxy else f"http://{proxy}")
        self._clock, self._forwards_prompts = clock, forwards_prompts
        self._arrived: deque[Exchange] = deque(maxlen=_MOST_UNREAD)
        self._handlers: set[asyncio.Task[object] | None] = set()
        try:
            self._socket = socket.create_server(("127.0.0.1", port), backlog=1024)
        except OSError as error:
            why = os.strerror(error.errno) if error.errno else str(error)
            raise UserError(f"Cannot listen on port {port}: {why}. Give --listen a free port, or 0 for any.") from None
        self.url = f"http://127.0.0.1:{self._socket.getsockname()[1]}"
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="relay", daemon=True)

    def __enter__(self) -> "Relay":
        self._thread.start()
        asyncio.run_coroutine_threadsafe(self._open(), self._loop).result()
        return self

    def __exit__(self, *_: object) -> None:
        asyncio.run_coroutine_threadsafe(self._close(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join()
        self._loop.close()

    def arrivals(self) -> Iterator[Exchange]:
        """The requests for text that have come since this was last called."""
        for _ in range(len(self._arrived)):
            yield self._arrived.popleft()

    async def _open(self) -> None:
        self._session = aiohttp.ClientSession(
            # llama-server can drop a reused connection after a stream.
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=_NOT_ADDED,
            auto_decompress=False,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )
        silent = logging.Logger("relay", logging.CRITICAL + 1)  # aiohttp quotes a request that it cannot read
        server = web.Server(
            self._handle,
            handler_cancellation=True,
            auto_decompress=False,
            access_log=None,
            logger=silent,
            max_line_size=_LONGEST_HEADER,
            max_field_size=_LONGEST_HEADER,
        )
        self._runner = web.ServerRunner(server, shutdown_timeout=0.1)
        await self._runner.setup()
        await web.SockSite(self._runner, self._socket, backlog=1024).start()

    async def _close(self) -> None:
        for handler in filter(None, list(self._handlers)):
            handler.cancel()
        await self._runner.cleanup()
        await self._session.close()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        if request.method == "CONNECT" or not request.rel_url.raw_path.startswith("/"):
            return _refusal(400, "it is no proxy. Give it to the client as the server's address")
        if not _means_this_machine(request.headers.get("Host", "localhost")):
            return _refusal(403, "it answers only to a local name. Address it as 127.0.0.1")
        route, headers = route_of(request.method, request.rel_url.raw_path), request.headers
        exchange = route and Exchange(route, self._clock(), headers.get("User-Agent", ""))
        if exchange:
            exchange.key = headers.get("Authorization", "").removeprefix("Bearer ") or headers.get("X-Api-Key", "")
            self._arrived.append(exchange)
        self._handlers.add(handler := asyncio.current_task())
        try:
            if headers.get("Expect", "").lower() == "100-continue" and request.transport:
                request.transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
            if exchange and not self._forwards_prompts:
                async for _ in _body(request, exchange):
                    pass
                await asyncio.Event().wait()
            return await self._forward(request, exchange)
        except asyncio.CancelledError:
            if exchange:
                exchange.ending = "abandoned"
            raise
        finally:
            self._handlers.discard(handler)
            if exchange:
                exchange.ended = self._clock()

    async def _forward(self, request: web.BaseRequest, exchange: Exchange | None) -> web.StreamResponse:
        response = None
        try:
            # Leaving this block early closes the connection, which is how a server learns that nobody listens.
            async with self._session.request(
                request.method,
                URL(self._root + _path_and_query(request), encoded=True),
                headers=_end_to_end(request.headers),
                data=_body(request, exchange) if request.body_exists else None,
                allow_redirects=False,
                proxy=self._proxy,
            ) as reply:
                if exchange:
                    exchange.status = reply.status
                response = web.StreamResponse(
                    status=reply.status, reason=reply.reason, headers=_end_to_end(reply.headers)
                )
                await response.prepare(request)
                async for data in reply.content.iter_any():
                    at = self._clock()
                    await response.write(data)
                    if exchange:
                        exchange.add_read(at, data)
                return response
        except (aiohttp.ClientError, aiohttp.http.HttpProcessingError, OSError, asyncio.TimeoutError) as error:
            client = request.transport
            if exchange:
                exchange.ending = "broken" if client and not client.is_closing() else "abandoned"
            if response is None:
                return _refusal(502, f"the server gave no reply ({type(error).__name__}). Check that it is running")
            if client:
                client.close()  # with no last chunk, so that half an answer does not pass for a whole one
            return response


async def _body(request: web.BaseRequest, exchange: Exchange | None) -> AsyncIterator[bytes]:
    async for data in request.content.iter_any():
        if exchange:
            exchange.add_body(data)
            exchange.sent = request.content.at_eof()
        yield data
    if exchange:
        exchange.sent = True


def _path_and_query(request: web.BaseRequest) -> str:
    """A client that takes this for a proxy names a host too, which is not heeded."""
    return request.raw_path if request.raw_path.startswith("/") else request.rel_url.raw_path_qs


def _end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    named = {name.strip().lower() for line in headers.getall("Connection", ()) for name in line.split(",")}
    left_out = _OF_ONE_CONNECTION | (named - {"content-length"})
    return CIMultiDict((name, value) for name, value in headers.items() if name.lower() not in left_out)


def _means_this_machine(host: str) -> bool:
    """Ollama refuses a web page whose own name has been pointed at loopback. It no longer sees that name, so we do."""
    try:
        name = urlsplit(f"//{host}").hostname or ""
        return is_local(f"//{host}") or name.endswith((".internal", ".local")) or bool(ipaddress.ip_address(name))
    except ValueError:
        return False


def _refusal(status: int, why: str) -> web.Response:
    return web.json_response({"error": {"message": f"perfdoctor's relay: {why}.", "type": "relay"}}, status=status)
