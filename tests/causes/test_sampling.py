import pytest

from perfdoctor.record.facts import Timing
from tests.causes.scripted import judge, live, pasted, settings


def timed(ms_a_token, prompt_runs=0):
    """100 tokens of 10 ms."""
    timing = Timing(gen_tokens=99, gen_ms=990, sample_runs=100 + prompt_runs, sample_ms=100 * ms_a_token)
    return {"gen_tps": 100.0, "timings": [timing]}


def test_slow_sampling_gives_the_delivered_rate():
    found = judge("slow-sampling", pasted(**timed(40)))
    assert found.weight == pytest.approx(0.8)
    assert "at most 20.0 delivered" in found.summary
    assert found.settle


def test_prompt_tokens_among_the_runs_do_not_hide_slow_sampling():
    assert "10.0 ms a token" in judge("slow-sampling", pasted(**timed(10, prompt_runs=5000))).summary


@pytest.mark.parametrize("facts", [timed(0.9), timed(0), {**timed(3), "gen_tps": 2.0}, {}])
def test_sampling_that_is_quick_or_dwarfed_is_not_slow(facts):
    assert judge("slow-sampling", pasted(**facts)) is None


SAMPLERS = [
    ("grammar-sampling", {"grammar": True}, {"grammar": False}),
    ("top-k-disabled", {"top_k": 0}, {"top_k": 40}),
    ("top-k-disabled", {"top_k": 100_000}, {"top_k": 40}),
    ("logprobs", {"n_probs": 10}, {"n_probs": 0}),
    ("penalty-samplers", {"presence_penalty": 1.5}, {"presence_penalty": 0.0}),
    ("penalty-samplers", {"dry_multiplier": 0.8}, {"dry_multiplier": 0.0}),
]


@pytest.mark.parametrize(("cause", "setting", "change"), SAMPLERS)
def test_a_sampler_is_blamed_for_slow_sampling_and_cleared_by_quick(cause, setting, change):
    found = judge(cause, pasted(**setting, **timed(10)))
    assert (found.status, settings(found)) == ("likely", [change])
    assert found.behaviour
    assert judge(cause, pasted(**setting, **timed(0.2))) is None


@pytest.mark.parametrize(("cause", "setting", "change"), SAMPLERS)
def test_a_live_run_gets_an_experiment_and_a_neutral_value_none(cause, setting, change):
    assert settings(judge(cause, live(**setting))) == [change]
    assert judge(cause, live(**change)) is None


def test_the_same_sampler_costs_a_fast_run_more():
    fast, slow = (judge("top-k-disabled", live(top_k=0, rate=rate)) for rate in (60.0, 2.0))
    assert (fast.status, slow.status) == ("likely", "possible")
    assert fast.weight > 10 * slow.weight


def test_an_untimed_log_says_what_would_settle_it():
    assert "compare" in judge("top-k-disabled", pasted(top_k=0)).settle
    assert judge("grammar-sampling", pasted(grammar=True, front_end="python")).status == "possible"
    assert judge("grammar-sampling", pasted(grammar=True, front_end="llama-server")) is None


@pytest.mark.parametrize(
    ("origin", "rate", "status"), [("flag", 130.0, "possible"), ("flag", 5.0, None), ("default", 130.0, None)]
)
def test_a_penalty_in_a_log_is_a_hint_only_if_chosen_for_a_fast_run(origin, rate, status):
    case = pasted(repeat_penalty=1.1, origin={"repeat_penalty": origin}, gen_tps=rate)
    assert getattr(judge("penalty-samplers", case), "status", None) == status


def test_a_penalty_is_not_blamed_for_a_grammars_time():
    assert judge("penalty-samplers", pasted(repeat_penalty=1.1, grammar=True, **timed(40))) is None


def test_two_logs_that_differ_in_a_penalty_show_its_cost():
    without = pasted(name="neutral", repeat_penalty=1.0, gen_tps=200.0)
    found = judge("penalty-samplers", pasted(repeat_penalty=1.1, gen_tps=150.0, peers=[without]))
    assert (found.status, found.weight) == ("likely", pytest.approx(0.25))
