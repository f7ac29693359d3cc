"""A mixture of experts on a simulated card that cannot hold it."""

import zipfile
from dataclasses import replace

import pytest

from benchmarks.tuning.card import LAYERS, MODEL, Card
from benchmarks.tuning.simulated import STARTS, facts_for
from perfdoctor import api
from perfdoctor.record.facts import Buffer, Device, Facts
from perfdoctor.record.host import Host
from perfdoctor.record.result import RunSummary
from perfdoctor.record.store import open_recording
from perfdoctor.state.case import Case
from perfdoctor.tune.line import Line
from perfdoctor.tune.moves.choice import open_moves
from perfdoctor.tune.moves.move import Standing
from tests.reports.page.test_page import browser, sections, show

__all__ = ["browser", "show"]


@pytest.mark.parametrize("start", STARTS.values(), ids=STARTS)
def test_it_comes_within_5_percent_of_the_best_placement_in_12_loads(tune_on, start):
    result, started = tune_on(card := Card(), start)
    tuned = result.to_dict()["tuning"]
    facts = facts_for(tuned["command"])
    assert card.answer_ms(facts, 128, 128) <= 1.05 * card.best_ms(facts, 128, 128)
    assert tuned["loads"] == len(started) <= 12
    assert tuned["filled_tokens"] > 16000 and 400 <= tuned["gpu_free_mib"] < 800


@pytest.mark.parametrize("hidden", [{"unlisted_mib": 800}, {"late_mib": 700}])
def test_memory_that_no_buffer_shows_costs_a_load_and_not_the_job(tune_on, hidden):
    result, started = tune_on(card := Card(**hidden, offers_fit=False), "-ngl 99 --cpu-moe")
    tuned = result.to_dict()["tuning"]
    facts = facts_for(tuned["command"])
    assert any("ran out of memory" in (each["failure"] or "") for each in tuned["tried"])
    assert card.answer_ms(facts, 128, 128) <= 1.05 * card.best_ms(facts, 128, 128)
    assert tuned["loads"] == len(started)


def test_a_long_prompt_gets_a_larger_batch_and_the_room_for_it(tune_on):
    result, _ = tune_on(card := Card(), "-ngl 99 --n-cpu-moe 25", profile="long-prompt", goal="first-token")
    facts = facts_for(result.to_dict()["tuning"]["command"])
    assert facts.n_ubatch >= 2048 and facts.n_cpu_moe > 25 and card.answer_ms(facts, 128, 128)


def test_a_context_that_the_engine_chose_is_kept_unless_it_may_shrink(tune_on):
    result, started = tune_on(Card(), "", fitted_context=True)
    assert all("-c 16384" in line for line in started[1:] if "--n-cpu-moe" in line)
    kept = facts_for(result.to_dict()["tuning"]["command"])
    result, _ = tune_on(Card(), "", allow=["context"])
    shrunk = facts_for(result.to_dict()["tuning"]["command"])
    assert (kept.n_ctx, shrunk.n_ctx) == (16384, 4096) and shrunk.n_cpu_moe < kept.n_cpu_moe


def test_a_pinned_placement_is_in_every_line(tune_on):
    _, started = tune_on(Card(), "-ngl 99 --cpu-moe", keep=["cpu-moe"])
    assert len(started) > 2 and all("--cpu-moe" in line for line in started)


def test_a_small_budget_is_kept_and_says_what_it_had_no_time_for(tune_on):
    result, started = tune_on(Card(), "-ngl 99 --cpu-moe", budget=150)
    assert len(started) == 1 and result.to_dict()["tuning"]["untried"]
    assert result.verdict == "The budget held no other line than yours, so it is unchanged."


def test_the_page_plots_every_line_that_was_tried_and_the_attachment_tells_the_same(tune_on, show, tmp_path):
    result, _ = tune_on(Card(late_mib=700), "-ngl 12")
    tuned = result.to_dict()["tuning"]
    for width in (1200, 380):
        page = show(open_recording(result.folder), width)
        assert sections(page)[0] == "tuning" and page.inner_text("#tuning pre") == tuned["command"]
        names = page.locator("#tuning .row .name").all_inner_texts()
        assert names == [*(each["change"] for each in tuned["tried"]), "the best, on new processes"]
    assert "ran out of memory" in page.inner_text("#tuning")
    attachment = api.report(result, output=tmp_path / "tuned.zip").path
    assert zipfile.is_zipfile(attachment)
    assert api.diagnose(attachment).to_dict()["tuning"] == tuned


def changes_for(facts, model=MODEL, host=None, profile=None):
    host = host or Host("linux", logical_cpus=8, physical_cores=8)
    case = Case(RunSummary("mine", "llama-server", facts=facts), host=host, model=model, profile=profile)
    moves = open_moves(Standing(case, lambda change: True, 128), 0.2, loads_are_dear=False)
    return {move.knob: Line(case).then(move).change for move in reversed(moves)}


def test_on_two_cards_the_split_follows_the_experts():
    facts = Card().told(facts_for("llama-server -ngl 99 --cpu-moe")).over(facts_for("llama-server -ngl 99 --cpu-moe"))
    facts = replace(facts, devices=[Device("CUDA", n, "Simulated", 6000, 6144) for n in (0, 1)], flags=[])
    facts.buffers.append(Buffer("CUDA1", "model", 1))
    settings = changes_for(facts)["placement"].settings
    first, second = map(int, settings["tensor_split"].split(","))
    heavy_on_first = first - settings["n_cpu_moe"]
    assert first + second == LAYERS + 1 and 0 < heavy_on_first < second - 1
    assert max(first * 50 + heavy_on_first * 348, second * 50 + (second - 1) * 348) < 6000 - 400


def test_a_dense_model_gets_the_layers_that_its_last_load_left_room_for():
    buffers = [Buffer("CUDA0", "model", 3000), Buffer("CUDA0", "compute", 500), Buffer("CPU", "model", 14000)]
    facts = Facts(gpu_layers=10, layers_offloaded=10, layers_total=LAYERS + 1, buffers=buffers)
    facts.devices = [Device("CUDA", 0, "Simulated", 7000, 8192)]
    dense = replace(MODEL, n_expert=0, expert_bytes=0, bytes_per_token=MODEL.size_bytes - MODEL.embedding_bytes)
    assert changes_for(facts, dense)["placement"].settings == {"gpu_layers": 19}


def test_a_hybrid_cpu_is_tried_on_its_fast_cores():
    host = Host("linux", logical_cpus=20, physical_cores=14, performance_cores=6, efficiency_cpus=list(range(12, 20)))
    assert changes_for(Facts(n_threads=6), host=host)["affinity"].wrapper == ["taskset", "-c", "0-11"]
