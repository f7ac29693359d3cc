"""`watch` on a scripted server."""

import json
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import psutil
import pytest

from perfdoctor.engines.running.target import Target, find_target
from perfdoctor.record.errors import UserError
from perfdoctor.record.store import open_recording
from perfdoctor.watch import watcher as watching
from perfdoctor.watch.watcher import Watcher
from perfdoctor.workloads.profiles import load_profile

PROPS = {"default_generation_settings": {"n_ctx": 512, "params": {"top_k": 7, "stream": False}}}
SLOT = {"id": 0, "id_task": 1, "is_processing": True, "params": {"top_k": 0}}


class Scripted(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.routes, self.asked, self.status = {}, [], 404
        self.url = f"http://127.0.0.1:{self.server_port}"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def end(self):
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        self.send_response(200 if self.path in self.server.routes else self.server.status)
        self.end_headers()
        self.wfile.write(json.dumps(self.server.routes.get(self.path)).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(watching, "_POLL_SECONDS", 0)
    monkeypatch.setattr(watching, "_RETRY_SECONDS", 0)
    scripted = Scripted()
    yield scripted
    scripted.end()


def watched_until_it_ends(server, folder):
    Watcher(Target(server.url)).watch(folder, 120, lambda *_: server.end())
    return open_recording(folder)


@pytest.mark.parametrize("routes", [{}, {"/slots": [SLOT]}])
def test_a_server_that_ends_is_noticed_by_its_url_alone(server, tmp_path, routes):
    server.routes = routes
    recording = watched_until_it_ends(server, tmp_path)
    assert recording.finished and "The server ended" in recording.notes[0]
    assert [run.profile and run.profile.request for run in recording.runs] == [{"top_k": 0} if routes else None]


def test_a_url_where_nothing_listens_gets_no_clean_bill(server):
    server.end()
    with pytest.raises(UserError, match="Nothing answers"):
        Watcher(Target(server.url))


def test_a_missing_key_is_named(server):
    server.status = 401
    with pytest.raises(UserError, match="--api-key"):
        Watcher(Target(server.url))


def test_without_slots_the_defaults_are_saved_and_the_flag_is_named(server, tmp_path):
    server.routes = {"/props": PROPS}
    recording = watched_until_it_ends(server, tmp_path)
    assert load_profile(str(tmp_path / "profiles/server.toml")).request == {"top_k": 7}
    assert "--slots" in recording.notes[-1]
    assert not any("not seen at work" in note for note in recording.notes)


def test_the_bindings_server_is_never_asked_what_would_cut_off_its_answer(server, tmp_path):
    server.routes = {"/openapi.json": {"info": {"title": "🦙 llama.cpp Python API", "version": "0.3.16"}}}
    facts = watched_until_it_ends(server, tmp_path).runs[0].facts
    assert (facts.front_end, facts.binding_version) == ("python-server", "0.3.16")
    assert "/v1/models" not in server.asked


def test_a_url_is_read_as_a_run_line_is(server):
    target = find_target(f"127.0.0.1:{server.server_port} --api-key hush", None)
    assert (target.url, target.api_key, target.process.pid) == (server.url, "hush", os.getpid())


def test_a_tunnel_is_not_taken_for_the_server(server, monkeypatch):
    monkeypatch.setattr(psutil.Process, "name", lambda _: "ssh")
    assert find_target(server.url, None).process is None


@pytest.mark.parametrize(("top_ks", "rate"), [([0], 10), ([0, 40], None)])
def test_the_log_is_read_to_its_end_and_its_rate_is_no_one_clients(server, tmp_path, top_ks, rate):
    server.routes = {"/props": PROPS, "/slots": [SLOT | {"id": k, "params": {"top_k": k}} for k in top_ks]}
    timing = "llama_print_timings: eval time = {:.2f} ms / 100 runs ({:.2f} ms per token, {:.2f} tokens per second)\n"
    (log := tmp_path / "server.log").write_text(timing.format(1000, 10, 100))

    def end(*_):
        log.write_text(timing.format(10000, 100, 10))
        server.end()

    Watcher(Target(server.url, log=log)).watch(tmp_path / "out", 120, end)
    facts = open_recording(tmp_path / "out").runs[0].facts
    assert (facts.front_end, facts.top_k, facts.gen_tps) == ("llama-server", 0, rate)
