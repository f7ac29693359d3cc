"""What the relay does to bytes, on sockets that a test drives step by step."""

import gzip
import json
import socket
from contextlib import contextmanager

import httpx
import pytest

from perfdoctor.engines.relay import exchange as exchanges
from perfdoctor.engines.relay.compression import zstd
from perfdoctor.engines.relay.exchange import route_of
from perfdoctor.engines.relay.relay import Relay
from perfdoctor.record.errors import UserError
from tests.engines.driving import eventually

EMPTY = b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


class Ends:
    def __init__(self, listener, relay):
        self.listener, self.relay, self.sockets = listener, relay, []

    @property
    def port(self):
        return httpx.URL(self.relay.url).port

    def send_bytes(self, data):
        client = socket.create_connection(("127.0.0.1", self.port), 60)
        self.sockets.append(client)
        client.sendall(data)
        return client

    def send(self, start=b"POST /v1/chat/completions", body=b"{}", headers=b"", host=b"localhost"):
        length = b"Content-Length: %d\r\n" % len(body) if body else b""
        return self.send_bytes(start + b" HTTP/1.1\r\nHost: " + host + b"\r\n" + length + headers + b"\r\n" + body)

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
def between(root="http://127.0.0.1:{}", **how):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(60)
        with Relay(root.format(listener.getsockname()[1]), **how) as relay:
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
    "body", [b'{"a":  1 }', b"\xff\x00 no JSON", gzip.compress(b"{}", mtime=0), b"[" * 100_000 + b"."], ids=len
)
def test_a_request_arrives_as_it_was_sent(ends, body):
    headers = b"Authorization: Bearer hush\r\nX-Twice: 1\r\nX-Twice: 2\r\nContent-Encoding: gzip\r\n"
    ends.send(b"POST /a%2Fb/../v1/completions?x=%20+y&x", body, headers)
    head, _, got = ends.accept(body)[1].partition(b"\r\n\r\n")
    start, *lines = head.split(b"\r\n")
    assert (start, got) == (b"POST /a%2Fb/../v1/completions?x=%20+y&x HTTP/1.1", body)
    assert lines == [b"Host: localhost", b"Content-Length: %d" % len(body), *headers.splitlines()]


ODD_HEADERS = [
    "X-Title: Café".encode("latin-1"),
    "X-Title: Café 日本".encode(),
    b"X-All: " + bytes(range(0x80, 0x100)),
    b"x-lOwEr:no space\r\nX-Padded:   a \t\r\nX-Empty:",
    b"X-Folded: a\r\n b",
    b"Not a token : 1",
    b"Connection: keep-alive, X-Hop\r\nX-Hop: 1\r\nKeep-Alive: timeout=5",
    b"X-Long: " + b"a" * 100_000,
]


@pytest.mark.parametrize("header", ODD_HEADERS, ids=range(len(ODD_HEADERS)))
def test_header_bytes_pass_unchanged_both_ways(ends, header):
    request = b"POST /api/chat HTTP/1.1\r\n" + header + b"\r\nHost: localhost\r\nContent-Length: 2\r\n\r\n{}"
    reply = b"HTTP/1.1 200 Tr\xe8s bien\r\n" + header + b"\r\nContent-Length: 4\r\n\r\ndone"
    client = ends.send_bytes(request)
    server, got = ends.accept()
    server.sendall(reply)
    assert (got, read(client, b"done")) == (request, reply)


@pytest.mark.parametrize(
    "sent",
    [
        b"POST /api/chat HTTP/1.0\r\nContent-Length: 2\r\n\r\n{}",
        b"POST /api/chat HTTP/1.1\nHost: a\nHost: b\nContent-Length: 2\n\n{}",
        b"POST /api/chat HTTP/1.1\r\nContent-Length: two\r\n\r\n{}",
        b"POST /api/chat HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\nzz\r\n{}",
        b"BREW /caf\xe9 x HTTP/9\r\nContent-Length: 2\r\n\r\n{}",
    ],
)
def test_an_odd_request_is_left_to_the_server_to_judge(ends, sent):
    client = ends.send_bytes(sent)
    server, got = ends.accept()
    server.sendall(refusal := b"HTTP/1.1 400 Bad Request\r\nConnection: close\r\n\r\nNo.")
    server.close()
    assert (got, read(client)) == (sent, refusal)


def test_a_client_that_speaks_tls_is_told_the_address(ends):
    reply = read(ends.send_bytes(b"\x16\x03\x01\x02\x00"))
    assert reply.startswith(b"HTTP/1.1 400") and ends.relay.url.encode() in reply


def test_a_chunked_request_is_read_and_the_one_behind_it_waits_its_turn(ends):
    first = b"POST /api/chat HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n"
    first += b'3;x=y\r\n{"a\r\n4\r\n":1}\r\n0\r\nSum: 7\r\n\r\n'
    client = ends.send_bytes(first + (second := b"GET /next HTTP/1.1\r\n\r\n"))
    server, got = ends.accept(b"7\r\n\r\n")
    server.sendall(EMPTY)
    assert (got, ends.accept(b"\r\n\r\n")[1], read(client, EMPTY)) == (first, second, EMPTY)
    assert ended(ends.relay).take_body() == {"a": 1}


def test_a_refusal_before_the_body_is_read_reaches_the_client(ends):
    client = ends.send(body=b"", headers=b"Content-Length: 3000000\r\n")
    server, _ = ends.accept(b"\r\n\r\n")
    server.sendall(refusal := b"HTTP/1.1 401 Unauthorized\r\nContent-Length: 0\r\n\r\n")
    assert read(server) == b""
    client.sendall(bytes(3_000_000) + b"GET /next HTTP/1.1\r\n\r\n")
    assert read(client, refusal) == refusal and ends.accept(b"\r\n\r\n")[1].startswith(b"GET /next ")


def test_a_client_that_closes_only_its_sending_half_gets_its_reply(ends):
    client = ends.send(b"GET /api/version", b"")
    client.shutdown(socket.SHUT_WR)
    ends.accept(None)[0].sendall(EMPTY)
    assert read(client) == EMPTY


def test_a_websocket_is_tunnelled_untimed(ends):
    handshake = b"Connection: Upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: a2V5\r\n"
    client = ends.send(b"GET /v1/realtime", b"", handshake)
    server, got = ends.accept(b"\r\n\r\n")
    server.sendall(greeting := b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\n\r\n\x81\x02hi")
    assert handshake in got and read(client, greeting) == greeting
    for frame in (b"\r\n\r\n.", b"\x82" + bytes(range(256)) * 100 + b"end", b"POST /api/chat HTTP/1.1\r\n\r\n"):
        for sender, receiver in ((client, server), (server, client)):
            sender.sendall(frame)
            assert read(receiver, frame) == frame
    server.close()
    assert read(client) == b"" and not list(ends.relay.arrivals())


def test_an_upgrade_that_the_server_ignores_is_an_ordinary_request(ends):
    client = ends.send(headers=b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n")
    ends.accept()[0].sendall(EMPTY)
    assert read(client, EMPTY) == EMPTY and ended(ends.relay).status == 200


def test_compressed_bodies_are_read_and_pass_as_they_were(ends):
    asked, answered = zstd.compress(json.dumps({"input": "a" * 999}).encode()), gzip.compress(b"data: [DONE]\n")
    client = ends.send(b"POST /v1/responses", asked, b"Content-Encoding: zstd\r\n")
    server, got = ends.accept(asked)
    server.sendall(reply := b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\n" + answered)
    server.close()
    assert got.endswith(b"\r\n\r\n" + asked) and read(client) == reply
    exchange = ended(ends.relay)
    assert exchange.take_body() == {"input": "a" * 999}
    assert b"".join(data for _, data in exchange.take_reads()) == b"data: [DONE]\n"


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


def test_a_client_that_waits_for_leave_to_send_gets_the_servers(ends):
    client = ends.send(body=b"", headers=b"Expect: 100-continue\r\nContent-Length: 2\r\n")
    server, _ = ends.accept(b"\r\n\r\n")
    server.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    assert b"100 Continue" in read(client, b"\r\n\r\n")
    client.sendall(b"{}")
    assert read(server, b"{}") == b"{}"
    server.sendall(EMPTY)
    assert read(client, EMPTY) == EMPTY and ended(ends.relay).status == 200


def test_a_prompt_that_is_held_back_is_read_and_never_reaches_the_server():
    with between(forwards_prompts=False) as ends:
        client = ends.send(body=b"", headers=b"Expect: 100-continue\r\nContent-Length: 2\r\n")
        assert b"100 Continue" in read(client, b"\r\n\r\n")
        client.sendall(b"{}")
        [exchange] = ends.relay.arrivals()
        assert eventually(lambda: exchange.sent) and exchange.take_body() == {}
        ends.send(b"GET /v1/models", b"")
        assert ends.accept(b"\r\n\r\n")[1].startswith(b"GET /v1/models ")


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


@pytest.mark.parametrize(
    ("server", "sent", "arrives"),
    [
        ("127.0.0.1", ("127.0.0.1:{relay}", "http://127.0.0.1:{relay}"), None),
        ("127.0.0.1", ("localhost:{relay}", "http://localhost:{relay}"), None),
        (
            "localhost",
            ("127.0.0.1:{relay}", "HTTP://127.0.0.1:{relay}"),
            ("localhost:{own}", "HTTP://127.0.0.1:{relay}"),
        ),
        ("127.0.0.1", ("page.example:{relay}", "http://page.example:{relay}"), None),
        ("127.0.0.1", ("host.docker.internal:{relay}", "null"), None),
        ("localhost", ("localhost.:{relay}", "null"), None),
        ("localhost", ("127.0.0.1:1", "http://127.0.0.1:1"), None),
        ("localhost", ("127.0.0.1:{relay}", "http://127.0.0.1:{relay}"), ("localhost:{own}", "http://localhost:{own}")),
        ("localhost", ("127.0.0.1:{relay}", "http://localhost:1"), ("localhost:{own}", "http://localhost:1")),
    ],
)
def test_only_the_relays_own_address_becomes_the_servers(server, sent, arrives):
    with between(f"http://{server}:{{}}") as ends:
        ports = {"relay": ends.port, "own": ends.listener.getsockname()[1]}
        host, origin, *wanted = (each.format(**ports).encode() for each in (*sent, *(arrives or sent)))
        ends.send(host=host, headers=b"Origin: " + origin + b"\r\n")
        lines = ends.accept()[1].split(b"\r\n")
    assert [each for each in lines if each.startswith((b"Host", b"Origin"))] == [
        b"Host: " + wanted[0],
        b"Origin: " + wanted[1],
    ]


@pytest.mark.parametrize("scheme", ["http", "https"])
def test_a_distant_server_is_reached_through_the_users_proxy(monkeypatch, scheme):
    with socket.create_server(("127.0.0.1", 0)) as proxy:
        proxy.settimeout(60)
        address = f"me:hush@127.0.0.1:{proxy.getsockname()[1]}"
        monkeypatch.setattr("urllib.request.getproxies", lambda: {scheme: address})
        monkeypatch.setattr("urllib.request.proxy_bypass", lambda _: False)
        with Relay(f"{scheme}://llm.invalid/x") as relay:
            ends = Ends(proxy, relay)
            client = ends.send(b"GET /v1/models", b"", host=b"host.docker.internal:%d" % ends.port)
            server, got = ends.accept(b"\r\n\r\n")
            server.close()
            assert read(client).startswith(b"HTTP/1.1 502")
            client.close()
    assert got.startswith(b"GET http://llm.invalid/x/v1/models " if scheme == "http" else b"CONNECT llm.invalid:443 ")
    assert b"Proxy-Authorization: Basic bWU6aHVzaA==\r\n" in got and b"docker" not in got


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
