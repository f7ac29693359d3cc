from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.features import rebuild
from perfdoctor.logs.rules import Signs
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cpu_time_share


def detect(case: Case) -> Suspicion | None:
    facts = case.facts
    given, log = Signs(*filter(None, (facts.command, facts.library, case.run.command))), case.log
    admitted = [line for _, line in log.unoptimised]
    inferred = given.debug_option or log.debug_option or given.debug_folder or log.debug_folder
    if admitted or inferred:
        sanitized = any(sanitizer for sanitizer, _ in log.unoptimised)
        return Suspicion(
            "likely",
            "a build with a sanitizer" if sanitized else "a debug build, compiled without optimisation",
            admitted or inferred[:1],
            stake=max(0.2, 0.8 * cpu_time_share(case)),
            rebuild=f"start from an empty build folder: {rebuild(case, '-DCMAKE_BUILD_TYPE=Release')}",
        )
    if asserts := case.log.asserts:
        return Suspicion("harmless", "asserts alone cost about one percent", asserts[:1])
    return None


CAUSE = Cause(
    id="debug-build",
    title="A debug build",
    explanation="Without the optimiser, everything on the CPU takes several times as long. Visual Studio builds Debug "
    "unless it is given `--config Release`, and CMake remembers the type of an earlier build.",
    signs="llama-bench's warning of a debug build or a sanitizer; a binary or library in a `Debug` folder; "
    "`LLAMA_DEBUG=1`.",
    look_alikes="Asserts alone cost little. `level=DEBUG` and `[DEBUG]` are log levels.",
    remedy="Delete the build folder and build again as Release.",
    detect=detect,
)
