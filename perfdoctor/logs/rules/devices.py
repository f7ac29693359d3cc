"""Backends and the GPUs that each lists."""

import re

from perfdoctor.logs.model_load import LoadStage, ModelLoad
from perfdoctor.logs.rules.rule import INT, NUMBER, Match, nothing, rule
from perfdoctor.record.facts import Buffer, BufferKind

_HELD: tuple[BufferKind, ...] = ("model", "kv", "compute")
_MOST_ROWS = 64
_NAME = r"(?P<backend>[A-Za-z]{3,9})(?P<index>\d{0,2})(?:\[[^\]]{0,80}\])?"


@rule("load_backend register_backend", r"(?:loaded|registered backend) (\w{2,12}) (?:backend from|\()", LoadStage.START)
def _loaded(load: ModelLoad, found: Match) -> None:
    load.backend(found[1])


@rule("devices", r"\b[Ff]ound \d{1,3} (CUDA|ROCm|HIP|MUSA|Vulkan) devices", LoadStage.START)
def _listing(load: ModelLoad, found: Match) -> None:
    load.listing = load.backend(found[1]) or ""


@rule("initialize", r"failed to initialize (CUDA|ROCm|MUSA)", LoadStage.START)
def _did_not_start(load: ModelLoad, found: Match) -> None:
    load.backend(found[1])


@rule("acceleration ggml_vulkan", r"using (CUDA|ROCm|OpenCL|SYCL) for GPU acceleration|ggml_(vulkan): No devices")
def _built_in(load: ModelLoad, found: Match) -> None:
    load.backend(found[1] or found[2])


@rule(
    "Device",
    r"Device (\d{1,2}): (.{1,90}?), (?:compute capability (\d{1,2}\.\d)|(gfx\w{1,8})|VMM: )"
    r"(?:.{0,80}?VRAM: (\d{1,9}) MiB)?",
)
def _cuda_device(load: ModelLoad, found: Match) -> None:
    amd = found[4] or "AMD" in found[2] or "Radeon" in found[2] or load.listing == "ROCm"
    backend = "ROCm" if amd else load.listing if load.listing == "MUSA" else "CUDA"
    total = float(found[5]) if found[5] else None
    load.device(backend, int(found[1]), name=found[2], compute_capability=found[3] or found[4], total_mib=total)


@rule(
    "uma ggml_vulkan",
    r"(?:Vulkan(\d{1,2}): |ggml_vulkan: (?:(\d{1,2}) = |Using ))([^|]{1,140}) \| (?:uma: (\d)|fp16: )",
)
def _vulkan_device(load: ModelLoad, found: Match) -> None:
    integrated = found[4] == "1" if found[4] else None
    load.device("Vulkan", int(found[1] or found[2] or 0), name=found[3], integrated=integrated)


@rule(
    "gpu", r"\| ?(\d{1,2})\| ?\[(?:level_zero|opencl|cuda|hip):gpu:\d{1,2}\]\| ?([^|]{1,90})\|(?:.{0,60}?(\d{1,9})M\|)?"
)
def _sycl_device(load: ModelLoad, found: Match) -> None:
    total = round(int(found[3]) * 1e6 / 2**20) if found[3] else None
    load.device("SYCL", int(found[1]), name=found[2].strip(), total_mib=total)


@rule("ggml_opencl", r"ggml_opencl: (?:selecting |selected )?device: '([^']{1,90})'")
def _opencl_device(load: ModelLoad, found: Match) -> None:
    load.device("OpenCL", 0, name=found[1])


@rule("picking name", r"ggml_metal\w{0,20}: (?:picking default device|GPU name): (?:MTL\d \()?([\w ]{1,60})")
def _metal_device(load: ModelLoad, found: Match) -> None:
    name = found[1].strip()
    load.device("Metal", 0, name=None if re.fullmatch(r"MTL\d", name) else name)
    load.hint("platform", "macos")


@rule("recommendedMaxWorkingSetSize", rf"recommendedMaxWorkingSetSize = ({NUMBER}) (MB|MiB)")
def _metal_limit(load: ModelLoad, found: Match) -> None:
    size = float(found[1])
    # "MB" meant MiB until late 2023, when the limit was still printed as a round number of them.
    binary = found[2] == "MiB" or size % 512 == 0 or round(size * 3) % 1024 <= 1
    load.device("Metal", 0, total_mib=size if binary else round(size * 1e6 / 2**20, 2))
    load.hint("platform", "macos")


@rule("hasUnifiedMemory unified", r"(?:hasUnifiedMemory|has unified memory) = (true|false)")
def _metal_memory(load: ModelLoad, found: Match) -> None:
    load.device("Metal", 0, integrated=found[1] == "true")


@rule("ggml_metal_init", r"ggml_metal_init: allocating")
def _metal(load: ModelLoad, found: Match) -> None:
    load.backend("Metal")
    load.hint("platform", "macos")


@rule(
    "device",
    rf"using device {_NAME} \((?P<name>.{{0,140}}?)\)"
    rf"(?: \((?:unknown id|(?P<pci>[\da-f:.]{{4,40}}))\))? - (?P<free>{INT}) MiB free",
    LoadStage.MODEL,
)
def _used_device(load: ModelLoad, found: Match) -> None:
    free = float(found["free"])
    load.device(found["backend"], int(found["index"] or 0), name=found["name"], free_mib=free, pci_id=found["pci"])


@rule("free", rf"\b{_NAME} ?: (?P<name>[^:]{{1,140}}?) \((?P<total>{INT}) MiB, (?P<free>{INT}) MiB free\)")
def _listed_device(load: ModelLoad, found: Match) -> None:
    total, free = float(found["total"]), float(found["free"])
    load.device(found["backend"], int(found["index"] or 0), name=found["name"], total_mib=total, free_mib=free)
    if found["backend"] == "CPU" and total:
        load.set("ram_mib", total)


@rule("total", rf"- {_NAME} \((?P<name>.{{1,140}}?)\) ?: (?P<total>{INT}) total, {INT} used")
def _projected_device(load: ModelLoad, found: Match) -> None:
    load.device(found["backend"], int(found["index"] or 0), name=found["name"], total_mib=float(found["total"]))


@rule(
    "llama_memory_breakdown_print common_memory_breakdown_print",
    rf"\| - {_NAME} \((?P<name>[^|]{{1,140}})\) \| (?P<total>{INT}) = ",
)
def _breakdown(load: ModelLoad, found: Match) -> None:
    load.device(found["backend"], int(found["index"] or 0), name=found["name"], total_mib=float(found["total"]))


@rule(
    "llama_memory_breakdown_print common_memory_breakdown_print",
    rf"\| - (?P<device>\w{{3,20}})(?: \([^|]{{1,140}}\))? \| "
    rf"(?:{INT} = {INT} \+ \( ?)?{INT} = ({INT}) \+ ({INT}) \+ ({INT})",
)
def _held_in_breakdown(load: ModelLoad, found: Match) -> None:
    device = "CPU" if found["device"] == "Host" else found["device"]
    sizes = zip(_HELD, map(float, found.groups()[1:]), strict=True)
    if len(load.memory_table) < _MOST_ROWS:
        load.memory_table[device] = [Buffer(device, kind, mib) for kind, mib in sizes if mib]


@rule("host", rf"vs\. ({INT}) MiB of total host memory")
def _host_memory(load: ModelLoad, found: Match) -> None:
    load.set("ram_mib", float(found[1]))


rule("Log", r"^Log start$", LoadStage.START, own=False)(nothing)
rule("ggml_cuda_init", r"ggml_cuda_init: GGML_CUDA_FORCE_", LoadStage.START)(nothing)
