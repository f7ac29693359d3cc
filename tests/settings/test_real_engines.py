import json
import subprocess

import pytest

from perfdoctor.engines.discovery.inspect import inspect_engine
from perfdoctor.record.change import Change
from perfdoctor.settings.dialects.binding import LLAMA_KEYWORDS, SERVER_KEYS
from perfdoctor.settings.dialects.request import flags_for
from perfdoctor.settings.dialects.values import from_binding
from perfdoctor.settings.edit import can_change, with_change
from perfdoctor.settings.effective import facts_of
from perfdoctor.settings.parsing.line import default_command
from perfdoctor.settings.table import TABLE
from perfdoctor.workloads.profiles import load_profile

pytestmark = pytest.mark.engines

SETTINGS = {"gpu_layers": -1, "n_threads": 1, "n_ctx": 256, "n_ubatch": 64, "flash_attn": True, "cache_type_k": "q8_0"}
SETTINGS |= {"kv_offload": False, "mmap": False, "mlock": True, "split_mode": "none", "n_cpu_moe": -1, "top_k": 0}
DEFAULTS = """
import inspect, json, llama_cpp
parameters = inspect.signature(llama_cpp.Llama.__init__).parameters
defaults = {"python": {name: p.default for name, p in parameters.items() if name not in ("self", "kwargs")}}
from llama_cpp.server.settings import Settings
defaults["python-server"] = {name: field.default for name, field in Settings.model_fields.items()}
print(json.dumps(defaults, default=str))
"""


@pytest.mark.parametrize("prefix", ["matched", "b9222"])
def test_each_era_accepts_the_flags_that_we_write(request, prefix):
    command = default_command("llama-server", [str(request.getfixturevalue(prefix) / "bin" / "llama-server")], "m")
    flags = inspect_engine(command)[0].flags
    assert can_change(command, Change(SETTINGS), flags)
    args = with_change(command, Change(SETTINGS), flags).args + flags_for(load_profile("json-mode").request, flags)
    # Arguments are read in order, so --version is reached only if all before it were accepted.
    done = subprocess.run([*command.program, *args, "--version"], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def test_keywords_and_defaults_are_the_bindings_own(matched):
    real = json.loads(subprocess.check_output([matched / "bin" / "python", "-c", DEFAULTS]))
    assert set(real["python"]) <= LLAMA_KEYWORDS
    assert set(real["python-server"]) <= SERVER_KEYS
    for engine, defaults in real.items():
        facts = facts_of(default_command(engine, ["python"], "m"))
        # None leaves the choice to llama.cpp.
        ours = {name: getattr(facts, name) for name in facts.origin if defaults[TABLE[name].keyword] is not None}
        assert ours == {name: from_binding(TABLE[name], defaults[TABLE[name].keyword]) for name in ours} != {}
