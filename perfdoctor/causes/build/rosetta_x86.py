from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.features import is_arm_machine, is_x86_code, lacks
from perfdoctor.state.case import Case


def detect(case: Case) -> Suspicion | None:
    facts, host = case.facts, case.host
    on_mac = host.system == "macos" if host else facts.platform == "macos" or _mac_path(facts.model_path)
    built_for_intel = case.log.built_for_intel_mac[:1]
    if not on_mac or facts.features.get("NEON") or not (is_x86_code(facts) or built_for_intel):
        return None
    evidence = [*case.show("features"), *built_for_intel]
    if is_arm_machine(case):
        chip = [f"the CPU is {host.cpu_name or 'Apple silicon'}"] if host else case.log.apple_chip[:1]
        return Suspicion("likely", "an x86 build runs under Rosetta on Apple silicon", [*evidence, *chip], 0.85)
    if host or not lacks(facts, "AVX"):
        return None
    summary = "neither NEON nor AVX on a Mac, which is how an x86 build looks under Rosetta"
    settle = "`python -c 'import platform; print(platform.machine())'` must print arm64"
    return Suspicion("possible", summary, evidence, 0.85, settle=settle)


def _mac_path(path: str | None) -> bool:
    return (path or "").startswith(("/Users/", "/Volumes/"))


CAUSE = Cause(
    id="rosetta-x86",
    title="An x86 build under Rosetta",
    explanation="An Intel Python or terminal on Apple silicon installs an Intel build. Rosetta translates it, without "
    "NEON and usually without AVX, so it is about a tenth as fast as the native one.",
    signs="`NEON = 0` on a Mac with an M-series chip, usually with `AVX = 0` and `SSE3 = 1`.",
    look_alikes="A real Intel Mac has `AVX2 = 1`.",
    remedy="Install an arm64 Python, check that `uname -m` prints arm64 in the shell, and reinstall the engine "
    "without pip's cache.",
    detect=detect,
)
