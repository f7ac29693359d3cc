"""api.compare"""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from perfdoctor.api import arguments as given
from perfdoctor.api.arguments import PathLike
from perfdoctor.api.boundary import own_errors, warnings_shown
from perfdoctor.api.diagnosing import finished
from perfdoctor.api.inputs import located
from perfdoctor.api.results import Interrupted, Result
from perfdoctor.record.errors import UserError


def compare(
    model: PathLike | Sequence[PathLike] | None = None,
    runs: Sequence[PathLike] | None = None,
    *,
    names: Sequence[str] | None = None,
    llama_cpp: PathLike | None = None,
    python: PathLike | None = None,
    threads: int | None = None,
    gpu_layers: int | None = None,
    ctx_size: int | None = None,
    batch_size: int | None = None,
    ubatch_size: int | None = None,
    flash_attn: bool | None = None,
    pids: Sequence[int] | None = None,
    logs: Sequence[PathLike] | None = None,
    configs: Sequence[PathLike] | None = None,
    api_key: str | None = None,
    profile: PathLike = "quick",
    depth: int | str | Sequence[int | str] | None = None,
    vary: Sequence[str] | Mapping[str, Sequence[object]] | None = None,
    clients: int | None = None,
    turns: int | None = None,
    budget: float | None = None,
    early_stop: bool = True,
    experiments: bool = True,
    one_at_a_time: bool | None = None,
    evict: bool = False,
    seed: int = 0,
    out: PathLike | None = None,
    resume: PathLike | None = None,
    progress: bool = False,
    invocation: str | None = None,
) -> Result:
    """Measure a model in each front end, name the cause of a gap, and prove it.

    `runs` are command lines or URLs; without any, every engine found runs `model`. `budget` is in seconds. The other
    keywords are the flags of `perfdoctor compare`, a repeatable flag being a list under its plural. `progress` reports
    on standard error. `invocation` is kept as the way to repeat the job, and is by default the equivalent command.

    Several models, several depths, or `vary` as in {"threads": [2, 4]}, make a sweep with one run a combination.

    A run that fails has its status and reason in the result. Raises UserError or EngineError if the job cannot start,
    and Interrupted on Ctrl-C.
    """
    from perfdoctor.compare.course import run_comparison
    from perfdoctor.compare.planning import ServerDetails, plan_for
    from perfdoctor.compare.resume import Arguments, remember
    from perfdoctor.compare.sweeps import check_budget
    from perfdoctor.compare.variations import depths_in
    from perfdoctor.measure.job import Job
    from perfdoctor.measure.progress import Progress

    with own_errors(), warnings_shown(progress):
        sizes = {"threads": threads, "gpu_layers": gpu_layers, "ctx_size": ctx_size}
        sizes |= {"batch_size": batch_size, "ubatch_size": ubatch_size}
        flash_attn = None if flash_attn is None else given.switch("flash_attn", flash_attn)
        models = [given.path_text("model", each) for each in _one_or_more(model)]
        if isinstance(model, list | tuple) and any(
            " -" in (each or "") and not os.path.exists(each or "") for each in models
        ):
            raise UserError("model takes files or Ollama's names. Give command lines as runs=[...].")
        depths = depths_in(
            [it if isinstance(it, str) else str(given.whole("depth", it, 0)) for it in _one_or_more(depth)]
        )
        asked = Arguments(
            models[0] if models else None,
            [given.line("Each of runs", each) for each in given.several("runs", runs)],
            [given.text("Each of names", each) for each in given.several("names", names)],
            given.path_text("llama_cpp", llama_cpp),
            given.path_text("python", python),
            given.engine_settings(flash_attn, **sizes),
            os.path.expanduser(given.text("profile", profile)),
            min(depths, default=None),
            os.getcwd(),
            given.count("clients", clients),
            given.count("turns", turns),
            depths if len(depths) > 1 else [],
            _variations(vary),
            [str(each) for each in models[1:]],
        )
        servers = ServerDetails(
            [given.whole("Each of pids", each, 1) for each in given.several("pids", pids)],
            [Path(os.path.expanduser(given.text("Each of logs", each))) for each in given.several("logs", logs)],
            [Path(os.path.expanduser(given.text("Each of configs", c))) for c in given.several("configs", configs)],
            None if api_key is None else given.text("api_key", api_key),
        )
        budget, seed = None if budget is None else given.real("budget", budget, 1), given.whole("seed", seed)
        early_stop, experiments = given.switch("early_stop", early_stop), given.switch("experiments", experiments)
        one_at_a_time = None if one_at_a_time is None else given.switch("one_at_a_time", one_at_a_time)
        resumed = None if resume is None else Path(located(given.text("resume", resume)))

        with Progress(not progress, step="Looking at the engines"):
            plan, asked = plan_for(asked, servers, given.path("out", out), resumed)
        plan.budget, plan.one_at_a_time, plan.seed, plan.quiet = budget, one_at_a_time, seed, not progress
        plan.evict = given.switch("evict", evict)
        plan.invocation = invocation or given.command_line(
            "compare",
            [asked.model, *asked.more_models],
            run=asked.runs,
            name=asked.names,
            llama_cpp=asked.llama_cpp,
            python=asked.python,
            **sizes,
            flash_attn=flash_attn,
            no_flash_attn=flash_attn is False,
            pid=servers.pids,
            log=servers.logs,
            config=servers.configs,
            api_key=servers.api_key,
            profile=asked.profile != "quick" and asked.profile,
            depth=",".join(map(str, asked.depths)) or asked.depth,
            vary=asked.vary,
            clients=asked.clients,
            turns=asked.turns,
            budget=budget,
            no_early_stop=not early_stop,
            no_experiments=not experiments,
            one_at_a_time=one_at_a_time,
            side_by_side=one_at_a_time is False,
            evict=evict,
            seed=seed or None,
            out=plan.out,
        )
        check_budget(plan)
        job = Job(plan)
        try:
            with job:
                remember(job.folder, job.recording, asked)
                run_comparison(job, Path(asked.llama_cpp) if asked.llama_cpp else None, experiments, early_stop)
        except KeyboardInterrupt:
            if not job.recording.runs:
                raise
            raise Interrupted(finished(job.folder)) from None
        return finished(job.folder)


def _one_or_more(value: Any) -> list[Any]:
    return [] if value is None else list(value) if isinstance(value, list | tuple | range) else [value]


def _variations(vary: Sequence[str] | Mapping[str, Sequence[object]] | None) -> list[str]:
    if isinstance(vary, Mapping):
        return [f"{name}={';'.join(map(str, given.several(f'vary[{name!r}]', each)))};" for name, each in vary.items()]
    return [given.text("Each of vary", each) for each in given.several("vary", vary)]
