"""Which CPU this is: its name, instructions and cores."""

import os
import platform
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path

from perfdoctor.probes.kernel_files import cpu_list, number, numbered, text
from perfdoctor.probes.programs import sysctl

_X86 = "sse3 ssse3 sse4_2 avx avx2 f16c fma bmi2 avx_vnni avx512f avx512_vbmi avx512_vnni avx512_bf16 amx_int8"
_OTHERS = "neon asimd dotprod asimddp asimdhp i8mm sve sve2 sme"
_USABLE = f"{_X86} {_OTHERS}".split()
# Linux and numpy spell some of them their own way.
_ALSO_CALLED = {
    "pni": "sse3",
    "sse42": "sse4_2",
    "fma3": "fma",
    "avx512vbmi": "avx512_vbmi",
    "avx512vnni": "avx512_vnni",
    "avx512bf16": "avx512_bf16",
    "asimd": "neon",
    "asimddp": "dotprod",
}
# Favoured cores of one design differ by a few percent; little cores by far more.
_LITTLE_CAPACITY = 0.6


@dataclass
class Cpu:
    name: str = ""
    flags: list[str] = field(default_factory=list)
    logical: int | None = None
    physical: int | None = None
    performance: int | None = None
    efficiency_cpus: list[int] = field(default_factory=list)


def linux_cpu(root: Path) -> Cpu:
    first = text(root / "proc/cpuinfo").partition("\n\n")[0]
    info = {key.strip().lower(): value.strip() for key, _, value in (row.partition(":") for row in first.splitlines())}
    folder = root / "sys/devices/system/cpu"
    online = cpu_list(folder / "online") or list(numbered(folder, "cpu"))
    core_of = {cpu: text(f"{folder}/cpu{cpu}/topology/thread_siblings_list") for cpu in online}
    cores = set(core_of.values()) - {""}
    little = _efficiency_cpus(root, online)
    return Cpu(
        name=info.get("model name") or info.get("cpu") or platform.machine(),
        flags=_usable((info.get("flags") or info.get("features") or "").split()),
        logical=len(online) or os.cpu_count(),
        physical=len(cores) or None,
        performance=len(cores - {core_of[cpu] for cpu in little}) if little and cores else None,
        efficiency_cpus=little,
    )


def portable_cpu(system: str) -> Cpu:
    import psutil

    cpu = Cpu(platform.processor(), _usable(_numpy_flags()), psutil.cpu_count(), psutil.cpu_count(logical=False))
    if system == "macos":
        cpu.name = sysctl("machdep.cpu.brand_string") or cpu.name
        # A second level is not always made of efficiency cores.
        slow = sysctl("hw.perflevel1.physicalcpu") if sysctl("hw.perflevel1.name") == "Efficiency" else ""
        if slow.isdecimal() and cpu.physical:
            cpu.performance = cpu.physical - int(slow)
    return cpu


def _efficiency_cpus(root: Path, online: list[int]) -> list[int]:
    if cpu_list(root / "sys/devices/cpu_core/cpus"):
        return [cpu for cpu in cpu_list(root / "sys/devices/cpu_atom/cpus") if cpu in online]
    folder = root / "sys/devices/system/cpu"
    capacity = {cpu: value for cpu in online if (value := number(f"{folder}/cpu{cpu}/cpu_capacity"))}
    threshold = _LITTLE_CAPACITY * max(capacity.values(), default=0)
    return [cpu for cpu, value in capacity.items() if value < threshold]


def _numpy_flags() -> list[str]:
    """numpy asks the CPU itself, which the standard library cannot."""
    for module in ("numpy._core._multiarray_umath", "numpy.core._multiarray_umath"):
        try:
            return [name.lower() for name, present in import_module(module).__cpu_features__.items() if present]
        except (ImportError, AttributeError):
            continue
    return []


def _usable(names: list[str]) -> list[str]:
    present = {*names, *(_ALSO_CALLED.get(name) for name in names)}
    return [flag for flag in _USABLE if flag in present]
