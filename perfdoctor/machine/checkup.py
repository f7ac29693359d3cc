"""The machine, the model and the engines, judged together."""

from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.causes.evidence.rebuild import reinstall_command
from perfdoctor.causes.evidence.wheels import wheel_first
from perfdoctor.machine.fit import fit, fit_in_ollama
from perfdoctor.machine.gpu_use import gpu_use, gpu_verdict, sources_for
from perfdoctor.record.checkup import SIMD, Checkup, Simd, offered_simd
from perfdoctor.record.host import Host, Toolkit
from perfdoctor.record.model import Model
from perfdoctor.record.recording import Recording, Run
from perfdoctor.state.offload import GPU_BACKENDS

_BAD_BUILDS = ("cpu-only-build", "no-simd-build")


def checkup(
    host: Host,
    model: Model | None,
    runs: list[Run],
    toolkit: Toolkit | None,
    python: str,
    held_mib: float = 0.0,
    is_here: bool = True,
) -> Checkup:
    """`held_mib` is what Ollama has given the model now. A run that is not `is_here` is on another machine."""
    result = diagnose(Recording("check", finished=True, host=host if is_here else None, model=model, runs=runs))
    found = [run for run in runs if run.status != "skipped"]
    uses = [gpu_use(run, host, result.findings, toolkit, python) for run in found]
    result.verdict = gpu_verdict(uses, found, host)
    for finding in result.findings:
        # The user has just taken that advice.
        if "perfdoctor check" in (finding.open_reason or ""):
            finding.open_reason = None
    # A cause knows neither the interpreter nor the compiler.
    for run, use in zip(found, uses, strict=True):
        for finding in result.findings:
            if finding.run == run.name and finding.cause in _BAD_BUILDS and not run.facts.host_app:
                if not use.command:
                    use.command, use.first = _native_build(run, host, toolkit, python), sources_for(run)
                finding.fix = wheel_first(use.wheel, use.command)
    devices = max((run.facts.devices for run in found), key=len, default=[])
    simd = {run.name: _simd(run, host) for run in found if run.facts.features}
    hosted = next((run.facts for run in found if run.facts.host_app and run.facts.model_name), None)
    where = None
    if model:
        where = fit_in_ollama(model, host, hosted, held_mib) if hosted else fit(model, host, devices)
    return Checkup(result, host, model, where, toolkit, uses, simd)


def _native_build(run: Run, host: Host, toolkit: Toolkit | None, python: str) -> str:
    """With the GPU backend that it has now."""
    backend = next((name for name in run.facts.backends if name in GPU_BACKENDS), "CPU")
    compiler = toolkit.path if toolkit and toolkit.backend == backend else None
    options = ("-DGGML_NATIVE=on",)
    return reinstall_command(run.engine, run.facts, host, python, compiler, backend=backend, options=options)


def _simd(run: Run, host: Host) -> Simd:
    features = run.facts.features
    used = [name for name in SIMD if features.get(name)]
    # A library for AVX-512 does without the narrower AVX_VNNI by design.
    covered = [*used, "AVX_VNNI"] if "AVX512_VNNI" in used else used
    return Simd(used, [name for name in offered_simd(host) if name not in covered] if run.facts.features_whole else [])
