import json

import pytest

from benchmarks.scripted import Machine
from tests.cli.running import invoked
from tests.reports.schema import valid


@pytest.fixture
def machine(monkeypatch):
    with Machine().in_place_of_the_real_one() as machine:
        yield machine
        monkeypatch.undo()  # any later, it would put back the stand-ins that it found


@pytest.fixture
def compare(machine, tiny_model):
    """`perfdoctor compare --json` on scripted engines. Each line is the flags of one llama-server."""

    def run(*lines, flags=(), program="llama-server -t 8 -m", named=True):
        engine = "python-server" if "llama_cpp" in program else program.split()[0]
        runs = [part for line in lines for part in ("--run", f"{program} '{tiny_model}' {line}")]
        if named and "--resume" not in flags:
            runs += [part for n in range(len(lines)) for part in ("--name", f"{engine}-{n + 1}" if n else engine)]
        done = invoked("compare", *runs, *flags, "--json")
        assert not machine.loaded
        return valid("compare", json.loads(done.stdout))

    return run
