"""The same request, sent straight to a real server and through the relay, gets the same answer.

The names and addresses here are only text in a header. Every connection goes to a server of the test's own.
"""

import gzip
import http.client
import socket
from urllib.parse import urlsplit

import pytest

from perfdoctor.engines.relay.compression import zstd
from perfdoctor.engines.relay.relay import Relay
from tests.ollama_real import serving
from tests.watch.relayed.real import llama_server

pytestmark = pytest.mark.engines

NAMES = [
    *("127.0.0.1", "localhost", "LOCALHOST", "localhost.", "a.localhost", "[::1]", "0.0.0.0", "127.9.9.9"),
    *("203.0.113.7", "[2001:db8::1]", "10.1.2.3", "page.example", "a.local", "a.local.", "host.docker.internal"),
    *(socket.gethostname(), "", "caf\xe9", "a b"),
]
ORIGINS = ["http://127.0.0.1:{port}", "http://localhost:3000", "http://page.example", "null"]
GET = "GET /v1/models HTTP/1.1\r\n"
OURS = "Host: 127.0.0.1:{port}\r\n"


def posted(encoding, body):
    head = f"POST /v1/responses HTTP/1.1\r\n{OURS}Content-Encoding: {encoding}\r\nContent-Length: {len(body)}\r\n\r\n"
    return head + body.decode("latin-1")


REQUESTS = [
    *(f"{GET}Host: {name}{port}\r\n\r\n" for name in NAMES for port in ("", ":{port}")),
    *(f"{GET}{OURS}Origin: {origin}\r\n\r\n" for origin in ORIGINS),
    *(f"OPTIONS /v1/models HTTP/1.1\r\n{OURS}Origin: {origin}\r\n\r\n" for origin in ORIGINS),
    GET + "Host: page.example:{port}\r\nOrigin: http://page.example:{port}\r\n\r\n",
    GET + "Host: localhost:{port}\r\nOrigin: http://localhost:{port}\r\n\r\n",
    GET + "Host: localhost:{port}\r\nOrigin: HTTP://LOCALHOST:{port}\r\n\r\n",
    GET + "Host: localhost:{port}\r\nOrigin: https://localhost:{port}\r\n\r\n",
    "OPTIONS /v1/models HTTP/1.1\r\nHost: localhost:{port}\r\nOrigin: http://localhost:{port}\r\n\r\n",
    f"{GET}\r\n",
    f"{GET}{OURS}Host: page.example\r\n\r\n",
    f"{GET}{OURS}X-Title: Caf\xe9\r\n\r\n",
    f"{GET}{OURS}X-Long: {'a' * 100_000}\r\n\r\n",
    f"{GET}{OURS}Connection: Upgrade\r\nUpgrade: h2c\r\n\r\n",
    "GET /v1/models HTTP/1.0\r\n\r\n",
    f"GET http://page.example/v1/models HTTP/1.1\r\n{OURS}\r\n",
    posted("zstd", zstd.compress(b'{"model": "none", "input": 1}')),
    posted("gzip", gzip.compress(b'{"model": "none", "input": 1}', mtime=0)),
]


def answer(url, request):
    port = urlsplit(url).port
    with socket.create_connection(("127.0.0.1", port), 60) as client:
        client.sendall(request.replace("{port}", str(port)).encode("latin-1"))
        with http.client.HTTPResponse(client) as response:
            response.begin()
            return response.status, [name for name, _ in response.getheaders()]


def statuses_alike(url):
    with Relay(url) as relay:
        direct = {request: answer(url, request) for request in REQUESTS}
        assert {request: answer(relay.url, request) for request in REQUESTS} == direct
    return {request: status for request, (status, _) in direct.items()}


def test_ollama_admits_the_same_requests(tmp_path):
    with serving(tmp_path / "store", tmp_path) as running:
        statuses = statuses_alike(running.url)
    hosts = ("localhost.", "203.0.113.7", socket.gethostname())
    assert [statuses[f"{GET}Host: {host}\r\n\r\n"] for host in hosts] == [403, 403, 200]


def test_llama_server_admits_the_same_requests(b9222, tiny_model):
    with llama_server(b9222, tiny_model, "-c", 256) as url:
        statuses = statuses_alike(url)
    assert statuses[f"{GET}Host: page.example\r\n\r\n"] == statuses[f"{GET}\r\n"] == 200
