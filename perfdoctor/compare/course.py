"""The course of `compare`: measure, look closer, prove."""

import math
from collections.abc import Callable
from pathlib import Path

from perfdoctor.analysis.diagnosis import suspects
from perfdoctor.analysis.figures.ratios import contrast, level
from perfdoctor.analysis.figures.summary import summarise
from perfdoctor.analysis.proof import MATTERS
from perfdoctor.compare.commentary import Commentary
from perfdoctor.engines.adapters.bench import bench
from perfdoctor.engines.discovery.find import find_bench
from perfdoctor.measure.budget import SLOW_LOAD_SECONDS
from perfdoctor.measure.job import Job
from perfdoctor.measure.looks import LEAST_BLOCKS
from perfdoctor.measure.rounds.pricing import LEAST_ROUNDS
from perfdoctor.probes.memory.bandwidth import add_bandwidth
from perfdoctor.probes.memory.pages import cached_share
from perfdoctor.proof.prover import Prover
from perfdoctor.proof.trials import Trials
from perfdoctor.record.earlier import earlier_rates
from perfdoctor.record.errors import EngineError
from perfdoctor.record.finding import Finding
from perfdoctor.settings.descriptions import about
from perfdoctor.settings.edit import model_of
from perfdoctor.stats.decision import Question, Side, decide
from perfdoctor.workloads.profiles import load_profile

_SHARE_BEFORE_EXPERIMENTS = 0.3
# On the time that the first loads predict. The wider margin is not worth a wait of over three minutes.
_LEAST_MARGIN, _MARGIN, _UNDER_THREE_MINUTES = 1.05, 1.25, 170.0
# Whether there is a gap; and whether every gap is known so well that a few more percent would change nothing.
_IS_THERE_A_GAP = Question(tolerance=1.12)
_HOW_LARGE = Question(matters=MATTERS["gen_tps"], tolerance=1.035, alpha=0.001, precision=1.1)
_PROFILE_SECONDS = 3.0
_BENCH_TOKENS = 32
# Python is worth profiling once this share of a token's time passes outside llama.cpp's own timer.
_PYTHON_SHARE = 0.1


def run_comparison(job: Job, llama_cpp: Path | None, experiments: bool, early_stop: bool) -> None:
    names = list(job.plan.commands)
    _prepare(job, names)
    # A sweep over settings is itself the experiment.
    experiments = experiments and not any(run.varied for run in job.recording.runs)
    commentary = Commentary(job)
    job.on_load, job.on_slice = commentary.after_load, commentary.after_slice
    commentary.before_any_load()
    proves = experiments and not job.plan.swept
    if proves:
        job.seconds_needed = lambda: _seconds_needed(job)
    if _may_fit_work(job):
        job.fit_work_to_time()
    waiting: list[Finding] | None = None

    def precise_enough() -> bool:
        """While suspects wait, the time is better spent on them than on narrowing a gap that is already plain."""
        nonlocal waiting
        waiting = commentary.tell_suspects() if waiting is None else waiting
        hurried = experiments and any(finding.changes for finding in waiting)
        return early_stop and (_is_precise(job, names) or (hurried and not _is_undecided(job, names)))

    if not (experiments and _only_proofs_are_owed(job, names)):
        with job.budget.keep_back(lambda: _for_experiments(job) if proves else 0.0):
            job.measure(names, until=precise_enough)
    commentary.tell_suspects()
    if not experiments:
        return
    if _is_undecided(job, names) and not any(finding.changes for finding in suspects(job.recording)):
        # With no suspect, only a gap that is known to be there can lead to an experiment.
        _measure_more(job, names, lambda: not _is_undecided(job, names), job.remaining() / 2)
    for name in names:
        _profile_python(job, name)
    # A process that has given a whole answer holds more memory than a trial that gives only slices.
    job.fleet.stop_all(but=[name for name in names if job.schedule.load_seconds([name]) > SLOW_LOAD_SECONDS])
    # Experiments may take all that is left, so llama-bench goes first where it is cheap.
    if bench_first := _bench_is_cheap(job, names):
        _run_bench(job, names, llama_cpp)
    Prover(job, early_stop).prove()
    if not bench_first:
        _run_bench(job, names, llama_cpp)

    def is_enough() -> bool:
        """A budget that the user gave is used until the gaps are precise; the default, until they are decided."""
        return early_stop and (_is_precise(job, names) if job.budget.given else not _is_undecided(job, names))

    if not is_enough():
        _measure_more(job, names, is_enough, job.remaining())


def _seconds_needed(job: Job) -> float:
    """Return the time for every run's rate and for one proof."""
    needs = job.needs()
    least = needs.rates() + needs.proof(is_counted=job.plan.profile.repeats_prompts)
    return max(_LEAST_MARGIN * least, min(_MARGIN * least, _UNDER_THREE_MINUTES))


def _for_experiments(job: Job) -> float:
    budget = job.budget
    for_rates = job.needs().rates() if job.slicer.speeds and not budget.given else 0.0
    return budget.seconds - max(_SHARE_BEFORE_EXPERIMENTS * budget.seconds, for_rates)


def _may_fit_work(job: Job) -> bool:
    """Lengths that the user chose are kept, and so are those that a recording has begun with."""
    plan, profile = job.plan, job.plan.profile
    if plan.swept or plan.resumed:
        return False
    if profile.calls:
        # Such a model reads a prompt again only once it is longer than the window.
        return not (job.recording.model and job.recording.model.sliding_window)
    return profile == load_profile("quick")


def _measure_more(job: Job, names: list[str], until: Callable[[], bool], seconds: float) -> None:
    unloaded = [name for name in names if name not in job.fleet.loaded and job.recording.run(name).status == "ok"]
    loads = job.schedule.load_seconds(unloaded)
    needs = job.needs() if job.slicer.speeds and not job.budget.given else None
    # Loads that leave no time for several blocks add nothing, and would break the word on the time.
    if seconds > 1.2 * loads + (needs.rates() - sum(needs.loads) if needs else 1):
        job.measure(names, until=until, seconds=seconds)


def _prepare(job: Job, names: list[str]) -> None:
    host, model = job.recording.host, job.recording.model
    if not host or not model:
        return
    if not host.bandwidth_gbs:
        add_bandwidth(host)
        host.earlier_rates = earlier_rates(host, model.fingerprint)
    # Pages stay on the node that first touches them, and a prompt would place them badly for generation.
    local = [name for name in names if not job.plan.commands[name].url]
    if local and len(host.numa_nodes) > 1 and (cached_share(model.shards) or 0.0) < 0.5:
        job.progress.step("Reading the model by generation, which places its pages")
        Trials(job).place_pages(local[0])


def _only_proofs_are_owed(job: Job, names: list[str]) -> bool:
    """Where loads are slow, a resumed job does not spend them on more slices while experiments wait."""
    recording = job.recording
    owed = any(experiment.state == "pending" and experiment.run in names for experiment in recording.experiments)
    measured = all(level(recording, name, "gen_tps") for name in names)
    return owed and measured and job.schedule.load_seconds(names) > SLOW_LOAD_SECONDS * len(names)


def _is_precise(job: Job, names: list[str]) -> bool:
    blocks = max((len(job.recording.slices_of(name)) for name in names), default=0)
    least = LEAST_ROUNDS + 1 if job.plan.profile.in_rounds else LEAST_BLOCKS
    return blocks >= least and "open" not in decide(_against_the_fastest(job, names), _HOW_LARGE)


def _is_undecided(job: Job, names: list[str]) -> bool:
    """Return whether some gap is neither plain, nor known to be small."""
    return "open" in decide(_against_the_fastest(job, names), _IS_THERE_A_GAP)


def _against_the_fastest(job: Job, names: list[str]) -> list[Side]:
    speeds = job.slicer.speeds
    alive = [name for name in names if job.recording.run(name).status == "ok" and name in speeds]
    fastest = min(alive, key=lambda name: speeds[name].token_seconds, default="")
    gaps = (contrast(job.recording, name, fastest, "gen_tps") for name in alive if name != fastest)
    return [gap.gain if gap else lambda _: None for gap in gaps]


def _profile_python(job: Job, name: str) -> None:
    run = job.recording.run(name)
    if not about(run.engine).is_binding or run.status != "ok" or run.python_profile:
        return
    summary = summarise(job.recording, run)
    if summary.overhead_ms is not None and summary.overhead_ms * (summary.gen_tps or 0.0) / 1000 < _PYTHON_SHARE:
        return
    if job.remaining() < 4 * (_PROFILE_SECONDS + job.schedule.load_seconds([name])):
        return
    job.progress.step(f"Profiling Python in {name}")
    request = job.slicer.request(name, 0, job.plan.profile.gen_tokens)
    try:
        if name not in job.fleet.loaded:
            job.fleet.stop_all()
            job.fleet.start(name, "profile", request)
        run.python_profile = job.fleet.alone(name).profile_python(request, _PROFILE_SECONDS)
    except EngineError as error:
        job.fleet.stop(name)
        job.recording.notes.append(f"{name} could not be profiled: {error}")


def _bench_is_cheap(job: Job, names: list[str]) -> bool:
    a_token = max((speed.token_seconds for speed in job.slicer.speeds.values()), default=math.inf)
    # It warms up, and then repeats three times.
    seconds = job.schedule.load_seconds(names) / len(names) + 4 * _BENCH_TOKENS * a_token
    return seconds < min(SLOW_LOAD_SECONDS, job.remaining() / 20)


def _run_bench(job: Job, names: list[str], llama_cpp: Path | None) -> None:
    recording = job.recording
    native = [name for name in names if about(recording.run(name).engine).is_binary]
    if not recording.model or recording.bench_gen_tps or job.plan.profile.in_rounds:
        return
    commands, path = job.plan.commands, recording.model.path
    native = [name for name in native if recording.run(name).status == "ok" and name in job.slicer.speeds]
    # llama-bench is run bare, so it stands only for a run without a wrapper or variables.
    native = [n for n in native if model_of(commands[n]) == path and not commands[n].wrapper and not commands[n].env]
    if not native:
        return
    name = min(native, key=lambda name: job.slicer.speeds[name].token_seconds)
    command = job.plan.commands[name]
    # Only the llama-bench beside that engine shares its build.
    beside = Path(command.program[0]).parent if command.program and not command.container else None
    program = find_bench(beside if beside and beside != Path() else llama_cpp) if beside else None
    if program and job.remaining() > Trials(job).cost(name):
        job.fleet.stop_all()
        job.progress.step("Running llama-bench")
        facts = recording.run(name).facts
        recording.bench_gen_tps, recording.bench_table = bench(program, path, facts, _BENCH_TOKENS, job.remaining())
