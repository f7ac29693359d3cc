import sys

import pytest

from perfdoctor.engines.adapters.profiling import profile_from
from perfdoctor.engines.engine import Request
from perfdoctor.probes.sampling import pyspy
from tests.engines.driving import ignore, line_for, started

LOOP = "run (anyio/_backends/_asyncio.py);_create_completion (llama_cpp/llama.py)"
SAMPLE = f"{LOOP};LlamaSampler.sample (llama_cpp/_internals.py);ffi_call (libffi.so.8)"
RAW = f"""\
{LOOP};eval (llama_cpp/llama.py);LlamaContext.decode (llama_cpp/_internals.py) 40
{LOOP};eval (llama_cpp/llama.py) 5
{SAMPLE};llama_sampler_sample (libllama.so) 10
{SAMPLE};llama_sampler_sample (libllama.so);llama_grammar_apply_impl (libllama.so) 15
{LOOP};detokenize (llama_cpp/_internals.py) 20
{LOOP} 1
{SAMPLE};users_callback (script_worker.py);ban_words (app.py) 3
run (uvicorn/server.py);send (starlette/responses.py) 6
run (uvicorn/server.py);epoll_pwait (libc.so.6) 500
not a stack
"""


def test_stacks_are_shared_out_and_waiting_is_left_out():
    profile = profile_from(pyspy.read_stacks(RAW), "py-spy", None)
    percent = {"decode": 40, "logits": 5, "sampling": 10, "grammar": 15, "detokenize": 20, "other": 1, "http": 6}
    percent["callback"] = 3
    assert {part: round(share * 100) for part, share in profile.shares.items()} == percent
    assert profile.hottest.startswith("detokenize")
    assert sum(profile.stacks.values()) == 100 and "ffi_call" not in "".join(profile.stacks)


@pytest.mark.engines
def test_a_grammar_is_found_in_the_binding(matched, model):
    request = Request("Hello", 16, seed=1, fields={"grammar": "root ::= [ a-z]*"})
    with started(line_for(matched, "python", model)) as engine:
        profile = engine.profile_python(request, 1)
    assert sum(profile.shares.values()) == pytest.approx(1)
    # Not every machine lets py-spy attach.
    assert profile.shares["grammar" if profile.note is None else "sampling"] > 0.2


@pytest.mark.engines
@pytest.mark.skipif(sys.platform == "win32", reason="a shell script")
@pytest.mark.parametrize("front_end", ["python", "python-server"])
def test_cprofile_stands_in_where_pyspy_is_refused(matched, tiny_model, front_end, tmp_path, monkeypatch):
    (spy := tmp_path / "py-spy").write_text("#!/bin/sh\necho 'Permission Denied: Try running again'\nexit 1\n")
    spy.chmod(0o755)
    monkeypatch.setattr(pyspy, "find_pyspy", lambda: str(spy))
    with started(line_for(matched, front_end, tiny_model)) as engine:
        profile = engine.profile_python(Request("Hello", 64, seed=1), 0.3)
        assert engine.ask(Request("Again", 4, seed=1), ignore).gen_tokens == 4
    assert profile.tool == "cProfile" and "does not let one process trace another" in profile.note
    assert profile.shares["decode"] > 0 and profile.hottest
