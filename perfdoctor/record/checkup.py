"""What `check` comes to."""

from dataclasses import dataclass, field
from typing import Literal

from perfdoctor.record.host import Host, Toolkit
from perfdoctor.record.model import Model
from perfdoctor.record.result import Result

Where = Literal["gpu", "experts-on-cpu", "gpu-and-ram", "ram", "nowhere"]

# The engine's name for an instruction set that quantised arithmetic gains from, and the host's.
SIMD = {
    "AVX": "avx",
    "AVX2": "avx2",
    "AVX_VNNI": "avx_vnni",
    "AVX512": "avx512f",
    "AVX512_VNNI": "avx512_vnni",
    "AMX_INT8": "amx_int8",
    "NEON": "neon",
    "DOTPROD": "dotprod",
    "MATMUL_INT8": "i8mm",
    "SVE": "sve",
}


@dataclass
class Fit:
    """An estimate, for the weights, the compute buffers and a cache of `context` tokens."""

    where: Where
    needed_mib: float
    context: int
    gpu_mib: float  # free, less a reserve
    ram_mib: float | None  # all of it, or the cgroup's limit
    gpu_layers: int | None = None  # when only some fit
    ram_is_free: bool = True  # False when other programs hold memory that it needs
    # For a model of Ollama's, where `context` is that of each slot.
    slots: int | None = None
    largest_context: int | None = None  # of each slot; on the GPU, if the weights fit there


@dataclass
class GpuUse:
    run: str
    uses_gpu: bool | None
    reason: str
    command: str | None = None  # installs the engine again, for this machine
    first: list[str] = field(default_factory=list)  # what the command needs beforehand
    wheel: str | None = None  # installs a prebuilt one, which is to be tried before `command`


@dataclass
class Simd:
    used: list[str]
    unused: list[str]  # the CPU has them, and the build does not


@dataclass
class Serving:
    """A server that is running now. Its facts and findings are those of its run."""

    run: str
    title: str
    pid: int | None = None
    url: str | None = None
    model: str | None = None  # its name
    gen_tps: float | None = None  # by its own log
    should_tps: float | None = None  # predicted, with everything mended that is likely to be in the way
    low: float | None = None  # the range that is predicted with the settings mended
    high: float | None = None
    next_step: str = ""  # the command that measures it, and proves a fix
    must_stop: bool = False  # first, since there is no room for a copy beside it


@dataclass
class Checkup:
    result: Result
    host: Host
    model: Model | None = None
    fit: Fit | None = None
    toolkit: Toolkit | None = None
    gpu_use: list[GpuUse] = field(default_factory=list)
    simd: dict[str, Simd] = field(default_factory=dict)  # by run, where the engine says
    running: list[Serving] = field(default_factory=list)  # the one with most to gain first


def offered_simd(host: Host) -> list[str]:
    return [name for name, flag in SIMD.items() if flag in host.cpu_flags]
