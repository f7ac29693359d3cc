"""One request on its way to the server, and the reply on its way back."""

import asyncio
import http.client
import json
import math
from collections.abc import Callable
from contextlib import suppress

from perfdoctor.engines.relay.destination import Destination
from perfdoctor.engines.relay.exchange import Exchange
from perfdoctor.engines.relay.messages import Body, Connection, Head, NotHttp
from perfdoctor.record.relayed import Ending

_SWITCHING_PROTOCOLS = 101
_WITHOUT_BODY = (204, 304)
_LOST = (OSError, EOFError, NotHttp, asyncio.TimeoutError, http.client.HTTPException)


class Passage:
    """`exchange` is given for a request that is timed, and is filled in as the bytes pass."""

    def __init__(
        self, client: Connection, request: Head, exchange: Exchange | None, clock: Callable[[], float]
    ) -> None:
        self._client, self._request, self._exchange, self._clock = client, request, exchange, clock
        self._body = Body.after(request, unstated_length=0)
        self._is_answering = False

    async def hold(self) -> None:
        """Read the request, and leave it unanswered until its client hangs up."""
        if "100-continue" in self._request.options("Expect"):
            await self._client.send(b"HTTP/1.1 100 Continue\r\n\r\n")
        await self._upload(None)
        await pipe(self._client, None)

    async def forward(self, destination: Destination) -> bool:
        """Return whether the client's connection can carry another request."""
        try:
            # One for each request, as llama-server can drop a reused connection after a stream.
            server = await destination.connect()
        except _LOST as error:
            return await self._give_up(error)
        upload = asyncio.create_task(self._send_request(server, destination.addressed(self._request)))
        hang_up = asyncio.create_task(self._pass_on_hang_up(server, upload))
        try:
            reply = await self._pass_reply_head(server)
            if _status(reply) == _SWITCHING_PROTOCOLS:
                await cancel(hang_up, upload)
                await asyncio.gather(pipe(self._client, server), pipe(server, self._client))
                return False
            if not await self._pass_reply_body(server, reply) or reply.is_last or self._request.is_last:
                return False
            server.abort()
            return await upload  # a server may answer before it has read the whole request
        except _LOST as error:
            return await self._give_up(error)
        finally:
            server.abort()
            await cancel(hang_up, upload)

    def end(self, ending: Ending) -> None:
        """Only the first call counts."""
        if self._exchange and self._exchange.ended is None:
            self._exchange.ending = ending
            self._exchange.ended = self._clock()

    async def _send_request(self, server: Connection, head: Head) -> bool:
        await server.send(bytes(head))
        return await self._upload(server)

    async def _upload(self, server: Connection | None) -> bool:
        """Read the request's body, even if the server no longer listens. Return whether it came whole."""
        exchange = self._exchange
        with suppress(OSError, EOFError):
            async for raw, content in self._client.read_body(self._body):
                if exchange:
                    exchange.add_body(content)
                    exchange.sent = self._body.is_whole
                if server:
                    await server.send(raw)
        if exchange:
            exchange.sent = self._body.is_whole
        return self._body.is_whole

    async def _pass_on_hang_up(self, server: Connection, upload: "asyncio.Task[bool]") -> None:
        """A server cancels a request when it reads the end of the connection."""
        with suppress(OSError):
            if await upload and await self._client.has_more():
                return
        self.end("abandoned")
        server.stop_sending()

    async def _pass_reply_head(self, server: Connection) -> Head:
        """Pass on any interim replies, such as 100 Continue, and then the head of the real one."""
        while True:
            reply = await server.read_head()
            status = _status(reply)
            self._is_answering = status >= 200 or status == _SWITCHING_PROTOCOLS
            if self._is_answering and self._exchange:
                self._exchange.status = status
                self._exchange.reply_encoding = reply.value("Content-Encoding").lower()
            await self._client.send(bytes(reply))
            if self._is_answering:
                return reply

    async def _pass_reply_body(self, server: Connection, reply: Head) -> bool:
        """Return whether the client got all of it, and can tell that without the connection being closed."""
        has_none = self._request.words[0] == "HEAD" or _status(reply) in _WITHOUT_BODY
        body = Body(0) if has_none else Body.after(reply, unstated_length=math.inf)
        async for raw, content in server.read_body(body):
            if self._exchange and content:
                self._exchange.add_read(self._clock(), content)
            if not await self._client.send(raw):
                return False
        self.end("answered")
        return body.is_whole

    async def _give_up(self, error: Exception) -> bool:
        """An answer that has begun gets no last chunk, so that half of one does not pass for a whole one."""
        self.end("broken")
        if not self._is_answering:
            why = f"the server gave no reply ({type(error).__name__}). Check that it is running"
            await refuse(self._client, 502, why)
        return False


async def refuse(client: Connection, status: int, why: str) -> None:
    body = json.dumps({"error": {"message": f"perfdoctor's relay: {why}.", "type": "relay"}})
    headers = f"Content-Type: application/json\r\nContent-Length: {len(body)}\r\nConnection: close\r\n"
    await client.send(f"HTTP/1.1 {status} {http.client.responses[status]}\r\n{headers}\r\n{body}".encode())


async def pipe(source: Connection, sink: Connection | None) -> None:
    """Pass on all that `source` sends, and then its end. Without a sink, it is read and dropped."""
    with suppress(OSError):
        async for raw, _ in source.read_body(Body(math.inf)):
            if sink and not await sink.send(raw):
                break
    if sink:
        sink.stop_sending()


async def cancel(*tasks: "asyncio.Task[object]") -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)


def _status(reply: Head) -> int:
    version, status, _ = reply.words
    if not (version.startswith("HTTP/") and len(status) == 3 and status.isascii() and status.isdigit()):
        raise NotHttp("it has no status")
    return int(status)
