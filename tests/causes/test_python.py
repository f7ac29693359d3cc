import pytest

from perfdoctor.causes.cause import Lacks
from perfdoctor.record.facts import Timing
from perfdoctor.record.recording import PythonProfile
from tests.causes.scripted import judge, live, pasted, settings

PROFILE = PythonProfile("py-spy", {"decode": 0.6, "detokenize": 0.3, "http": 0.1}, "detokenize (_internals.py)")
GAP = [Timing(prompt_tokens=50, prompt_ms=500, gen_tokens=100, gen_ms=1500, total_ms=4000)]


def test_logits_all_is_named_with_what_its_fix_alters():
    found = judge("logits-all", live(engine="python-server", logits_all=True))
    assert (found.status, settings(found)) == ("likely", [{"logits_all": False}])
    assert "logprobs" in found.behaviour


def test_a_server_log_without_its_command_only_suggests_the_default():
    found = judge("logits-all", pasted(front_end="python-server"))
    assert found.status == "possible"
    assert "config" in found.settle


def test_logits_all_look_alikes():
    assert judge("logits-all", live(engine="python-server", logits_all=True, n_probs=5)).status == "harmless"
    assert judge("logits-all", live(engine="python-server", logits_all=False)) is None
    assert judge("logits-all", pasted(front_end="python")) is None


def test_overhead_is_the_gap_between_the_clocks_traced_to_a_function():
    found = judge("python-overhead", live(engine="python", run={"overhead_ms": 4.0, "python_profile": PROFILE}))
    assert found.summary == "4.0 ms a token outside llama.cpp, most of it in detokenize"
    assert found.weight == pytest.approx(0.4)
    assert any(PROFILE.hottest in line for line in found.evidence)


def test_a_binding_without_timers_is_judged_by_its_profile():
    assert judge("python-overhead", live(engine="python", run={"python_profile": PROFILE})).weight == pytest.approx(0.4)


def test_overhead_never_exceeds_the_token():
    assert judge("python-overhead", live(engine="python", run={"overhead_ms": 14.0})).summary.startswith("10.0 ms")


def test_small_or_native_overhead_is_not_pythons():
    assert judge("python-overhead", live(engine="python", rate=10.0, run={"overhead_ms": 2.0})) is None
    assert judge("python-overhead", live(engine="llama-cli", run={"overhead_ms": 8.0})) is None


def test_time_in_no_timer_depends_on_the_program():
    assert judge("python-overhead", pasted(front_end="python", timings=GAP)).weight == pytest.approx(0.5)
    assert judge("python-overhead", pasted(load_ms=500.2, timings=GAP)).status == "possible"
    assert isinstance(judge("python-overhead", pasted(timings=GAP)), Lacks)
    assert judge("python-overhead", pasted("main: interactive mode on.", timings=GAP)) is None
    zeroed = [Timing(prompt_ms=0.0, gen_tokens=100, gen_ms=0.0, total_ms=4000)]
    assert judge("python-overhead", pasted(front_end="python", timings=zeroed)) is None


def test_the_state_cache_has_an_experiment():
    assert settings(judge("python-overhead", live(engine="python", state_cache=True))) == [{"state_cache": False}]
    saved = "Llama.save_state: saving 900000 bytes of llama state"
    assert saved in judge("python-overhead", pasted(saved, timings=GAP)).evidence
