"""A real Ollama holds the same models after a job as before it, with the same options and keep-alive."""

import os
import re
import signal
import subprocess
import sys
from dataclasses import replace
from datetime import datetime
from unittest.mock import Mock, patch

import psutil
import pytest

from perfdoctor.engines.ollama import lookup
from perfdoctor.engines.ollama.client import Client
from perfdoctor.engines.ollama.visit import OllamaVisit
from perfdoctor.measure.job import Job
from perfdoctor.measure.plan import Plan, commands_for
from perfdoctor.measure.slicer import Slicer
from perfdoctor.probes.host import read_host
from perfdoctor.proof.trials import Trials
from perfdoctor.record.change import Change
from perfdoctor.record.errors import UserError
from perfdoctor.record.profile import Profile
from tests.cli.running import COMMAND, invoked, statuses, wait_for
from tests.engines.ollama.jobs import compared, prompts_sent
from tests.least_work import NO_DEADLINE, result_of

pytestmark = [
    pytest.mark.engines,
    pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows where a process's log goes"),
]

OPTIONS = {"num_batch": 64, "num_ctx": 1024, "num_thread": 1}
HOUR, DAY = 3600, 86_400
RUN = ["--run", "ollama run plain"]


def hold(server, name="plain", **fields):
    """Load a model as a client does, and return once Ollama has set its expiry, which it does after the reply."""
    server.load(name, **{"options": OPTIONS, "keep_alive": "24h", **fields})
    wait_for(lambda: server.loaded() == server.loaded())


def state(server):
    return server.loaded(), server.runners()


def last_load(server):
    return re.findall(r"Operation:commit.*", server.log.read_text())[-1]


def keep_alive_of(server, name, options):
    """Ask as the model's client does, which must not replace the runner. Return the keep-alive in whole minutes."""
    runners, expiry = server.runners(), server.loaded()[name]["expires_at"]
    answered = server.post("/api/generate", model=name, options=options).json()["created_at"]
    wait_for(lambda: server.loaded()[name]["expires_at"] != expiry)
    assert server.runners() == runners
    then, now = (datetime.fromisoformat(stamp[:19]) for stamp in (server.loaded()[name]["expires_at"], answered))
    return round((then - now).total_seconds() / 60) * 60


def rule_out_a_copy(server):
    """A copy would not have the server's priority."""
    process = psutil.Process(server.pid)
    process.nice(process.nice() + 1)


@pytest.fixture(autouse=True)
def no_gpu(monkeypatch):
    """This Ollama is built for the CPU. Beside a GPU, that alone would rule out a copy."""
    monkeypatch.setattr("perfdoctor.measure.job.read_host", lambda: replace(read_host(), gpus=[]))


@pytest.fixture
def no_room(monkeypatch):
    monkeypatch.setattr(OllamaVisit, "_has_room", lambda *_: False)


@pytest.fixture
def out_of_sight(monkeypatch):
    """As a server on another machine: its process, its store and its log cannot be read."""
    describe = lookup.describe_server

    def describe_remote(url, pid, log, weights):
        return replace(describe(url, pid, log, weights), pid=None, platform=None, log_file=log, variables_known=False)

    monkeypatch.setattr(lookup, "describe_server", describe_remote)


@pytest.mark.parametrize(
    ("variables", "keep_alive"), [({}, "24h"), ({"OLLAMA_KEEP_ALIVE": "0"}, -1), ({"OLLAMA_KEEP_ALIVE": "2h"}, None)]
)
def test_a_held_model_is_measured_with_its_options_and_sent_nothing(users_server, variables, keep_alive):
    server = users_server(**variables)
    hold(server, keep_alive=keep_alive)
    before, sent = state(server), prompts_sent(server)
    result = compared("--run", server.url)
    (run,) = result["runs"]
    assert (run["engine"], run["status"]) == ("endpoint", "ok")
    assert (run["facts"]["n_batch"], run["facts"]["n_ctx"], run["facts"]["n_threads"]) == (64, 1024, 1)
    assert "model-reloads" not in statuses(result)
    assert (state(server), prompts_sent(server)) == (before, sent)


def test_a_held_model_whose_log_is_lost_is_measured_in_a_copy_that_says_what_it_lacks(users_server):
    server = users_server()
    hold(server, "small:1b")
    server.log.write_text("")
    before = state(server)
    result = compared("--run", "ollama run small:1b")
    assert result["runs"][0]["facts"]["n_ctx"] == 1024
    assert any("only the context can be read" in note for note in result["notes"])
    assert state(server) == before


def test_a_trials_control_has_flash_attention_off_if_the_server_has(users_server, monkeypatch):
    """The server is another user's, whose log prints the same for off as for not set."""
    users_server(OLLAMA_FLASH_ATTENTION="0")
    monkeypatch.setattr(psutil.Process, "environ", Mock(side_effect=psutil.AccessDenied))
    plan = Plan("compare", commands_for(["ollama run small:1b"], ["own"], None, None, Change()), Profile(gen_tokens=8))
    plan.budget = DAY
    with Job(plan) as job:
        job.measure(["own"])
        trial = Trials(job).variant("own", Change({"n_batch": 64}))
        job.measure(["own", trial], "experiment-1")
    assert job.recording.run(trial).facts.n_batch == 64
    assert job.recording.run(trial).facts.flash_attn is False


def test_the_gate_and_the_tuner_leave_a_held_model_alone(users_server):
    server = users_server()
    hold(server)
    before = state(server)
    sides = ["--baseline", "ollama run plain", "--candidate", f"{server.url} --model plain"]
    gated = invoked("gate", *sides, "--profile", "ci", *NO_DEADLINE, "--json")
    assert '"gen_tps"' in gated.stdout
    tuned = result_of("tune", *RUN, "--profile", "ci", "--budget", 1)  # any budget will do, so it is the least
    assert tuned["runs"][0]["facts"]["n_batch"] == 64
    assert state(server) == before


@pytest.mark.parametrize(
    ("name", "options", "keep_alive", "seconds"),
    [
        ("plain:latest", OPTIONS | {"num_gpu": 0, "use_mmap": True}, "24h", DAY),
        ("trickle:latest", {}, None, 300),
        ("trickle:latest", {"num_batch": 512}, "1h", HOUR),
    ],
)
def test_without_a_copy_the_users_runner_itself_answers(users_server, name, options, keep_alive, seconds):
    server = users_server()
    rule_out_a_copy(server)
    hold(server, name, options=options, keep_alive=keep_alive)
    runners, sent = server.runners(), prompts_sent(server)
    assert compared("--run", f"ollama run {name}")["runs"][0]["status"] == "ok"
    assert server.runners() == runners and prompts_sent(server) > sent + 3
    assert keep_alive_of(server, name, options) == seconds


def test_an_option_that_equals_ollamas_default_is_found_out_and_put_back(users_server, tmp_path):
    server = users_server()
    rule_out_a_copy(server)
    server.load("plain")
    options = {"num_thread": int(re.search(r"NumThreads:(\d+)", last_load(server))[1])}
    hold(server, options=options)
    # On a busy machine, a thread for every core makes each token slow.
    (tmp_path / "short.toml").write_text("prompt_tokens = 8\ngen_tokens = 8\n")
    compared(*RUN, profile=tmp_path / "short.toml")
    assert DAY - HOUR < keep_alive_of(server, "plain:latest", options) <= DAY


@pytest.mark.parametrize(("keep_alive", "least", "most"), [("24h", DAY, DAY), (-1, 36_500 * DAY, float("inf"))])
def test_a_model_that_must_make_room_is_loaded_again_as_it_was(users_server, no_room, keep_alive, least, most):
    server = users_server()
    hold(server, keep_alive=keep_alive)
    load = last_load(server)
    result = compared("small:1b", *RUN, "--run", "OLLAMA_NUM_PARALLEL=2 ollama serve")
    assert any("unloaded from your Ollama, and loaded again" in note for note in result["notes"])
    assert last_load(server) == load
    assert least <= keep_alive_of(server, "plain:latest", OPTIONS) <= most


@pytest.mark.parametrize("has_copy", [True, False])
def test_another_name_for_the_same_file_keeps_its_runners_options(users_server, has_copy):
    server = users_server()
    if not has_copy:
        rule_out_a_copy(server)
    hold(server)
    result = compared("--run", "ollama run trickle")
    assert result["runs"][0]["facts"]["n_batch"] == 2 and "model-reloads" not in statuses(result)
    assert list(server.loaded()) == ["plain:latest"]
    assert keep_alive_of(server, "plain:latest", OPTIONS) == DAY


@pytest.mark.parametrize("flags", [[], ["--evict"]])
def test_a_model_that_ours_would_push_out_is_there_afterwards(users_server, flags):
    server = users_server(OLLAMA_MAX_LOADED_MODELS="1")
    hold(server, "other")
    runners = server.runners()
    assert compared("--run", "ollama run small:1b", *flags)["runs"][0]["status"] == "ok"
    assert (server.runners() == runners) == (not flags)
    assert list(server.loaded()) == ["other:latest"]
    assert DAY - HOUR < keep_alive_of(server, "other:latest", OPTIONS) <= DAY


def test_a_model_that_only_we_loaded_is_unloaded(users_server):
    server = users_server(OLLAMA_KEEP_ALIVE="-1")
    hold(server, "other")
    before = state(server)
    compared("--run", "ollama run small:1b")
    assert prompts_sent(server) > 3
    wait_for(lambda: state(server) == before)


def test_a_server_that_cannot_be_read_is_refused_until_it_can(users_server, out_of_sight):
    server = users_server()
    hold(server)
    before = state(server)
    with pytest.raises(UserError, match=r"cannot be read.*ollama stop plain:latest.*--log.*--evict"):
        compared("--run", server.url)
    assert state(server) == before
    assert compared("--run", server.url, "--log", server.log)["runs"][0]["facts"]["n_batch"] == 64
    assert DAY - HOUR < keep_alive_of(server, "plain:latest", OPTIONS) <= DAY


def test_with_leave_an_unreadable_model_gets_back_what_the_api_tells(users_server, out_of_sight):
    server = users_server()
    hold(server, "small:1b")
    result = compared("--run", server.url, "--evict")
    assert any("other load options could not be read" in note for note in result["notes"])
    assert DAY - HOUR < keep_alive_of(server, "small:1b", {"num_ctx": 1024}) <= DAY


def test_a_terminal_that_has_closed_does_not_cut_putting_back_short(users_server, out_of_sight, monkeypatch):
    restore = OllamaVisit.restore

    def restore_without_a_terminal(visit):
        with patch("perfdoctor.measure.progress.Text", side_effect=OSError):
            restore(visit)

    monkeypatch.setattr(OllamaVisit, "restore", restore_without_a_terminal)
    server = users_server()
    hold(server, "small:1b")
    result = compared("--run", server.url, "--evict")
    assert any("has its context and expiry again" in note for note in result["notes"])


def test_a_model_that_could_not_be_put_back_is_not_unloaded_for_room(users_server, no_room):
    server = users_server()
    hold(server)
    server.log.write_text("")
    before = state(server)
    with pytest.raises(UserError, match=r"no second copy.*ollama stop plain:latest\)\.$"):
        invoked("tune", *RUN)
    assert state(server) == before


@pytest.fixture
def displacing(users_server, tmp_path):
    """A server that holds a model, and a profile whose requests replace its runner and its keep-alive."""
    server = users_server()
    rule_out_a_copy(server)
    hold(server)
    profile = tmp_path / "client.toml"
    profile.write_text('gen_tokens = 16\n[request]\nkeep_alive = "10m"\noptions = { num_ctx = 2048, num_thread = 1 }\n')
    return server, profile


@pytest.mark.parametrize("ending", [None, RuntimeError, KeyboardInterrupt])
def test_a_workloads_own_options_are_undone_however_the_job_ends(displacing, monkeypatch, ending):
    server, profile = displacing
    load = Client.load

    def fail(*_):
        raise RuntimeError

    def load_but_be_interrupted_once(client, name, fields, embeds):
        if fields.get("keep_alive") not in (None, "10m"):
            monkeypatch.setattr(Client, "load", load)
            raise KeyboardInterrupt
        return load(client, name, fields, embeds)

    if ending is RuntimeError:
        monkeypatch.setattr(Slicer, "warm_up", fail)
        with pytest.raises(RuntimeError):
            compared(*RUN, profile=profile)
    elif ending is KeyboardInterrupt:
        monkeypatch.setattr(Client, "load", load_but_be_interrupted_once)
        assert invoked("compare", *RUN, "--profile", profile, "--no-experiments", *NO_DEADLINE).exit_code == 130
    else:
        compared(*RUN, profile=profile)
    assert "KvSize:2048" in server.log.read_text()
    assert keep_alive_of(server, "plain:latest", OPTIONS) == DAY


@pytest.mark.skipif(sys.platform == "win32", reason="Windows has no such signals")
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP"])
def test_a_signal_puts_the_model_back_too(displacing, name):
    server, profile = displacing
    number = getattr(signal, name)
    words = [*COMMAND, "compare", *RUN, "--profile", profile, "--no-early-stop", *NO_DEADLINE]
    with subprocess.Popen(list(map(str, words)), preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as job:
        try:
            wait_for(lambda: "KvSize:2048" in server.log.read_text())
        finally:
            os.kill(job.pid, number)
    assert job.returncode == 130
    assert keep_alive_of(server, "plain:latest", OPTIONS) == DAY
