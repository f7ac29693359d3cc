import shutil
import subprocess
import sys

import psutil
import pytest

from perfdoctor.engines.adapters.server_base import free_port
from perfdoctor.engines.discovery.inspect import inspect_engine
from perfdoctor.engines.engine import Request
from perfdoctor.engines.process import tree
from perfdoctor.engines.process.failure import why_it_ended
from perfdoctor.engines.process.output import HEAD_BYTES, TAIL_BYTES, Output
from perfdoctor.engines.process.tree import Work
from perfdoctor.engines.process.watchdog import Watchdog, hang_seconds
from perfdoctor.record.errors import EngineError, UserError
from perfdoctor.record.scrub import without_secrets
from perfdoctor.settings.command import Command
from tests.engines.driving import ignore, stand_in, started

posix = pytest.mark.skipif(sys.platform == "win32", reason="POSIX signals")
linux = pytest.mark.skipif(sys.platform != "linux", reason="Linux's loader and counters")


@pytest.fixture(autouse=True)
def own_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("PERFDOCTOR_CACHE", str(tmp_path_factory.mktemp("cache")))


def failure_of(command):
    seen = set()
    with pytest.raises(EngineError) as caught, started(command, lambda _, pids: seen.update(pids)) as engine:
        engine.ask(Request("Hello", 8), ignore)
    assert not [pid for pid in seen if any(map(tree.alive, tree.members(pid)))]
    return caught.value


@pytest.mark.parametrize(
    ("engine", "fault", "cause"),
    [
        pytest.param("llama-server", "load:SIGILL", "illegal instruction", marks=posix),
        pytest.param("llama-server", "generation:SIGSEGV", "crashed (SIGSEGV)", marks=posix),
        pytest.param("llama-server", "prompt:SIGKILL", "out of memory", marks=posix),
        pytest.param("llama-cli", "generation:SIGABRT", "crashed (SIGABRT)", marks=posix),
        ("llama-server", "load:exit", "stopped early"),
        ("llama-cli", "generation:exit", "stopped early"),
        ("llama-server", "generation:cut", "broke off after 2 chunks"),
    ],
)
def test_a_failure_has_its_cause_and_the_last_lines(engine, fault, cause):
    error = failure_of(stand_in(engine, fault))
    assert cause in str(error)
    assert "last words" in error.last_lines


@pytest.mark.parametrize(("engine", "fault"), [("llama-server", "load:flood"), ("llama-cli", "generation:flood")])
def test_a_flood_is_cut_off(engine, fault):
    assert "flooded" in str(failure_of(stand_in(engine, fault)))


@pytest.mark.parametrize("fault", ["load:hang", "generation:hang"])
def test_a_hang_is_ended(fault, monkeypatch):
    monkeypatch.setenv("PERFDOCTOR_HANG_SECONDS", "1")
    assert "it hung" in str(failure_of(stand_in("llama-server", fault)))


@pytest.mark.parametrize("fault", [pytest.param("load:read", marks=linux), "prompt:burn"])
def test_slow_work_is_no_hang(fault, monkeypatch):
    monkeypatch.setenv("PERFDOCTOR_HANG_SECONDS", "3")
    progress = []
    with started(stand_in("llama-server", fault, STAND_IN_SECONDS="4.5"), on_progress=progress.append) as engine:
        assert engine.ask(Request("Hello", 4), ignore).gen_tokens == 4
    assert fault != "load:read" or progress[-1].startswith("loading, ")


@pytest.mark.parametrize(
    ("work_at", "hung_at"),
    [
        (lambda now: Work(), 101),
        (lambda now: Work(cpu_seconds=now / 200), 101),
        (lambda now: Work(cpu_seconds=now), 3001),
        (lambda now: Work(cpu_seconds=now + (1e6 if now < 5 else 0)), 3001),
        (lambda now: Work(bytes_read=now * 10_000), None),
        (lambda now: Work(bytes_written=now * 10_000), None),
        (lambda now: Work(resident=now * 10_000), None),
    ],
    ids=["idle", "polled", "spinning", "a child ends", "reading", "downloading", "paging in"],
)
def test_the_watchdog_on_a_scripted_clock(work_at, hung_at):
    watchdog = Watchdog(100, 0, 0)
    assert next((now for now in range(4000) if watchdog.verdict(now, work_at(now), 0)), None) == hung_at


def test_tokens_alone_show_life():
    watchdog = Watchdog(100, 0, 0)
    assert not any(watchdog.verdict(now, Work(), now - now % 90) for now in range(4000))


def test_a_bad_hang_limit_is_named(monkeypatch):
    monkeypatch.setenv("PERFDOCTOR_HANG_SECONDS", "soon")
    with pytest.raises(UserError, match="PERFDOCTOR_HANG_SECONDS"):
        hang_seconds()


def test_a_lost_port_is_tried_again(tmp_path):
    with started(stand_in("llama-server", STAND_IN_ONCE=str(tmp_path / "once"))) as engine:
        assert (tmp_path / "once").exists()
        assert engine.ask(Request("Hello", 3), ignore).tokens == [1, 1, 1]


@pytest.mark.parametrize(("fault", "cause"), [(":port", "took its port"), (":unplug", "does not answer on its port")])
def test_a_port_lost_for_good(fault, cause):
    assert cause in str(failure_of(stand_in("llama-server", fault)))


@linux
def test_a_stranger_on_the_port_is_not_taken_for_the_engine():
    with started(stand_in("llama-server")) as engine:
        ours = engine.process.members()
        port = next(c.laddr.port for c in ours[0].net_connections() if c.status == psutil.CONN_LISTEN)
        assert not tree.port_is_foreign(port, ours)
        assert tree.port_is_foreign(port, [psutil.Process()])
        assert not tree.port_is_foreign(free_port(), ours)


def test_a_missing_program():
    assert "cannot run no-such-llama-server" in str(failure_of(Command("llama-server", ["no-such-llama-server"])))


def test_an_interpreter_without_the_binding():
    assert "pip install llama-cpp-python" in str(failure_of(Command("python", [sys.executable, "-S"])))


@linux
@pytest.mark.engines
def test_a_missing_library(matched, tmp_path):
    command = Command("llama-server", [shutil.copy(matched / "bin/llama-server", tmp_path)])
    stranded = tmp_path / "llama-server"
    stranded.write_bytes(stranded.read_bytes().replace(b"libllama.so", b"libLLAMA.so"))
    assert subprocess.run([stranded, "--version"], capture_output=True).returncode == 127
    assert "needs the library lib" in str(failure_of(command))
    assert "needs the library lib" in inspect_engine(command)[1]


@pytest.mark.parametrize(
    ("status", "log", "cause"),
    [
        (0xC0000135, "", "DLL"),
        (-1073741795, "", "illegal instruction"),
        (1, "cudaMalloc failed: out of memory\nerror loading model: unable to allocate", "out of memory"),
        (-11, "libcuda.so.1: cannot open shared object file\n" + "loading\n" * 1000, "crashed"),
        (1, "Traceback\nKeyError: 'x'", "KeyError"),
    ],
)
def test_causes_from_other_systems(status, log, cause):
    assert cause in why_it_ended(status, log)


def test_the_log_keeps_its_ends_and_drops_the_prompt():
    output = Output()
    output.withhold("My secret plan for the weekend")
    output.add(b"\x1b[1mfirst\x1b[0m\nslot: My secret plan for the weekend\n")
    output.add(b"':198, 'My':5965, ' secret':39908 ]\nsrv update_chat_: Parsing chat message: Sure\n")
    for _ in range(100):
        output.add(b"filler\n" * 10_000)
    offset = output.size
    output.add(b"last\n")
    text = output.text()
    assert text.startswith("first\nfiller") and text.endswith("last\n") and "left out" in text
    assert len(text) < HEAD_BYTES + TAIL_BYTES + 100
    assert output.since(offset) == "last\n"


def test_polling_does_not_bury_the_last_lines():
    output = Output()
    output.add(b"alloc_tensor_range: failed\n" + b"srv  log_server_r: request: GET /health 127.0.0.1 503\n" * 50)
    assert output.last_lines() == ["alloc_tensor_range: failed"]


@pytest.mark.parametrize("log", ["error: invalid argument: --api-key", "error: unrecognized arguments: --api_key"])
def test_the_advice_after_a_rejected_key_flag_is_not_taken_for_its_value(log):
    reason = why_it_ended(1, log)
    assert without_secrets(reason) == reason
