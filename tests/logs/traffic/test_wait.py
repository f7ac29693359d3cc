import tracemalloc
from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.logs.rules.rule import seconds_in
from perfdoctor.record.activity import MOST_SPANS
from perfdoctor.record.files import from_header_data, header_data
from perfdoctor.record.recording import Recording
from perfdoctor.record.wait import PARTS, Wait
from perfdoctor.reports.privacy.redaction import private
from tests.logs.samples import runs_of
from tests.logs.served import IDLE, config, finish, launch, load, request, result_of, said, swapped_in, turns, visit


def wait_in(*parts):
    return result_of(*parts).wait


def test_what_a_log_cannot_tell_is_unknown():
    assert wait_in(load(0), request(0, 25)) == Wait(1, 1, 20.0, 0.0, None, None, None, 5.0)
    timed = "llama_print_timings: eval time = 2000.00 ms / 100 runs (20.00 ms per token, 50.00 tokens per second)"
    assert wait_in(timed) == Wait(1, generation_s=2.0)


def test_a_request_also_waits_for_the_planning_before_a_load():
    wait = wait_in(load(4), request(0, 29))
    assert (wait.load_s, wait.unsplit_s) == (pytest.approx(24, abs=0.5), pytest.approx(5, abs=0.5))


def test_only_requests_for_work_count():
    assert wait_in(request(0, 1800, "pull"), request(0, 1, "show"), request(2000, 2004)).seconds == 4


def test_a_queue_is_told_from_overlapping_requests_across_midnight():
    lines = [request(590, 600), request(590, 610), request(592, 620)]
    assert wait_in(load(0), *lines).queue_s == 10 + 18
    assert wait_in(load(0, slots=2), *lines).queue_s == 8
    assert wait_in(load(0, slots=4), *lines).queue_s == 0


def test_a_wait_for_the_load_is_no_queue():
    wait = wait_in(load(0), request(0, 25), request(2, 30))
    assert (wait.load_s, wait.queue_s, wait.unsplit_s) == (20, 5, 10)


def test_a_task_that_is_launched_long_after_its_number_has_queued():
    first, queued = launch(0, 10) + finish(0, 10, generated=200), launch(101, 10) + finish(101, 10)
    assert wait_in(first, queued, IDLE).queue_s == pytest.approx(2, rel=0.05)
    assert wait_in(first, IDLE, queued, IDLE).queue_s == 0


@pytest.mark.parametrize(
    ("log", "tokens"),
    [
        (turns((4000, 4000), (4400, 4400), similarity=4000 / 4400), 4000),
        (turns((4000, 4000), (4400, 4400), similarity=0.2, forced=True), 4000),
        (turns((4000, 4000), (4400, 4400), (4800, 4800)), 8400),
        (turns((4000, 4000), (4400, 900), similarity=0.95), 0),
        (turns((4000, 4000), (300, 300), similarity=0.2, forced=True), 60),
        (turns((4000, 4000), (4400, 4400), (900, 900), (3000, 3000), (2000, 2000)), 0),
    ],
    ids=["cache off", "forced", "start changes", "checkpoint", "new chat", "unrelated"],
)
def test_a_re_read_is_what_a_kept_cache_would_have_saved(log, tokens):
    assert wait_in(log).reread_s == pytest.approx(tokens / 500, abs=0.01)


def test_models_that_ollama_serves_together_are_told_apart():
    both = visit(0) + load(30, 1, model="bb") + request(30, 32, "embed")
    chat, embedding = result_of(both, request(40, 50), request(41, 51, "embed"), request(60, 67)).runs
    assert (chat.wait.requests, chat.wait.unsplit_s, chat.wait.queue_s) == (3, 22, 0)
    assert (embedding.wait.requests, embedding.wait.unsplit_s) == (2, 11)


def test_a_routers_children_are_told_apart():
    def of(port, text):
        return "".join(f"[{port}] {line}\n" for line in text.splitlines())

    loads = [of(port, f"srv    load_model: loading model '{port}.gguf'") for port in (40001, 40002)]
    work = [of(40001, launch(0, 50)), of(40002, launch(0, 50) + finish(0, 50)), of(40001, finish(0, 50, generated=500))]
    runs = result_of(*loads, *work).runs
    assert {run.facts.model_path: run.wait.generation_s for run in runs} == {"40001.gguf": 10, "40002.gguf": 2}
    assert not any(run.facts.activity.most_at_once for run in runs)


def test_totals_cover_the_loads_that_are_left_out():
    wait = wait_in(*(visit(30 * at, context=2048 + at) for at in range(40)))
    assert (wait.loads, wait.load_s, wait.requests, wait.unsplit_s) == (40, 800, 40, 200)


def test_memory_does_not_grow_with_the_requests():
    def held(count):
        log = (load(0) + "".join(request(30 * at + 30, 30 * at + 35) for at in range(count))).encode()
        tracemalloc.start()
        (run,) = runs_of(log)
        size = tracemalloc.get_traced_memory()[0]
        tracemalloc.stop()
        assert (run.facts.activity.requests, len(run.facts.activity.spans)) == (count, MOST_SPANS)
        return size

    assert held(3000) * 1.2 > held(9000)


def test_a_recording_keeps_the_wait_and_an_older_one_gets_it_from_its_lines():
    recording = Recording("logs", runs=runs_of(turns((4000, 4000), (4400, 4400), similarity=0.9)))
    wait = diagnose(recording).wait
    assert diagnose(from_header_data(header_data(recording))).wait == wait and wait.reread_s
    recording.runs[0].facts = replace(recording.runs[0].facts, activity=None)
    assert diagnose(recording).wait == wait


def test_nothing_private_is_kept_of_a_hosts_settings_and_requests():
    log = config(store="/home/zebedee/m", API_KEY="hunter2hunter2x") + visit(0) + swapped_in(0, "a")
    recording = Recording("logs", runs=runs_of(log))
    shown = private(recording)[0]
    assert not [word for word in ("zebedee", "hunter2", "192.0.2.7") if word in repr(shown)]
    assert diagnose(shown).wait == diagnose(recording).wait


@given(st.integers(0, 30), st.integers(0, 59), st.integers(0, 59_999))
def test_gos_durations(hours, minutes, ms):
    text = f"{hours}h" * bool(hours) + f"{minutes}m" * bool(hours or minutes) + f"{ms / 1000}s"
    assert seconds_in(text) == pytest.approx(3600 * hours + 60 * minutes + ms / 1000)
    assert seconds_in(f"{ms}µs") == pytest.approx(ms / 1e6)


@settings(max_examples=40)
@given(st.lists(st.tuples(st.integers(0, 30), st.integers(2, 20)), min_size=1, max_size=12))
def test_the_queue_of_one_slot_is_recovered_from_request_lines(arrivals):
    lines, arrived, free, queued = [], 100, 0, 0
    for gap, work in arrivals:
        arrived += gap
        waited = max(0, free - arrived)
        free, queued = arrived + waited + work, queued + waited * (waited > 1)
        lines.append(request(arrived, free))
    assert wait_in(load(0), *lines).queue_s == pytest.approx(queued)


LINES = "".join(
    [
        config(KEEP_ALIVE="0s"),
        visit(0),
        visit(400, context=0, slots=0),
        said(500, 'msg="timer expired, expiring to unload" runner.model=/m/sha256-aa', "sched"),
        launch(5, 900, slot=1, forced=True),
        finish(5, 0, generated=0),
        turns((900, 900), (1200, 1200)),
        swapped_in(5, "a"),
        "[40001] 0.00.010.000 I srv    load_model: loading model 'a.gguf'\n"
        "[40002] 0.00.020.000 I srv main: model loaded\n",
        "0.02.000.000 I srv  handle_sleep: server is entering sleeping state\nque defer: defer task, id = 5\n",
        '[GIN] 2026/99/99 - 99:99:99 | 200 | 0s | ::1 | POST "/api/embed"\n',
    ]
).splitlines(True)


@settings(max_examples=80)
@given(st.lists(st.sampled_from(LINES), max_size=30))
def test_lines_in_any_order_give_no_negative_time_and_crash_nothing(lines):
    result = result_of(*lines)
    assert all((getattr(run.wait, part) or 0) >= 0 for run in result.runs for part in PARTS)
    assert not [each for each in result.unchecked if "crashed" in each.reason]
