import json
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from perfdoctor.engines.process import tree
from tests.engines.driving import eventually, frozen, stand_in, started

# Its child leaves the process group, as the child of a launcher may.
WRAPPER = [sys.executable, "-c", "import subprocess, sys; subprocess.run(sys.argv[1:], start_new_session=True)"]
HOLDER = """
import json, sys
from dataclasses import replace
from perfdoctor.engines.open import open_engine
from tests.engines.driving import ignore, stand_in

engine = open_engine(replace(stand_in("llama-server"), wrapper=json.loads(sys.argv[1])))
engine.start(ignore, ignore)
engine.pause(sys.argv[2] == "True")
print(json.dumps([engine.process.pids(), str(engine._launcher.folder.parent)]), flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("paused", [False, True])
def test_stop_ends_a_wrapper_and_its_child_and_may_be_repeated(paused):
    with started(replace(stand_in("llama-server"), wrapper=WRAPPER)) as engine:
        members = engine.process.members()
        assert len(members) >= 2
        engine.pause(paused)
        assert eventually(lambda: frozen(members) == paused)
    engine.stop()
    assert not any(map(tree.alive, members))
    assert engine.peak_memory_mib() > 1


@pytest.mark.parametrize("paused", [False, True])
@pytest.mark.parametrize("name", ["SIGTERM"] if sys.platform == "win32" else ["SIGINT", "SIGTERM", "SIGKILL"])
def test_nothing_outlives_a_perfdoctor_that_never_calls_stop(name, paused):
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + HOLDER
    argv, pipe = [sys.executable, "-c", script, json.dumps(WRAPPER), str(paused)], subprocess.PIPE
    with subprocess.Popen(argv, stdin=pipe, stdout=pipe, stderr=pipe, cwd=Path(__file__).parents[3]) as holder:
        pids, folder = json.loads(holder.stdout.readline())
        members = tree.members(holder.pid)
        assert set(pids) < {member.pid for member in members} and Path(folder).exists()
        assert eventually(lambda: frozen([member for member in members if member.pid in pids]) == paused)
        holder.send_signal(getattr(signal, name))
        assert eventually(lambda: not any(map(tree.alive, members)))
    assert not Path(folder).exists()
