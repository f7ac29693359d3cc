"""The three answers, and the findings that need no known wording."""

import pytest

from perfdoctor.record.wait import PARTS
from perfdoctor.reports.terminal.result import as_text
from tests.causes.logged import HEALTHY, cache, cuda, offloaded, rates
from tests.logs.served import accused, config, finding, finish, load, request, result_of

DENSE = "print_info: arch = llama\nprint_info: n_expert = 0\n"
LOADED = f"{DENSE}{HEALTHY}\n"


def stamped(at, text):
    return "".join(f"{int(at // 60)}.{at % 60:06.3f}.000 I {line}\n" for line in text.splitlines())


def served(before=0.0, inside=0.0, count=5):
    """Requests of 2.25 s each, with so many seconds of nothing before each launch, and within the slot."""
    log = ""
    for task in range(count):
        at, head = 100 * task + 10, f"id  0 | task {1000 * task} |"
        log += stamped(at, "slot get_availabl: id  0 | task -1 | selected slot by LRU, t_last = -1")
        log += stamped(at + before, f"slot launch_slot_: {head} processing task")
        log += stamped(
            at + before + inside + 2.25, finish(1000 * task, 60, generated=170, rate=80).replace("    ", " ")
        )
    return log


def test_a_judged_rate_and_a_clock_that_adds_up_are_healthy():
    result = result_of(LOADED, served())
    assert (result.health, result.to_collect, result.wait.unexplained_s) == ("healthy", None, 0)


@pytest.mark.parametrize(
    ("stall", "first_line"), [({"before": 40}, "selected slot"), ({"inside": 40}, "processing task")]
)
def test_time_that_no_work_accounts_for_leads_with_its_two_lines(stall, first_line):
    result = result_of(LOADED, served(**stall))
    found = result.findings[0]
    assert (result.health, found.cause, found.status) == ("problem", "unexplained-wait", "likely")
    assert found.seconds == pytest.approx(200, abs=0.1) == result.wait.unexplained_s
    assert first_line in found.evidence[0] and len(found.evidence) == 3


def test_ollamas_total_is_held_against_its_parts():
    parts = "load duration: 100ms\nprompt eval count: 20 token(s)\nprompt eval duration: 900ms\n"
    parts += "eval count: 200 token(s)\neval duration: 5s\n"
    assert finding("unexplained-wait", "total duration: 1m6s\n", parts).seconds == 60
    assert accused("total duration: 6.1s\n", parts) == []


def test_a_line_that_is_logged_twice_counts_once():
    once = served(before=40)
    twice = "".join(2 * line for line in once.splitlines(True))
    by_a_router = once + "".join(f"[40001] {line}" for line in once.splitlines(True))
    assert result_of(twice).wait == result_of(by_a_router).wait == result_of(once).wait


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (served(), "llama-server with `-lv 4`"),
        (config() + load(0, 1) + request(0, 9), "ollama ps"),
        ("Llama.generate: prefix-match hit\n" + rates(500, 9), "verbose=True"),
        ("llama_new_context_with_model: mla_attn = 3\n" + rates(500, 9), "from its start, with the command"),
        ("llama-server -m m.gguf -fmoe\n" + rates(500, 9), "from its start, with the command"),
        ("import_cuda_impl: initializing gpu module...\n", "llamafile with `--verbose`"),
    ],
    ids=["server", "ollama", "binding", "fork", "fork's flag", "llamafile"],
)
def test_a_log_that_cannot_tell_says_what_to_collect_in_its_hosts_terms(log, words):
    result = result_of(log)
    assert result.health == "unknown" and words in result.to_collect
    assert "cannot tell" in result.verdict and "To find out" in as_text(result, verbose=False)


def test_fast_prompts_beside_slow_tokens_are_pointed_out_without_a_prediction():
    assert "some weights are in RAM" in result_of(rates(450, 6.6)).verdict


def test_a_rate_far_below_the_prediction_is_a_problem_with_the_seconds_that_it_costs():
    result = result_of(LOADED, rates(2000, 9))
    found, expected = result.findings[0], result.runs[0].speed.expected
    assert (result.health, found.cause, found.status) == ("problem", "slower-than-expected", "likely")
    assert found.seconds == pytest.approx(100 / 9 - 100 / expected, abs=0.02)


def test_a_rate_that_collapses_with_depth_is_pointed_out():
    log = LOADED + finish(0, 100, rate=40) + finish(1000, 3000, rate=4)
    assert "It falls from 40.0 to 4.00 t/s" in " ".join(finding("slower-than-expected", log).evidence)


def test_requests_of_one_size_that_differ_severalfold_are_pointed_out():
    log = LOADED + finish(0, 100, rate=40) + finish(1000, 100, rate=4)
    assert "Requests of one size run at 4.00 to 40.0" in " ".join(finding("slower-than-expected", log).evidence)


def test_a_finding_that_explains_little_of_a_large_shortfall_does_not_lead():
    def log(rate):
        placed = offloaded(32, CPU_Mapped=420, CUDA0=4260)
        return f"{DENSE}{cuda(free=11000)}\n{placed}\n{cache(CPU=16, CUDA0=496)}\n{rates(2000, rate)}"

    assert accused(log(2))[:2] == ["slower-than-expected", "partial-offload"]
    assert accused(log(60)) == ["partial-offload"]


def test_the_first_line_says_where_the_leading_finding_leaves_the_largest_part_unexplained():
    log = "".join(load(at, 20) + request(at, at + 80) for at in (0, 1000, 2000, 3000))
    assert "prompts and answers, which is unexplained. Likely cause: model-reloads" in result_of(log).verdict


def test_findings_together_never_claim_more_than_the_wait():
    command = (
        "llama-server -m m.gguf -ngl 10 -t 1 -nkvo --top-k 0\nsystem_info: n_threads = 1 / 16 | AVX = 0 | NEON = 0 |\n"
    )
    result = result_of(command, DENSE, cuda(free=11000), "\n", offloaded(10, CPU=3300, CUDA0=1400), "\n", rates(9, 0.5))
    seconds = [each.seconds for each in result.findings if each.seconds]
    assert len(seconds) > 1 and sum(seconds) <= sum(getattr(result.wait, part) or 0 for part in PARTS)


def test_a_cost_that_cannot_be_worked_out_is_unknown():
    found = finding("gpu-init-failed", "ggml_cuda_init: failed to initialize CUDA: unknown error\n", rates(50, 5))
    assert (found.status, found.cost, found.seconds) == ("likely", None, None)


def bench(*rows):
    row = "| llama 8B Q4_0 | 4.33 GiB | 8.03 B | Vulkan | 99 | {} | {} | pp512 | {}.00 ± 0.50 |\n".format
    return "| model | size | params | backend | ngl | type_v | n_ubatch | test | t/s |\n" + "".join(
        row(*r) for r in rows
    )


def test_runs_that_differ_in_one_thing_name_it():
    found = finding("setting-differs", bench(("q4_0", 512, 560), ("iq4_nl", 512, 100)))
    assert (found.run, found.fix, round(found.cost, 2)) == ("V iq4_nl", "-ctv q4_0", 0.82)
    assert not finding("setting-differs", bench(("q4_0", 1024, 560), ("iq4_nl", 512, 100)))


@pytest.mark.parametrize(
    ("seconds", "mib", "status"), [(200, 4000, "likely"), (45, 4000, "possible"), (90, 40000, None)]
)
def test_a_load_is_slow_by_its_pace(seconds, mib, status):
    log = load(0, seconds).replace("\n", f"\nprint_info: file size = {mib} MiB\n", 1) + request(0, seconds + 5)
    assert getattr(finding("slow-model-load", log), "status", None) == status
