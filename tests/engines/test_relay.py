"""What the relay does to bytes, on sockets that a test drives step by step."""

import gzip
import socket
from contextlib import contextmanager

import httpx
import pytest

from perfdoctor.engines.relay import exchange as exchanges
from perfdoctor.engines.relay.exchange import route_of
from perfdoctor.engines.relay.relay import Relay
from perfdoctor.record.errors import UserError
from tests.engines.driving import eventually

CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


class Ends:
    def __init__(self, listener, relay):
        self.listener, self.relay, self.sockets = listener, relay, []

    def send(self, start=b"POST /v1/chat/completions", body=b"{}", headers=b"", host=b"localhost"):
        client = socket.create_connection(("127.0.0.1", httpx.URL(self.relay.url).port), 60)
        self.sockets.append(client)
        length = b"Content-Length: %d\r\n" % len(body) if body else b""
        client.sendall(start + b" HTTP/1.1\r\nHost: " + host + b"\r\n" + length + headers + b"\r\n" + body)
        return client

    def accept(self, until=b"{}"):
        server, _ = self.listener.accept()
        self.sockets.append(server)
        server.settimeout(60)
        return server, read(server, until)


def read(end, until=None):
    """Up to these bytes, or to the end."""
    data = b""
    while (until is None or until not in data) and (more := end.recv(1 << 16)):
        data += more
    return data


@contextmanager
def between(root="http://127.0.0.1:{}"):
    with socket.create_server(("127.0.0.1", 0)) as listener, Relay(root.format(listener.getsockname()[1])) as relay:
        listener.settimeout(60)
        yield (ends := Ends(listener, relay))
    for each in ends.sockets:
        each.close()


@pytest.fixture
def ends():
    with between() as both:
        yield both


def ended(relay):
    [exchange] = relay.arrivals()
    assert eventually(lambda: exchange.ended is not None)
    return exchange


@pytest.mark.parametrize(
    "body", [b'{"a":  1 }', b"\xff\x00 no JSON", gzip.compress(b"{}", mtime=0), b"[" * 100_000 + b"."]
)
def test_a_request_arrives_as_it_was_sent(ends, body):
    headers = b"Authorization: Bearer hush\r\nX-Twice: 1\r\nX-Twice: 2\r\nContent-Encoding: gzip\r\n"
    ends.send(b"POST /a%2Fb/../v1/completions?x=%20+y&x", body, headers)
    head, _, got = ends.accept(body)[1].partition(b"\r\n\r\n")
    start, *lines = head.split(b"\r\n")
    assert (start, got) == (b"POST /a%2Fb/../v1/completions?x=%20+y&x HTTP/1.1", body)
    of_the_connection = {b"Host: 127.0.0.1:%d" % ends.listener.getsockname()[1], b"Connection: close"}
    assert set(lines) - of_the_connection == {*headers.splitlines(), b"Content-Length: %d" % len(body)}


@pytest.mark.parametrize("status", [b"200 OK", b"302 Found", b"418 Odd words", b"503 Service Unavailable"])
def test_a_reply_arrives_as_it_was_sent(ends, status):
    client, body = ends.send(), gzip.compress(b"packed")
    headers = b"Location: /elsewhere\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nContent-Encoding: gzip\r\n"
    headers += b"Content-Length: %d\r\n" % len(body)
    ends.accept()[0].sendall(b"HTTP/1.1 " + status + b"\r\n" + headers + b"\r\n" + body)
    reply = read(client, body)
    assert reply.startswith(b"HTTP/1.1 " + status + b"\r\n" + headers) and reply.endswith(b"\r\n\r\n" + body)
    ends.send()
    assert b"Cookie" not in ends.accept()[1]


@pytest.mark.parametrize(("method", "status"), [(b"HEAD", b"200 OK"), (b"DELETE", b"204 No Content")])
def test_a_reply_without_a_body_leaves_the_connection_usable(ends, method, status):
    client = ends.send(method + b" /api/blobs/x", b"")
    ends.accept(b"\r\n\r\n")[0].sendall(b"HTTP/1.1 " + status + b"\r\n\r\n")
    assert read(client, b"\r\n\r\n").startswith(b"HTTP/1.1 " + status)
    client.sendall(b"GET /next HTTP/1.1\r\nHost: localhost\r\n\r\n")
    ends.accept(b"\r\n\r\n")[0].sendall(b"HTTP/1.1 201 Created\r\nContent-Length: 0\r\n\r\n")
    assert read(client, b"\r\n\r\n").startswith(b"HTTP/1.1 201") and not list(ends.relay.arrivals())


def test_each_piece_arrives_before_the_next_is_sent(ends):
    client = ends.send()
    server, _ = ends.accept()
    server.sendall(CHUNKED)
    assert b"200 OK" in read(client, b"\r\n\r\n")
    for piece in (b"data: half a l", b"ine\n\n", b"\xe2\x82"):
        server.sendall(b"%x\r\n%s\r\n" % (len(piece), piece))
        assert piece in read(client, piece)
    server.sendall(b"0\r\n\r\n")
    assert read(client, b"0\r\n\r\n").endswith(b"0\r\n\r\n")
    exchange = ended(ends.relay)
    assert (exchange.ending, len(list(exchange.take_reads())), exchange.take_body()) == ("answered", 3, {})


@pytest.mark.parametrize("so_far", [b"", CHUNKED, CHUNKED + b"1\r\na\r\n"])
def test_a_client_that_hangs_up_cancels_a_silent_server(ends, so_far):
    client = ends.send()
    server, _ = ends.accept()
    server.sendall(so_far)
    read(client, so_far[-3:])
    client.close()
    assert read(server) == b"" and ended(ends.relay).ending == "abandoned"


def test_a_stream_that_breaks_off_does_not_end_cleanly(ends):
    client = ends.send()
    server, _ = ends.accept()
    server.sendall(CHUNKED + b"4\r\nhalf\r\n")
    server.close()
    assert read(client).endswith(b"half\r\n") and ended(ends.relay).ending == "broken"


def test_a_server_that_is_down_is_a_502(ends):
    client = ends.send()
    ends.accept()[0].close()
    assert read(client, b"}}").startswith(b"HTTP/1.1 502") and ended(ends.relay).ending == "broken"


def test_a_client_that_waits_for_leave_to_send_gets_it(ends):
    client = ends.send(body=b"", headers=b"Expect: 100-continue\r\nContent-Length: 2\r\n")
    assert b"100 Continue" in read(client, b"\r\n\r\n")
    client.sendall(b"{}")
    assert ends.accept()[1].endswith(b"{}")


def test_only_the_one_server_is_reached(ends):
    with socket.create_server(("127.0.0.1", 0)) as other:
        address = b"127.0.0.1:%d" % other.getsockname()[1]
        for target in (b"http://" + address + b"/x", b"//" + address + b"/x", b"/@" + address + b"/x"):
            ends.send(b"POST " + target, host=address)
            assert b"/x HTTP/1.1" in ends.accept()[1]
        assert b" 400 " in read(ends.send(b"CONNECT " + address, b""), b"\r\n")
        other.setblocking(False)
        with pytest.raises(BlockingIOError):
            other.accept()


def test_a_web_pages_name_is_refused_and_a_containers_is_not(ends):
    assert b" 403 " in read(ends.send(host=b"page.example:80"), b"\r\n")
    ends.send(host=b"host.docker.internal:80")
    assert ends.accept()[1].endswith(b"{}")


def test_the_urls_path_is_kept_and_its_password_is_not_lent():
    with between("http://me:hush@127.0.0.1:{}/llm/") as ends:
        ends.send()
        request = ends.accept()[1]
    assert request.startswith(b"POST /llm/v1/chat/completions ") and b"Authorization" not in request


def test_what_is_too_large_to_keep_still_passes(ends, monkeypatch):
    monkeypatch.setattr(exchanges, "MAX_BODY_BYTES", 10)
    monkeypatch.setattr(exchanges, "MAX_UNREAD_BYTES", 10)
    client = ends.send(body=b'{"prompt": "too long"}')
    server, _ = ends.accept(b'long"}')
    server.sendall(CHUNKED)
    for piece in (b"<a>", b"<b>", b"<c>"):
        server.sendall(b"3\r\n%s\r\n" % piece)
        assert piece in read(client, piece)
    server.sendall(b"0\r\n\r\n")
    exchange = ended(ends.relay)
    assert exchange.take_body() is None and [data for _, data in exchange.take_reads()] == [b"<a>"]


def test_a_port_in_use_is_named(ends):
    with pytest.raises(UserError, match=r"Cannot listen on port \d+.*--listen"):
        Relay(ends.relay.url, httpx.URL(ends.relay.url).port)


@pytest.mark.parametrize(
    "path", ["/v1/embeddings", "/api/embed", "/v1/messages/count_tokens", "/tokenize", "/api/show"]
)
def test_other_routes_are_not_timed(path):
    assert route_of("POST", path) is None and route_of("OPTIONS", "/api/chat") is None
