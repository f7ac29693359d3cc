"""GPU figures from scripted engines, read by a driver that averages as NVML does."""

import math

import pytest

from benchmarks.scripted import ScriptedEngine
from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.record.errors import EngineError
from perfdoctor.record.facts import Buffer, Device, Facts
from perfdoctor.record.host import Gpu, Host
from perfdoctor.record.recording import Answer, Recording, Run, Slice
from perfdoctor.record.samples import GpuSample, Sample
from perfdoctor.record.store import latest_folder, open_recording
from perfdoctor.reports.terminal.findings import Detail
from perfdoctor.reports.terminal.runs import runs_table

TRUTH = {"llama-server": 99, "llama-server-2": 55}
ON_A_CARD = Facts(devices=[Device("CUDA")], buffers=[Buffer("CUDA0", "model", 30)])
ON_THE_CPU = Facts(backends=["CPU"], buffers=[Buffer("CPU", "model", 30)])


@pytest.fixture
def cards(machine, monkeypatch):
    machine.host.gpus = [Gpu("nvidia", 0), Gpu("nvidia", 1)]
    machine.facts = lambda facts: ON_THE_CPU if facts.n_ctx == 999 else ON_A_CARD
    monkeypatch.setattr("perfdoctor.measure.room.free_memory_mib", lambda: [20000, 20000])


def sampled(period=1.0, opened=()):
    """The last recording, read ten times a second. Someone else keeps card 0 busy, and the runs use card 1."""
    recording = open_recording(latest_folder())
    spans = [(piece.at, piece.at + piece.answer.times[-1], piece.run) for piece in recording.slices]
    for now in (tick / 10 for tick in range(1, int(10 * spans[-1][1]))):
        end = math.floor(now / period) * period
        busy = sum(TRUTH.get(run, 0) * max(0, min(to, end) - max(at, end - period)) for at, to, run in spans) / period
        working = next((run for at, to, run in spans if at <= now < to), None)
        gpus = [GpuSample(busy=100), GpuSample(busy=busy)]
        recording.samples.append(Sample(now - 0.1, 0.1, working, "generation" if working else "idle", gpus=gpus))
    for run in recording.runs:
        run.gpus_opened = list(opened)
    return diagnose(recording)


def gpu_column(result):
    return [
        str(cell)
        for column in runs_table(result, Detail.USUAL).columns
        if column.header == "GPU"
        for cell in column.cells
    ]


@pytest.mark.parametrize("schedule", [(), ("--one-at-a-time",)])
@pytest.mark.parametrize("budget", [20, 21.3, 45])
@pytest.mark.parametrize("period", [1 / 6, 1.0])
def test_gpu_busy_is_each_runs_own_although_the_driver_averages_over_many_slices(
    cards, compare, period, budget, schedule
):
    compare("", "", "-c 999", flags=["--budget", budget, *schedule])
    result = sampled(period)
    assert [run.gpus_used for run in result.runs] == [[1], [1], []]
    assert [run.gpu_busy[1] for run in result.runs[:2]] == pytest.approx([99, 55], abs=1)
    assert result.runs[2].gpu_busy is None
    assert gpu_column(result) == ["99%", "55%", "-"]


def test_without_time_for_a_stretch_gpu_busy_is_unknown_and_never_a_blend(cards, compare):
    compare("", "", flags=["--budget", 8])
    result = sampled()
    assert [run.gpu_busy for run in result.runs] == [None, None]
    assert {gpu.busy for run in result.runs for total in run.usage.values() for gpu in total.gpus} == {None}
    assert gpu_column(result) == ["?", "?"]
    assert any("GPU busy is unknown for llama-server, llama-server-2" in n and "--budget" in n for n in result.notes)


def test_the_drivers_list_of_processes_names_the_card_where_the_log_cannot(cards, compare):
    compare("", flags=["--budget", 20])
    assert sampled(opened=[0]).runs[0].gpus_used == [0]


def test_an_engine_that_fails_to_reload_beside_another_is_measured_alone(cards, machine, compare, monkeypatch):
    class Reloading(ScriptedEngine):
        resident = False

        def ask(self, request, on_phase):
            if len(machine.loaded) > 1 and not request.fresh:
                raise EngineError("cudaMalloc failed")
            return super().ask(request, on_phase)

    monkeypatch.setattr("perfdoctor.measure.fleet.open_engine", lambda command: Reloading(machine, command))
    result = compare("", "", flags=["--budget", 30, "--no-experiments"])
    assert [run["status"] for run in result["runs"]] == ["ok", "ok"]
    assert "one at a time" in result["workload"]


def test_an_engine_on_metal_is_never_frozen(machine, compare, monkeypatch):
    frozen = []

    class Watched(ScriptedEngine):
        def pause(self, paused):
            frozen.extend([self.typed.n_ctx] * paused)

        def ask(self, request, on_phase):
            for engine in machine.loaded:
                engine.paused = engine is not self
            return super().ask(request, on_phase)

        def facts(self):
            return machine.facts(self.typed)

    metal = Facts(backends=["Metal"], buffers=[Buffer("Metal", "model", 30)])
    machine.facts = lambda facts: metal if facts.n_ctx == 512 else ON_THE_CPU
    monkeypatch.setattr("perfdoctor.measure.fleet.open_engine", lambda command: Watched(machine, command))
    compare("-c 512", "-c 999", flags=["--budget", 5, "--no-experiments", "--side-by-side"])
    assert set(frozen) == {999}


@pytest.mark.parametrize(("facts", "rate"), [(ON_A_CARD, 100), (ON_THE_CPU, 75)])
def test_on_a_gpu_the_steps_that_warm_its_graph_up_are_not_timed(facts, rate):
    times = [0.1, 0.13, 0.16, *(0.16 + step / 100 for step in range(1, 11))]
    slices = [Slice("a", "compare", block, 1, block, 13, Answer(times, [1] * 13)) for block in range(4)]
    recording = Recording(runs=[Run("a", "llama-server", facts=facts)], slices=slices)
    assert diagnose(recording).runs[0].gen_tps == pytest.approx(rate)


@pytest.mark.parametrize(("pause", "busy"), [(0.01, [80]), (1.4, None)])
def test_a_stretch_counts_from_its_first_token_however_late_the_samples_begin_unless_it_breaks(pause, busy):
    answer = Answer([step / 100 for step in range(1, 151)], [1] * 150)
    slices = [
        Slice("a", "compare", -1, 1, 10.0, 150, answer, False, "full", first_token_at=10.01),
        Slice("a", "compare", -1, 1, 11.5 + pause, 150, answer, False, "warmup", first_token_at=11.51 + pause),
    ]
    samples = [Sample(12.0 + pause + step / 5, 0.2, "a", "generation", gpus=[GpuSample(busy=80)]) for step in range(4)]
    runs = [Run("a", "llama-server", facts=ON_A_CARD)]
    recording = Recording(host=Host(gpus=[Gpu("nvidia")]), runs=runs, slices=slices, samples=samples)
    assert diagnose(recording).runs[0].gpu_busy == (busy and pytest.approx(busy))
