from perfdoctor.causes.cause import Cause, Lacks, Suspicion
from perfdoctor.causes.evidence.features import is_arm_machine, is_x86_code, lacks, rebuild
from perfdoctor.predict.hardware import vectors_of_cpu
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cost_without_vectors, cpu_time_share


def detect(case: Case) -> Suspicion | Lacks | None:
    facts, weight = case.facts, cpu_time_share(case)
    features = facts.features
    if weight < 0.15 or not features or features.get("AVX2") or features.get("AVX512"):
        return None
    if not lacks(facts, "AVX2"):
        cut_short = is_x86_code(facts) and not facts.features_whole
        return Lacks("the system_info line is cut off before AVX2: paste it whole") if cut_short else None
    if not is_x86_code(facts):
        return None
    arm, flags = is_arm_machine(case), case.host.cpu_flags if case.host else []
    if flags and not arm and "avx2" not in flags and (features.get("AVX") or "avx" not in flags):
        return None
    offered = "NEON" if arm else "AVX" if flags and "avx2" not in flags else "AVX2"
    missing = "AVX2" if features.get("AVX") else "NEON" if arm else "AVX or NEON" if not case.host else "AVX"
    saved = cost_without_vectors(case, (case.host and vectors_of_cpu(case.host)) or ("dotprod" if arm else "avx2"))
    return Suspicion(
        "likely",
        f"the build has no {missing}" + (f", and this CPU has {offered}" if flags or arm else ""),
        case.show("features"),
        stake=saved or weight,
        rebuild=rebuild(case, "-DGGML_NATIVE=on"),
        settle=None if case.host else "`perfdoctor check` on that machine shows whether the CPU has more to offer",
    )


CAUSE = Cause(
    id="no-simd-build",
    title="The build uses no vector instructions",
    explanation="Quantised arithmetic on the CPU is written for AVX2 or NEON. A build for the oldest possible CPU "
    "falls back to plain loops, several times slower.",
    signs="`AVX2 = 0` with `NEON = 0`; since late 2024, a whole feature line that names neither.",
    look_alikes="`AVX = 0` beside `NEON = 1` is an ARM machine, and `AVX512 = 0` is usual. A line that was cut off "
    "proves nothing. With every layer on a GPU the CPU code is hardly used.",
    remedy="Build on the machine itself with `-DGGML_NATIVE=on`, or use an official release, which holds a library "
    "for each kind of CPU.",
    detect=detect,
    follows_from=("rosetta-x86", "cpu-lacks-avx", "backend-lib-missing"),
    is_predicted=True,
)
