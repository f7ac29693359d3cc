"""Each command against docs/schema.json. The `compare` fixture and result_of() check every other test's too."""

import json
import subprocess
import sys

import pytest

from perfdoctor.probes import host
from perfdoctor.record.host import Gpu, Host, NumaNode
from perfdoctor.record.model import Placement
from perfdoctor.settings.command import Command
from tests.cli.running import invoked
from tests.gate.command import saved
from tests.gate.scripted import scripted
from tests.logs.samples import HERE
from tests.reports.schema import valid
from tests.reports.scripted import comparison


def printed(*arguments, schema=None):
    return valid(schema or arguments[0], json.loads(invoked(*arguments, "--json").stdout))


def test_compare(compare, machine):
    machine.token_ms = lambda facts: 32 / facts.n_threads
    assert compare("", "-t 2")["fixed"]


def test_diagnose(tmp_path):
    logs = sorted((HERE / "written").iterdir())
    assert len(printed("diagnose", *logs)["runs"]) >= len(logs)
    assert printed("diagnose", saved(tmp_path, comparison(gpus=1)))["runs"][0]["usage"]["generation"]["gpus"]


def test_watch():
    with subprocess.Popen([sys.executable, "-c", "import sys; sys.stdin.read()"], stdin=subprocess.PIPE) as idle:
        assert len(printed("watch", idle.pid, "--seconds", 1)["runs"]) == 1
    assert [each["command"] for each in printed("list")["recordings"]] == ["watch"]


@pytest.mark.parametrize(("flags", "outcome"), [([], "regression"), (["--tolerance", "x"], "error")])
def test_gate(tmp_path, flags, outcome):
    sides = ["--baseline", saved(tmp_path, scripted(slower=1.5)), "--baseline-run", "baseline", "--candidate", tmp_path]
    assert printed("gate", *sides, *flags)["gate"]["outcome"] == outcome


def test_check(tiny_model, tmp_path, monkeypatch):
    described = Host("linux", ram_mib=8192, numa_nodes=[NumaNode(0, [0])], gpus=[Gpu("nvidia", memory_mib=8192)])
    monkeypatch.setattr("perfdoctor.machine.check.read_host", lambda root: described)
    (tmp_path / "llama-server").touch(0o755)
    document = printed("check", tiny_model, "--llama-cpp", tmp_path)
    assert document["fit"] and document["gpu_use"] and document["toolkit"]


@pytest.mark.parametrize("nodes", [1, 2])
def test_warm(tiny_model, monkeypatch, nodes):
    monkeypatch.setattr(host, "read_host", lambda: Host("linux", numa_nodes=[NumaNode(n) for n in range(nodes)]))
    monkeypatch.setattr("perfdoctor.machine.warm.warming_command", lambda *_: Command("llama-server"))
    monkeypatch.setattr("perfdoctor.machine.warm.rewarm", lambda *_: (Placement(), Placement(1.0, {0: 1.0}, 9.0)))
    assert bool(printed("warm", tiny_model)["after"]) == (nodes == 2)


def test_explain():
    assert printed("explain")["causes"]
    assert printed("explain", "setting-differs", schema="explain-cause")["family"] is None
