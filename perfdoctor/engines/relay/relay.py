"""Passes requests from a loopback port to one server, and its replies back as they come.

It has a thread of its own, where it only moves and stamps bytes: whoever reads them cannot hold up a token.
"""

import asyncio
import os
import socket
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import suppress

from perfdoctor.engines.relay.destination import Destination
from perfdoctor.engines.relay.exchange import Exchange, route_of
from perfdoctor.engines.relay.messages import Connection, Head, NotHttp
from perfdoctor.engines.relay.passage import Passage, cancel, pipe, refuse
from perfdoctor.record.errors import UserError

_MOST_UNREAD = 1024  # exchanges
_BACKLOG = 1024
_LINGER_SECONDS = 2


class Relay:
    """With `forwards_prompts` off, a request for text is kept from the server, and waits until the relay is closed."""

    def __init__(
        self, root: str, port: int = 0, clock: Callable[[], float] = time.monotonic, forwards_prompts: bool = True
    ) -> None:
        self._clock, self._forwards_prompts = clock, forwards_prompts
        # Called in a thread for each request for text, which waits for it before it goes to the server.
        self.on_arrival: Callable[[Exchange], None] | None = None
        self._arrived: deque[Exchange] = deque(maxlen=_MOST_UNREAD)
        try:
            self._socket = socket.create_server(("127.0.0.1", port), backlog=_BACKLOG)
        except OSError as error:
            why = os.strerror(error.errno) if error.errno else str(error)
            raise UserError(f"Cannot listen on port {port}: {why}. Give --listen a free port, or 0 for any.") from None
        port = self._socket.getsockname()[1]
        # Or a token would wait for the client to acknowledge the one before. Accepted connections inherit this.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.url = f"http://127.0.0.1:{port}"
        self._destination = Destination(root, port)
        self._loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self._loop.run_forever, name="relay", daemon=True)
        self._clients: dict[asyncio.Task[None], Connection] = {}

    def __enter__(self) -> "Relay":
        self._thread.start()
        opening = asyncio.start_server(self._accept, sock=self._socket, backlog=_BACKLOG)
        self._server = asyncio.run_coroutine_threadsafe(opening, self._loop).result()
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

    async def _close(self) -> None:
        self._server.close()
        while tasks := asyncio.all_tasks() - {asyncio.current_task()}:
            for client in self._clients.values():
                client.abort()
            await cancel(*tasks)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        client = Connection(reader, writer)
        task = asyncio.create_task(self._serve(client))
        self._clients[task] = client
        task.add_done_callback(self._clients.pop)

    async def _serve(self, client: Connection) -> None:
        try:
            with suppress(OSError, EOFError):
                while await self._pass_next_request(client):
                    pass
            # Closing with a request half read would reset the connection, and the client could lose its reply.
            client.stop_sending()
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(pipe(client, None), _LINGER_SECONDS)
        finally:
            client.close()

    async def _pass_next_request(self, client: Connection) -> bool:
        """Return whether another request may follow."""
        try:
            request = await client.read_head()
        except NotHttp as error:
            await refuse(client, 400, f"the request cannot be read, as {error}. The relay's address is {self.url}")
            return False
        if request.words[0] == "CONNECT":
            await refuse(client, 400, "it is no proxy. Give it to the client as the server's address")
            return False
        exchange = _exchange_for(request, self._clock())
        passage = Passage(client, request, exchange, self._clock)
        try:
            if exchange:
                self._arrived.append(exchange)
                if not self._forwards_prompts:
                    await passage.hold()
                    return False
                if self.on_arrival:
                    await asyncio.to_thread(self.on_arrival, exchange)
            return await passage.forward(self._destination)
        finally:
            passage.end("abandoned")


def _exchange_for(request: Head, at: float) -> Exchange | None:
    """None for a request that is not timed."""
    method, target, _ = request.words
    route = route_of(method, target.partition("?")[0])
    if route is None:
        return None
    agent = request.value("User-Agent").encode("latin-1").decode(errors="replace")
    key = request.value("Authorization").removeprefix("Bearer ") or request.value("X-Api-Key")
    return Exchange(route, at, agent, key, encoding=request.value("Content-Encoding").lower())
