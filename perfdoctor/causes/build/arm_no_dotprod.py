from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.features import lacks, rebuild
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cpu_time_share

_CPU_FLAGS = {"DOTPROD": {"asimddp", "dotprod"}, "MATMUL_INT8": {"i8mm"}}


def detect(case: Case) -> Suspicion | None:
    facts, weight = case.facts, cpu_time_share(case)
    if not facts.features.get("NEON") or weight < 0.15:
        return None
    missing = [name for name in _CPU_FLAGS if lacks(facts, name)]
    # Older lines never name DOTPROD, but half floats came with the same cores.
    if facts.features.get("FP16_VA") == 0 and "MATMUL_INT8" in missing:
        missing.insert(0, "DOTPROD")
    flags = set(case.host.cpu_flags if case.host else [])
    if flags:
        missing = [name for name in missing if _CPU_FLAGS[name] & flags]
    elif "DOTPROD" not in missing or facts.features.get("MATMUL_INT8"):
        return None
    if not missing:
        return None
    return Suspicion(
        "likely" if flags and "DOTPROD" in missing else "possible",
        f"the build lacks {' and '.join(missing)}, which {'this CPU has' if flags else 'newer ARM cores have'}",
        case.show("features"),
        stake=weight * (0.4 if "DOTPROD" in missing else 0.1),
        rebuild=rebuild(case, "-DGGML_NATIVE=on"),
        settle=None if flags else "look for asimddp and i8mm in /proc/cpuinfo, or run `perfdoctor check`",
    )


CAUSE = Cause(
    id="arm-no-dotprod",
    title="An ARM build without dot-product instructions",
    explanation="Quantised kernels on ARM rest on the dot-product and int8 matrix instructions. A build for plain "
    "ARMv8, as wheels and Android builds often are, uses neither.",
    signs="`NEON = 1` in a whole feature line without `DOTPROD = 1` or `MATMUL_INT8 = 1`, on a CPU that has them.",
    look_alikes="A Raspberry Pi 4 and cores of its age lack them, and older logs never list `DOTPROD`.",
    remedy="Build on the device with `-DGGML_NATIVE=on`, or set `-DGGML_CPU_ARM_ARCH=armv8.2-a+dotprod`.",
    detect=detect,
)
