"""What the feature line says of the CPU code in a build, and how to build it again."""

from perfdoctor.causes.evidence.rebuild import reinstall_command
from perfdoctor.record.facts import Facts
from perfdoctor.state.case import Case
from perfdoctor.state.offload import has_gpu

_OTHER_VECTOR_UNITS = ("NEON", "SVE", "VSX", "VXE", "RISCV_V", "RISCV_VECT", "WASM_SIMD", "LSX", "LASX")
_OF_ANY_CPU_BUILD = ("LLAMAFILE", "OPENMP", "REPACK", "AARCH64_REPACK", "ACCELERATE", "SSE3", "NEON")


def lists_only_enabled(facts: Facts) -> bool:
    """The line is whole and of the kind, since late 2024, in which a missing CPU feature is one that is off."""
    features = facts.features
    older = "BLAS" in features or any(features.get(name) == 0 for name in ("AVX", "AVX512", "NEON", "VSX"))
    return bool(facts.features_whole) and not older and any(name in features for name in _OF_ANY_CPU_BUILD)


def lacks(facts: Facts, feature: str) -> bool:
    return facts.features.get(feature) == 0 or (feature not in facts.features and lists_only_enabled(facts))


def is_x86_code(facts: Facts) -> bool:
    """Also true of plain C, which is what a build without any vector unit runs."""
    features = facts.features
    if any(features.get(name) for name in _OTHER_VECTOR_UNITS):
        return False
    return bool(features.get("SSE3") or features.get("AVX")) or lacks(facts, "NEON")


def is_arm_machine(case: Case) -> bool:
    if case.host and case.host.machine:
        return bool(case.host.rosetta or case.host.machine.lower().startswith(("arm", "aarch")))
    return bool(case.facts.features.get("NEON") or case.log.arm_machine)


def rebuild(case: Case, *options: str) -> str:
    """A rebuild that keeps the GPU backend which the run has, and adds none."""
    backend = None if has_gpu(case) else "CPU"
    return reinstall_command(case.engine, case.facts, case.host, backend=backend, options=options)
