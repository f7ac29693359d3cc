"""What a log's findings claim, which of them leads, and what the verdict says of the speed."""

import pytest

from tests.causes.logged import HEALTHY, ON_CPU, WHOLE, cache, cuda, offloaded, rates
from tests.logs.served import accused, finding, load, request, result_of, turns, visit

DENSE = "print_info: arch = llama\nprint_info: n_expert = 0\n"
MAPPED = "llama_model_loader: tensor overrides to CPU are used with mmap enabled - consider using --no-mmap\n"


def test_findings_rank_by_their_seconds():
    def log(work):
        part = offloaded(28, CPU=900, CUDA0=3700) + "\n"
        return [load(at).replace("\n", "\n" + part, 1) + request(at, at + 20 + work) for at in (0, 2000, 4000)]

    assert accused(*log(2))[0] == "model-reloads"
    found = [each for each in result_of(*log(50)).findings if each.status == "likely"]
    assert [each.cause for each in found] == ["partial-offload", "model-reloads"]
    assert found[0].seconds > found[1].seconds == 40


def test_a_condition_that_slows_prompts_is_harmless_where_prompts_take_no_time():
    assert finding("mmap-with-overrides", MAPPED, turns(*[(20, 20)] * 5)).status == "harmless"
    assert (
        finding("mmap-with-overrides", MAPPED, turns(*((9000 - 900 * at,) * 2 for at in range(5)))).status == "likely"
    )
    assert finding("mmap-with-overrides", MAPPED).seconds is None


def test_what_a_fast_run_shares_does_not_lead():
    def run(threads, rate):
        return f"llama-cli -m a.gguf -t {threads} -nkvo -ngl 99\n{cuda()}\n{WHOLE}\n{rates(500, rate)}\n"

    first, *others = [each for each in result_of(run(2, 10), run(8, 16)).findings if each.status != "harmless"]
    assert (first.cause, first.status) == ("threads-too-few", "likely")
    assert {(each.cause, each.status) for each in others} == {("kv-on-cpu", "possible")}


def test_depth_is_not_averaged_or_compared():
    table = "| model | size | params | backend | ngl | test | t/s |\n"
    row = "| llama 8B Q4_0 | 4.33 GiB | 8.03 B | CUDA | 99 | {} | {}.00 ± 0.50 |\n".format
    result = result_of(table, row("tg128", 90), row("tg128@pp8192", 50), row("tg128 @ d32768", 20))
    assert [(run.facts.other.get("n_depth"), run.facts.gen_tps) for run in result.runs] == [
        (None, 90),
        (8192, 50),
        (32768, 20),
    ]
    assert result.comparisons == [] and result.wait.seconds == 0


@pytest.mark.parametrize(
    ("rate", "speed", "words"),
    [(80, "normal", "Nothing here costs time: 80.0 t/s"), (9, "slow", "no known cause accounts")],
)
def test_the_speed_is_held_against_the_cards_bandwidth(rate, speed, words):
    result = result_of(DENSE, HEALTHY, "\n", rates(2000, rate))
    judged = result.runs[0].speed
    assert judged.verdict == speed and 45 < judged.low < 80 < judged.high < 135 and "504 GB/s" in judged.basis
    assert words in result.verdict


def test_the_speed_of_an_unknown_card_cannot_be_told():
    speed = result_of(DENSE, HEALTHY.replace("RTX 4070", "RTX 9999"), "\n", rates(2000, 80)).runs[0].speed
    assert (speed.verdict, speed.low) == ("unknown", None) and "bandwidth" in speed.basis


def test_a_run_on_the_cpu_alone_is_told_so():
    assert result_of(ON_CPU, "\nllama_context: graph splits = 1\n", rates(40, 8)).verdict.endswith("on the CPU alone.")


def test_the_verdict_opens_with_the_largest_part():
    assert result_of(visit(0), visit(400), visit(800)).verdict.startswith(
        "Of 75 s spent waiting, 60 s went to loading."
    )


def test_slots_times_context_is_the_root():
    placed = f"{cuda(free=11800)}\n{offloaded(25, CPU=1200, CUDA0=3400)}\n{cache(CPU=4000, CUDA0=12384)}\n"
    log = load(0, context=131072, slots=4).replace("\n", "\n" + placed, 1)
    assert accused(log)[0] == "context-too-large"
    assert finding("context-too-large", log).fix.startswith("OLLAMA_NUM_PARALLEL=1")
