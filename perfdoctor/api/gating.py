"""api.gate"""

import os
import sys
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from perfdoctor.api import arguments as given
from perfdoctor.api.arguments import PathLike
from perfdoctor.api.boundary import own_errors, warnings_shown
from perfdoctor.api.inputs import refuse_as_output
from perfdoctor.api.listing import summarise
from perfdoctor.api.results import GateResult
from perfdoctor.record.change import Change
from perfdoctor.record.store import is_recording

Tolerance = float | str | Sequence[float | str] | Mapping[str, float | str]


def gate(
    baseline: PathLike,
    candidate: PathLike,
    model: PathLike | None = None,
    *,
    tolerance: Tolerance | None = None,
    min_ratio: float | None = None,
    fail_on: str | None = None,
    budget: float | None = None,
    early_stop: bool = True,
    profile: PathLike | None = None,
    depth: int | None = None,
    clients: int | None = None,
    turns: int | None = None,
    python: PathLike | None = None,
    threads: int | None = None,
    gpu_layers: int | None = None,
    ctx_size: int | None = None,
    one_at_a_time: bool | None = None,
    evict: bool = False,
    seed: int = 0,
    out: PathLike | None = None,
    baseline_run: str | None = None,
    candidate_run: str | None = None,
    drift: float | None = None,
    allow_mismatch: bool = False,
    inconclusive_passes: bool = False,
    bisect: bool = False,
    history: PathLike | None = None,
    label: str | None = None,
    progress: bool = False,
    invocation: str | None = None,
) -> GateResult:
    """Say whether the candidate is slower than the baseline. Each is a command line, a URL or a recording.

    `tolerance` is in percent: 5 for generation, or by metric, as in {"first-token": 20, "memory": "off"}. The other
    keywords are the flags of `perfdoctor gate`; `progress` and `invocation` are as for `compare`.

    A regression, or a side that crashes, is the result's `outcome`. Raises UserError or EngineError if the gate cannot
    be set up.
    """
    from perfdoctor.gate.inputs import gate_inputs
    from perfdoctor.gate.measuring import CAP_PROCESSES, CAP_SECONDS, measure_gate
    from perfdoctor.gate.remembering import Memory
    from perfdoctor.gate.report import gate_report
    from perfdoctor.gate.rules import exit_code, rules_from
    from perfdoctor.gate.sides import read_sides, workload_for
    from perfdoctor.measure.plan import Plan
    from perfdoctor.measure.task import for_its_task
    from perfdoctor.record.gate import BASELINE, CANDIDATE
    from perfdoctor.reports.ci.terminal import aside

    with own_errors(), warnings_shown(progress):
        lines = {BASELINE: _side(BASELINE, baseline), CANDIDATE: _side(CANDIDATE, candidate)}
        sizes = {"threads": threads, "gpu_layers": gpu_layers, "ctx_size": ctx_size}
        model, python = given.path_text("model", model), given.path_text("python", python)
        profile, folder = given.path_text("profile", profile), given.path("out", out)
        budget, seed = None if budget is None else given.real("budget", budget, 1), given.whole("seed", seed)
        depth = None if depth is None else given.whole("depth", depth, 0)
        min_ratio = None if min_ratio is None else given.real("min_ratio", min_ratio)
        one_at_a_time = None if one_at_a_time is None else given.switch("one_at_a_time", one_at_a_time)
        waivers = {"allow_mismatch": allow_mismatch, "inconclusive_passes": inconclusive_passes, "bisect": bisect}
        waivers = {name: given.switch(name, value) for name, value in waivers.items()}
        tolerances, early_stop = _tolerances(tolerance), given.switch("early_stop", early_stop)

        inputs = gate_inputs(*lines.values(), model, profile, python)
        if folder:
            refuse_as_output("--out", folder, map(str, inputs))
        history, label = given.path("history", history), None if label is None else given.text("label", label)
        memory = Memory(history, label, [*inputs, *filter(None, [folder])])

        clients, turns = given.count("clients", clients), given.count("turns", turns)
        limits = tolerances, min_ratio, fail_on, None if drift is None else given.real("drift", drift), early_stop
        rules_from(*limits)  # a mistake in these is told before a side is looked at
        names = {BASELINE: baseline_run, CANDIDATE: candidate_run}
        sides = read_sides(lines, names, model, python, Change(given.engine_settings(**sizes)))
        workload = workload_for(sides, profile, depth, clients, turns)
        plan = for_its_task(Plan("gate", sides.live, workload, budget, folder, one_at_a_time, seed))
        plan.evict = given.switch("evict", evict)
        rules = rules_from(*limits, plan.profile)
        plan.invocation = invocation or given.command_line(
            "gate",
            model,
            **lines,
            tolerance=tolerances,
            min_ratio=min_ratio,
            fail_on=fail_on,
            budget=budget,
            no_early_stop=not early_stop,
            profile=profile,
            depth=depth,
            clients=clients,
            turns=turns,
            python=python,
            **sizes,
            one_at_a_time=one_at_a_time,
            side_by_side=one_at_a_time is False,
            evict=evict,
            seed=seed or None,
            out=folder,
            baseline_run=baseline_run,
            candidate_run=candidate_run,
            drift=drift,
            **waivers,
            history=history,
            label=label,
        )
        # Live progress quotes the engines as they are, which is not for a public log.
        plan.quiet = not (progress and sys.stderr.isatty())
        if progress and plan.quiet and sides.live:
            cap = f"{CAP_SECONDS:g} s or about {2 * CAP_PROCESSES} loads, whichever is longer"
            how_long = f"for at most {budget:g} s" if budget else f"until there is a verdict, for at most {cap}"
            aside(f"Measuring {' and '.join(sides.live)} {how_long}.")
        measured = measure_gate(sides, plan, rules, allow_mismatch, memory.earlier())
        entry = memory.entry_for(measured)
        judged = measured.recording, measured.rules, measured.seconds, measured.stopped_early
        report = gate_report(*judged, measured.warnings, entry, memory.history)
        if entry:
            report.verdict.warnings += memory.keep(entry, measured)
        if measured.folder:
            summarise(measured.folder, replace(measured.recording, invocation=plan.invocation), report.result.verdict)
        code = exit_code(report.verdict, inconclusive_passes, bisect)
        return GateResult(report, code, measured.recording, measured.folder, [*inputs, *filter(None, [history])])


def _side(name: str, value: PathLike) -> str:
    path = os.path.expanduser(given.text(name, value))
    return path if os.path.isdir(path) or is_recording(Path(path)) else given.line(name, value)


def _tolerances(tolerance: Tolerance | None) -> list[str]:
    if isinstance(tolerance, Mapping):
        return [f"{metric}={percent}" for metric, percent in tolerance.items()]
    if isinstance(tolerance, Sequence) and not isinstance(tolerance, str):
        return [str(each) for each in tolerance]
    return [] if tolerance is None else [str(tolerance)]
