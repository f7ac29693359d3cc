from pathlib import Path
from typing import Annotated

import typer

from perfdoctor.cli import options
from perfdoctor.cli.output import invocation
from perfdoctor.record.errors import EngineError, UserError

Side = Annotated[
    str, typer.Option(metavar="COMMAND|URL|RECORDING", help="A line that you type, a saved run, or latest.")
]
SideRun = Annotated[str | None, typer.Option(metavar="NAME", help="Which run of that saved recording.")]
Tolerance = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[METRIC=]PERCENT",
        help="Repeatable. Defaults: generation=5, first-token=15, memory=10, "
        "and with clients total=5, p95=15; or =off.",
    ),
]
MinRatio = Annotated[
    float | None,
    typer.Option(metavar="RATIO", help="Least share of the baseline's generation rate. Drops the default tolerances."),
]
FailOn = Annotated[
    str | None, typer.Option(metavar="LEVEL", help="Exit 1 on a finding new in the candidate: likely or possible.")
]
Drift = Annotated[
    float | None,
    typer.Option(
        metavar="PERCENT", help="How far the machine may have moved since a recording. Default: as it has, or else 10."
    ),
]
Budget = Annotated[
    float | None,
    typer.Option(min=1, metavar="SECONDS", help="Wall time. Default: until a verdict, for up to 300 s or 40 loads."),
]
HistoryFile = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Add this job to the file, and fail if its losses add up.")
]
Label = Annotated[
    str | None, typer.Option(metavar="TEXT", help="Its name in the history. Default: the commit, or else the build.")
]
Workload = Annotated[
    str | None, typer.Option("--profile", metavar="NAME|FILE", help="The workload. Default: ci, or the recording's.")
]


def gate(
    baseline: Side,
    candidate: Side,
    model: Annotated[
        str | None, typer.Argument(help="A GGUF file or Ollama model, for lines without one.", show_default=False)
    ] = None,
    tolerance: Tolerance = None,
    min_ratio: MinRatio = None,
    fail_on: FailOn = None,
    budget: Budget = None,
    no_early_stop: options.NoEarlyStop = False,
    profile: Workload = None,
    depth: options.Depth = None,
    clients: options.Clients = None,
    turns: options.Turns = None,
    python: options.Python = None,
    threads: options.Threads = None,
    gpu_layers: options.GpuLayers = None,
    ctx_size: options.CtxSize = None,
    one_at_a_time: options.OneAtATime = None,
    evict: options.Evict = False,
    seed: options.Seed = 0,
    out: options.Out = None,
    baseline_run: SideRun = None,
    candidate_run: SideRun = None,
    drift: Drift = None,
    allow_mismatch: Annotated[
        bool, typer.Option("--allow-mismatch", help="Only warn of a recording's other model, workload or machine.")
    ] = False,
    inconclusive_passes: Annotated[bool, typer.Option("--inconclusive-passes", help="Exit 0 instead of 3.")] = False,
    bisect: Annotated[bool, typer.Option("--bisect", help="Exit codes for git bisect run.")] = False,
    history: HistoryFile = None,
    label: Label = None,
    json_output: options.Json = False,
    json_file: Annotated[Path | None, typer.Option(metavar="FILE", help="Write the JSON object here.")] = None,
    junit: Annotated[Path | None, typer.Option(metavar="FILE", help="Write JUnit XML.")] = None,
    markdown: Annotated[Path | None, typer.Option(metavar="FILE", help="Write a job summary or comment.")] = None,
    benchmark: Annotated[Path | None, typer.Option(metavar="FILE", help="Write for github-action-benchmark.")] = None,
    annotations: Annotated[bool, typer.Option("--annotations", help="Print GitHub annotations.")] = False,
) -> None:
    """Give a CI verdict: 0 passed, 1 regression, 2 could not run, 3 inconclusive."""
    from perfdoctor import api
    from perfdoctor.gate.inputs import gate_inputs
    from perfdoctor.gate.report import failure_report
    from perfdoctor.gate.rules import exit_code
    from perfdoctor.gate.sides import CandidateError
    from perfdoctor.record.gate import CANDIDATE
    from perfdoctor.reports.ci.outputs import Outputs
    from perfdoctor.reports.ci.terminal import aside

    inputs = [*gate_inputs(baseline, candidate, model, profile, python), *filter(None, [history])]
    outputs = Outputs(json_output, annotations, json_file, junit, markdown, benchmark, inputs, out)
    try:
        outputs.check()
        gated = api.gate(
            baseline,
            candidate,
            model,
            tolerance=tolerance,
            min_ratio=min_ratio,
            fail_on=fail_on,
            budget=budget,
            early_stop=not no_early_stop,
            profile=profile,
            depth=depth,
            clients=clients,
            turns=turns,
            python=python,
            threads=threads,
            gpu_layers=gpu_layers,
            ctx_size=ctx_size,
            one_at_a_time=one_at_a_time,
            evict=evict,
            seed=seed,
            out=out,
            baseline_run=baseline_run,
            candidate_run=candidate_run,
            drift=drift,
            allow_mismatch=allow_mismatch,
            inconclusive_passes=inconclusive_passes,
            bisect=bisect,
            history=history,
            label=label,
            progress=True,
            invocation=invocation(),
        )
    except (UserError, EngineError, OSError) as error:
        report = failure_report(CANDIDATE if isinstance(error, CandidateError) else "set-up", str(error))
        code = exit_code(report.verdict, bisect=bisect)
        aside(f"perfdoctor: {error}")
        if json_output:
            outputs.print(report, code)
        outputs.write(report, code, strict=False)
        raise typer.Exit(code) from None

    outputs.print(gated._report, gated.exit_code)
    if gated.folder:
        aside(f"Recording: {out or gated.folder}")
    outputs.write(gated._report, gated.exit_code)
    raise typer.Exit(gated.exit_code)
