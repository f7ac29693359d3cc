import re

from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.peers import alike, leads
from perfdoctor.record.facts import SETTINGS, Facts
from perfdoctor.state.case import Case

_CMAKE = {"OPENMP": "GGML_OPENMP", "LLAMAFILE": "GGML_LLAMAFILE", "REPACK": "GGML_CPU_REPACK"}
_CMAKE |= {"USE_GRAPHS": "GGML_CUDA_GRAPHS", "KLEIDIAI": "GGML_CPU_KLEIDIAI", "NO_VMM": "GGML_CUDA_NO_VMM"}
_CMAKE |= {name: f"GGML_CUDA_{name}" for name in ("FORCE_MMQ", "FORCE_CUBLAS", "FA_ALL_QUANTS", "NO_PEER_COPY")}
_CMAKE |= {name: f"GGML_{name}" for name in ("AVX2", "AVX512", "AVX_VNNI", "AVX512_VNNI", "AVX512_BF16", "AMX_INT8")}
_BACKENDS = {f"GGML_{name}" for name in ("CUDA", "HIP", "VULKAN", "SYCL", "METAL", "RPC")}
_BACKENDS |= {"LLAMA_CUBLAS", "LLAMA_CURL"}


def detect(case: Case) -> Suspicion | None:
    facts, settings = case.facts, (*SETTINGS, "other", "env", "front_end", "build", "host_version", "binding_version")
    peers = [
        peer for peer in case.peers if _same_source(facts, peer.facts) is not False and alike(case, peer, *settings)
    ]
    for lead in leads(case, peers, "gen_tps", 1.1) + leads(case, peers, "prompt_tps", 1.15):
        other, same = Case(lead.peer), _same_source(facts, lead.peer.facts)
        wanted = _differences(case, other)
        given = " ".join(f"-D{name}={value}" if value else f"-U{name}" for name, value in list(wanted.items())[:6])
        made = _made_otherwise(case, other) if same and not wanted else None
        if not (wanted or made):
            continue
        which = "build of this commit" if same else "build"
        return Suspicion(
            "likely" if same and wanted and lead.cost.share >= 0.15 else "possible",
            f"Another {which} is faster, and differs in {', '.join(list(wanted)[:3]) or 'how it was made'}",
            [*case.quote("commit")[:1], lead.line(given or str(made))],
            lead.cost,
            rebuild=f"Use the other build, or configure this one with {given or 'its compiler and CMake options'}",
            settle="`perfdoctor gate` with the two builds" if wanted else "the CMakeCache.txt of both builds",
        )
    return None


def _same_source(mine: Facts, theirs: Facts) -> bool | None:
    if mine.commit and theirs.commit:
        return mine.commit[:7] == theirs.commit[:7]
    return mine.build == theirs.build if mine.build and theirs.build else None


def _differences(case: Case, other: Case) -> dict[str, str]:
    """The other build's options, where they are not this one's. One that only a single cmake line names counts."""
    mine, theirs = _shown(case), _shown(other)
    wanted = {name: value for name, value in theirs.items() if mine.get(name, value) != value}
    mine, theirs = _typed(case) | mine, _typed(other) | theirs
    for name in {*_typed(case), *_typed(other)} - _BACKENDS:
        if name in theirs and mine.get(name) != theirs[name]:
            wanted[name] = theirs[name]
        elif name not in theirs and (_typed(other) or _same_source(case.facts, other.facts)):
            wanted[name] = {"ON": "OFF", "OFF": "ON"}.get(mine[name], "")
    return dict(sorted(wanted.items()))


def _shown(case: Case) -> dict[str, str]:
    """What the program says of its own build."""
    features = case.facts.features if case.facts.features_whole else {}
    options = {option: "ON" if features.get(name) else "OFF" for name, option in _CMAKE.items() if features}
    if case.log.graph_copies:
        options["GGML_SCHED_MAX_COPIES"] = str(case.log.graph_copies[0][0])
    return options | {
        name: value for given, line in case.log.build_options for name, value in given.items() if "_init: " in line
    }


def _typed(case: Case) -> dict[str, str]:
    return {
        name: value for given, line in case.log.build_options for name, value in given.items() if "_init: " not in line
    }


def _made_otherwise(case: Case, other: Case) -> str | None:
    """The other build's compiler or folder, if that is not this one's."""
    for mine, theirs in ((_compiler(case), _compiler(other)), (_folder(case), _folder(other))):
        if mine and theirs and mine != theirs:
            return theirs
    return None


def _compiler(case: Case) -> str | None:
    return next((name for name, _ in case.log.compiler), None)


def _folder(case: Case) -> str | None:
    found = re.search(r"([^\s\\/]{1,80})[\\/]bin[\\/]", case.facts.command or "")
    return found and f"the programs in {found[1]}"


CAUSE = Cause(
    id="build-option",
    title="Another build of the same commit is faster",
    explanation="CMake options choose kernels, instruction sets and threading, and their defaults differ between "
    "packagers. Two builds of one commit can differ by more than a year of updates does.",
    signs="Two runs of one commit, model and settings at different speeds, whose feature lines, `FORCE_MMQ` lines or "
    "pasted `cmake` options differ.",
    look_alikes="Different options at the same speed are no fault. Different commits are version-skew, and different "
    "backends are backend-choice.",
    remedy="Build with the options of the faster one, changing one at a time to find which matters.",
    detect=detect,
    follows_from=("debug-build", "no-simd-build", "thread-churn", "blas-backend", "arm-no-dotprod"),
)
