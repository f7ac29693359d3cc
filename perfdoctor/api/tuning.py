"""api.tune"""

import os
from collections.abc import Sequence
from pathlib import Path

from perfdoctor.api import arguments as given
from perfdoctor.api.arguments import PathLike
from perfdoctor.api.boundary import own_errors, warnings_shown
from perfdoctor.api.diagnosing import finished
from perfdoctor.api.inputs import located
from perfdoctor.api.results import Interrupted, Result


def tune(
    model: PathLike | None = None,
    run: PathLike | None = None,
    *,
    goal: str | None = None,
    keep: Sequence[str] | None = None,
    allow: Sequence[str] | None = None,
    llama_cpp: PathLike | None = None,
    python: PathLike | None = None,
    threads: int | None = None,
    gpu_layers: int | None = None,
    ctx_size: int | None = None,
    batch_size: int | None = None,
    ubatch_size: int | None = None,
    flash_attn: bool | None = None,
    profile: PathLike = "quick",
    depth: int | None = None,
    clients: int | None = None,
    turns: int | None = None,
    budget: float | None = None,
    one_at_a_time: bool | None = None,
    seed: int = 0,
    out: PathLike | None = None,
    resume: PathLike | None = None,
    progress: bool = False,
    invocation: str | None = None,
) -> Result:
    """Find the fastest line for this machine and workload, and prove it against `run`.

    `goal` is the command's --for: "answer" unless given, "generation", "first-token" or "throughput". The other
    keywords are the flags of `perfdoctor tune`, a repeatable flag being a list. `to_dict()["tuning"]["command"]` is
    the line to use, and "fixed" is empty unless a gain was proved.

    A candidate that fails is part of the result. Raises UserError or EngineError if the job cannot start, and
    Interrupted on Ctrl-C.
    """
    from perfdoctor.compare.resume import Arguments, remember
    from perfdoctor.measure.job import Job
    from perfdoctor.tune.course import run_tuning
    from perfdoctor.tune.planning import plan_tuning

    with own_errors(), warnings_shown(progress):
        sizes = {"threads": threads, "gpu_layers": gpu_layers, "ctx_size": ctx_size}
        sizes |= {"batch_size": batch_size, "ubatch_size": ubatch_size}
        flash_attn = None if flash_attn is None else given.switch("flash_attn", flash_attn)
        asked = Arguments(
            model=given.path_text("model", model),
            runs=[] if run is None else [given.line("run", run)],
            llama_cpp=given.path_text("llama_cpp", llama_cpp),
            python=given.path_text("python", python),
            settings=given.engine_settings(flash_attn, **sizes),
            profile=os.path.expanduser(given.text("profile", profile)),
            depth=None if depth is None else given.whole("depth", depth, 0),
            directory=os.getcwd(),
            clients=given.count("clients", clients),
            turns=given.count("turns", turns),
        )
        budget, seed = None if budget is None else given.real("budget", budget, 1), given.whole("seed", seed)
        one_at_a_time = None if one_at_a_time is None else given.switch("one_at_a_time", one_at_a_time)
        plan, asked, tuning = plan_tuning(
            asked,
            None if goal is None else given.text("goal", goal),
            [given.text("Each of keep", each) for each in given.several("keep", keep)],
            [given.text("Each of allow", each) for each in given.several("allow", allow)],
            given.path("out", out),
            None if resume is None else Path(located(given.text("resume", resume))),
        )
        plan.budget, plan.one_at_a_time, plan.seed, plan.quiet = budget, one_at_a_time, seed, not progress
        plan.invocation = invocation or given.command_line(
            "tune",
            asked.model,
            run=asked.runs,
            **{"for": goal},
            keep=tuning.keep,
            allow=tuning.allow,
            llama_cpp=asked.llama_cpp,
            python=asked.python,
            **sizes,
            flash_attn=flash_attn,
            no_flash_attn=flash_attn is False,
            profile=asked.profile != "quick" and asked.profile,
            depth=asked.depth,
            clients=asked.clients,
            turns=asked.turns,
            budget=budget,
            one_at_a_time=one_at_a_time,
            side_by_side=one_at_a_time is False,
            seed=seed or None,
            out=plan.out,
        )
        job = Job(plan)
        try:
            with job:
                remember(job.folder, job.recording, asked)
                run_tuning(job, tuning)
        except KeyboardInterrupt:
            if not job.recording.tuning:
                raise
            raise Interrupted(finished(job.folder)) from None
        return finished(job.folder)
