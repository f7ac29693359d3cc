import contextlib
import os

import pytest

from perfdoctor.demo.model import TINY_VOCAB, write_model
from tests.least_work import ending_after
from tests.ollama_real import ollama_program, serving

ONE_THREAD = "PARAMETER num_thread 1"
THINKS = """{{ range .Messages }}{{ .Role }}: {{ if .Thinking }}<think>{{ .Thinking }}</think>{{ end }}{{ .Content }}
{{ end }}assistant: {{ if .Think }}<think>{{ end }}"""


@pytest.fixture(scope="package")
def store(model, tiny_model, tmp_path_factory):
    """Filled by a real Ollama, and never written to again."""
    folder = tmp_path_factory.mktemp("ollama")
    with serving(folder / "store", folder) as server:
        server.create("small:1b", tiny_model, ONE_THREAD)
        server.create("other", write_model(folder / "other.gguf", vocab=TINY_VOCAB + 64), ONE_THREAD)
        server.create("plain", tiny_model)
        server.create("thinker", tiny_model, ONE_THREAD, f'TEMPLATE """{THINKS}"""')
        server.create("unsorted", model, ONE_THREAD, "PARAMETER top_k 0")
        server.create("trickle", tiny_model, ONE_THREAD, "PARAMETER num_batch 2")
        server.create("narrow", tiny_model, ONE_THREAD, "PARAMETER num_ctx 256")
        stub = {"model": "far", "from": "big", "remote_host": server.url, "stream": False}
        server.post("/api/create", **stub).raise_for_status()
    # A server that may prune deletes this as it starts.
    (folder / "store/blobs" / f"sha256-{'0' * 64}").write_text("unused")
    return folder / "store"


@pytest.fixture(autouse=True)
def installed(request, monkeypatch):
    if request.node.get_closest_marker("engines"):
        monkeypatch.setenv("PATH", f"{ollama_program().parent}{os.pathsep}{os.environ['PATH']}")
        monkeypatch.setenv("OLLAMA_MODELS", str(request.getfixturevalue("store")))


@pytest.fixture(autouse=True)
def least_work():
    with ending_after(blocks=3):
        yield


@pytest.fixture
def users_server(store, tmp_path, monkeypatch):
    with contextlib.ExitStack() as stack:

        def start(**variables):
            server = stack.enter_context(serving(store, tmp_path, **variables))
            monkeypatch.setenv("OLLAMA_HOST", server.env["OLLAMA_HOST"])
            return server

        yield start
