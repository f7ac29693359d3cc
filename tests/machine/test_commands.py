"""`check` and `warm` as typed."""

import json
import mmap
import shlex
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest

from perfdoctor.cli.warm import warm
from perfdoctor.machine.warm import rewarm, warming_command
from perfdoctor.measure.page_placement import place_pages
from perfdoctor.probes import host as host_module
from perfdoctor.probes.memory import pages
from perfdoctor.probes.model.gguf import read_model
from perfdoctor.record.errors import UserError
from perfdoctor.settings.command import Command
from perfdoctor.settings.effective import facts_of
from tests.probes.gpu.nvml import stub_driver
from tests.probes.trees import machine, write

linux = pytest.mark.skipif(sys.platform != "linux", reason="pages and the stub driver are Linux's")


def perfdoctor(*arguments, env=None):
    command = [sys.executable, "-m", "perfdoctor", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, encoding="utf-8", env=env)


def pretend_nodes(monkeypatch, folder, nodes):
    host = host_module.read_host(machine(folder, nodes=nodes))
    monkeypatch.setattr(host_module, "read_host", lambda: host)


@pytest.fixture
def own_model(tiny_model, disk_folder):
    """A copy that no other test has mapped."""
    return read_model(shutil.copy(tiny_model, disk_folder / "my modèl.gguf"))


@linux
@pytest.mark.engines
def test_real_cpu_builds_beside_an_nvidia_card(matched, tiny_model, tmp_path):
    python = matched / "bin" / "python"
    arguments = ("check", tiny_model, "--llama-cpp", matched, "--python", python, "--json", "--fail-on", "likely")
    done = perfdoctor(*arguments, env=stub_driver(tmp_path))
    document = json.loads(done.stdout)
    assert (done.returncode, document["schema"], document["fit"]["where"]) == (1, 1, "gpu")
    assert [run["status"] for run in document["runs"]] == ["ok"] * 4
    assert [use["uses_gpu"] for use in document["gpu_use"]] == [False] * 4
    assert len(document["simd"]) == 4
    fixes = {it["run"]: it["fix"] for it in document["findings"] if it["cause"] == "cpu-only-build"}
    assert "-DGGML_CUDA=on -DCMAKE_CUDA_ARCHITECTURES=89" in fixes["llama-server"]
    assert shlex.quote(str(python)) in fixes["python"] and fixes["python"].endswith("==0.3.16")


@linux
def test_an_engine_that_does_not_start(tmp_path):
    script = "#!/bin/sh\necho 'error while loading shared libraries: libcublas.so.12: cannot open' >&2\nexit 127"
    (write(tmp_path, {"llama-server": script}) / "llama-server").chmod(0o755)
    done = perfdoctor("check", "--llama-cpp", tmp_path)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.startswith("llama-server does not start.")
    assert "libcublas.so.12" in done.stdout and "cmake -B build" in done.stdout
    assert perfdoctor("check", "--llama-cpp", tmp_path, "--fail-on", "confirmed").returncode == 1


@pytest.mark.parametrize("command", ["check", "warm"])
def test_a_bad_model_is_exit_2(tmp_path, command):
    write(tmp_path, {"m.gguf": "version https://git-lfs.github.com/spec/v1"})
    done = perfdoctor(command, tmp_path / "m.gguf", "--llama-cpp", tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert "Git LFS pointer" in done.stderr and "Traceback" not in done.stderr


def test_on_one_node_there_is_nothing_to_do(tiny_model, tmp_path, monkeypatch, capsys):
    pretend_nodes(monkeypatch, tmp_path, 1)
    monkeypatch.setattr(pages, "evict", lambda paths: pytest.fail("nothing may be evicted"))
    warm(tiny_model)
    assert capsys.readouterr().out == "This machine has one NUMA node, so there is nothing to do.\n"


@linux
@pytest.mark.engines
def test_warm_evicts_reloads_and_reports(matched, own_model, tmp_path, monkeypatch, capsys):
    pretend_nodes(monkeypatch, tmp_path / "root", 2)
    evict, left = pages.evict, []
    monkeypatch.setattr(pages, "evict", lambda paths: (evict(paths), left.append(pages.cached_share(paths))))
    warm(own_model.path, threads=1, llama_cpp=matched)
    output = capsys.readouterr().out
    assert left == [0] and pages.cached_share(own_model.shards) > 0.3
    assert output.count("t/s,") == 3 and "--numa distribute" in output and "numa_balancing=0" in output


@linux
@pytest.mark.engines
def test_a_model_that_another_program_holds_is_refused(matched, own_model):
    command = warming_command(own_model, None, 1, matched, None)
    with open(own_model.path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as held:
        held.read()
        with pytest.raises(UserError, match="Stop that program"):
            rewarm(command, own_model, lambda step: None)


@linux
@pytest.mark.engines
def test_the_users_own_numa_choice_stays_and_places_the_pages(matched, own_model, tiny_model):
    server = shlex.quote(str(matched / "bin" / "llama-server"))
    command = warming_command(own_model, f"{server} --numa isolate -t 1", None, None, None)
    assert facts_of(command).numa == "isolate"
    pages.evict(own_model.shards)
    place_pages(command, own_model)
    assert pages.cached_share(own_model.shards) > 0.3
    with pytest.raises(UserError, match="another model"):
        warming_command(own_model, f"{server} -m {shlex.quote(str(tiny_model))}", None, None, None)


def test_a_ram_disk_is_refused_before_any_engine_starts(own_model):
    with pytest.raises(UserError, match="cannot be evicted"):
        rewarm(Command("llama-server"), replace(own_model, storage="memory", filesystem="tmpfs"), print)
