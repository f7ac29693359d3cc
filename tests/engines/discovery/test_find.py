import ast
import sys

import pytest

from perfdoctor.engines.adapters.bench import bench
from perfdoctor.engines.discovery.abilities import abilities_of, parse_help
from perfdoctor.engines.discovery.find import find_bench, find_engines
from perfdoctor.engines.discovery.inspect import inspect_engine
from perfdoctor.engines.process.guardian import SCRIPTS
from perfdoctor.engines.process.tree import library_facts
from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import Facts
from perfdoctor.settings.command import Command

scripts = pytest.mark.skipif(sys.platform == "win32", reason="shell scripts")


def program(path, says=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f'#!/bin/sh\necho "{says}"\necho >> "$0.runs"\n')
    path.chmod(0o755)
    return str(path)


@scripts
@pytest.mark.parametrize(
    ("files", "cli", "server"),
    [
        (["build/bin/llama-cli", "build/bin/llama-server"], ["llama-cli"], ["llama-server"]),
        (["build/bin/Release/llama-server.exe"], None, ["llama-server.exe"]),
        (["main", "server"], ["main"], ["server"]),
        (["build-cuda/bin/llama"], ["llama", "cli"], ["llama", "serve"]),
    ],
)
def test_binaries_in_a_build_folder(tmp_path, files, cli, server):
    for name in files:
        program(tmp_path / name, "-ngl, --n-gpu-layers N")
    rows = find_engines(tmp_path, sys.executable)
    names = [row.program and [row.program[0].rpartition("/")[2], *row.program[1:]] for row in rows[:2]]
    assert names == [cli, server]
    assert len(rows) == 4 and all(bool(row.program) != bool(row.how_to_get) for row in rows)


@scripts
def test_strangers_on_path_are_not_engines(tmp_path, monkeypatch):
    for name in ("main", "server", "llama"):
        program(tmp_path / name, "some other tool")
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [row.program for row in find_engines(None, sys.executable)[:2]] == [None, None]
    assert not (tmp_path / "main.runs").exists()


def test_a_wrong_folder_or_interpreter(tmp_path):
    with pytest.raises(UserError, match="--llama-cpp"):
        find_engines(tmp_path / "absent", None)
    with pytest.raises(UserError, match="--python"):
        find_engines(tmp_path, str(tmp_path / "absent"))


@scripts
def test_help_is_read_again_only_when_the_binary_changes(tmp_path, monkeypatch):
    monkeypatch.setenv("PERFDOCTOR_CACHE", str(tmp_path / "cache"))
    command = Command("llama-cli", [program(tmp_path / "llama-cli", "-fa, --flash-attn   enable it")])
    assert abilities_of(command).flags == ("-fa", "--flash-attn")
    monkeypatch.setattr("perfdoctor.engines.discovery.abilities._known", {})
    assert abilities_of(command).flags == ("-fa", "--flash-attn")
    assert (tmp_path / "llama-cli.runs").read_text() == "\n"
    program(tmp_path / "llama-cli", "-fa, --flash-attn [on|off|auto]   set it")
    assert "-fa=" in abilities_of(command).flags


@pytest.mark.parametrize(
    ("text", "args", "wanted"),
    [
        ("-lv N", "-t 1 --log-disable", "-t 1"),
        ("-lv N\n  - 4: debug", "-lv 1", "-lv 3"),
        ("-lv N\n  - 4: debug\n--log-prefix, --no-log-prefix", "--log-file x", "-lv 4"),
        ("-lv N\n  - 5: debug", "-v", "-v"),
    ],
)
def test_the_verbosity_that_shows_the_load(text, args, wanted):
    assert parse_help(text).with_readable_log(Command("llama-server", args=args.split())).args == wanted.split()


def test_only_a_second_openmp_runtime_is_noted():
    paths = ["/l/libllama-common.so.1", "/l/libllama.so.0.0.1", "/l/libgomp-a34b3233.so.1", "/l/libomptarget.so"]
    assert library_facts(paths) == Facts(library=paths[1])
    assert library_facts([*paths, "/l/libiomp5.so"]).other == {"openmp_runtimes": [paths[2], "/l/libiomp5.so"]}


@pytest.mark.parametrize("name", ["worker", "script_worker", "users_script", "capture", "describe"])
def test_scripts_for_the_users_interpreter_suit_python_3_8(name):
    tree = ast.parse((SCRIPTS / f"{name}.py").read_text(), feature_version=(3, 8))
    modules = {alias.name for node in ast.walk(tree) if isinstance(node, ast.Import) for alias in node.names}
    assert modules <= {*sys.stdlib_module_names, "llama_cpp", "users_script"}


@pytest.mark.engines
def test_the_matched_engines_are_found_and_inspected(matched):
    rows = find_engines(matched, str(matched))
    inspected = [inspect_engine(Command(row.engine, row.program)) for row in rows]
    assert [failure for _, failure in inspected] == [None] * 4
    cli, server, binding, python_server = (facts for facts, _ in inspected)
    assert cli.commit and cli.commit == server.commit and "-no-cnv" in cli.flags and "-fa=" not in cli.flags
    assert binding.binding_version == python_server.binding_version == "0.3.16"
    assert server.features and server.features == binding.features and "CPU" in binding.backends


@pytest.mark.engines
def test_llama_bench(matched, tiny_model):
    program, facts = find_bench(matched), Facts(n_threads=1, gpu_layers=0)
    rate, table = bench(program, str(tiny_model), facts, 8, 300)
    heading, _, row, build = table.splitlines()
    assert heading.startswith("| model") and f"tg8 | {rate:.2f} " in " ".join(row.split()) and "build: " in build
    assert bench(program, str(tiny_model) + ".absent", facts, 8, 300) == (None, "")
