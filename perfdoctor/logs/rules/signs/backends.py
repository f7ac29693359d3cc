"""The wordings, over the years, of a GPU backend that starts or fails to."""

import re
from typing import Literal

from perfdoctor.logs.rules.rule import Match
from perfdoctor.logs.rules.signs.sign import LogLines, sign, valued, whole
from perfdoctor.record.facts import Device

Reason = Literal[
    "no-device",
    "old-card",
    "stub",
    "old-driver",
    "mismatch",
    "amd-card",
    "CUDA",
    "ROCm",
    "Vulkan",
    "Metal",
    "OpenCL",
    "timeout",
    "old-amd-driver",
]

_GPU = r"(?i:cuda|hip|rocm|vulkan|sycl|metal|opencl|musa|cann)"
_CPU_LOADED = "loaded CPU backend from"
_ONLY_CPU_RUNNERS = r"Dynamic LLM libraries.{0,12}\[(cpu\w{0,8} ?){1,4}\]"
_OLLAMA_LIBRARY = r"(inference compute|msg=\"?offload).*library="
_REASONS: dict[Reason, str] = {
    "no-device": r"-capable device|No devices found|(err|failure): 100\b|platform IDs|unsupported .*i(ntegrated )?GPU",
    "old-card": "GPU is too old|skipping CUDA device",
    "timeout": "watchdog timed out|deadline exceeded|discovery before timeout",
    "old-amd-driver": "AMD driver is too old",
    "stub": "stub library",
    "old-driver": r"insufficient|forward compat|too old|symbol lookup|(err|failure): (35|804)\b",
    "mismatch": r"unsupported display driver|(err|failure): 803\b",
    "amd-card": "amdgpu is not supported|dropping ROCm device|unsupported .*i(ntegrated )?GPU",
    "CUDA": "CUDA",
    "ROCm": "ROCm|amdgpu|Tensile",
    "Vulkan": "(?i)vulkan|IncompatibleDriver",
    "Metal": "(?i)metal",
    "OpenCL": "(?i)opencl|requested type",
}


def _reasons(found: Match) -> set[Reason]:
    return {reason for reason, pattern in _REASONS.items() if re.search(pattern, found.string)}


class Backends(LogLines):
    backend_failed = valued(
        r"failed to initialize (CUDA|ROCm|MUSA|Vulkan|Metal)|ggml_vulkan: (No devices found|Error: Vulkan)"
        r"|(CUDA|ROCm|cuBLAS) error.*(-capable device is detected|driver version is insufficient|forward compatibility)"
        r"|pinned memory: (no \w+-capable device|CUDA driver|forward compat|system has unsupported)"
        r"|ErrorIncompatibleDriver|No device of requested type available|Could not initialize Tensile host"
        r"|ggml_opencl: (plat+form IDs not available|could(n't| not)? find any OpenCL devices)"
        r"|ggml_metal_(\w+_)?init: error|ggml_metal_init\(\) failed|was passed but no GPUs were found",
        _reasons,
    )
    # Ollama tries each driver library in turn, so one of these can be followed by a success.
    probe_failed = valued(
        r"(cudaSetDevice|cuInit|cudaGetDeviceCount|nvmlInit_v2) err: \d+"
        r"|(cudart|cuda driver library|nvml( vram)?) init failure"
        r"|your nvidia driver is too old|[Uu]nable to load cuda driver library"
        r"|amdgpu devices detected but permission problems|amdgpu is not supported|failure during GPU discovery"
        r"|symbol lookup for cu\w+ failed|unsupported (integrated GPU|Radeon iGPU) detected|CUDA GPU is too old"
        r"|no compatible rocm library found|failure during llama-server GPU discovery|discovery watchdog timed out"
        r"|NVIDIA driver too old|AMD driver is too old|dropping ROCm device|skipping CUDA device"
        r"|filtering device which didn't fully initialize",
        _reasons,
    )
    devices_hidden = valued(
        r"user overrode visible devices.{0,3}\b([A-Z_]{3,30}_DEVICES)="
        r"|server config.*?\b([A-Z_]{3,30}_VISIBLE_DEVICES|OLLAMA_LLM_LIBRARY):(?!cpu)[^\s\]]",
        lambda found: found[1] or found[2],
    )
    driver_needed = valued(r'required_driver="(\d{1,4})', whole)
    metal_compiled = valued(r"ggml_metal_library_init: loaded in (\d{1,4}\.\d{1,3}) sec", lambda found: float(found[1]))
    amd_override = sign(r"HSA_OVERRIDE_GFX_VERSION[:=]\"?\d")
    igpu_dropped = valued(
        r'dropping integrated GPU(?:.{0,200}? description="([^"]{1,120})")?', lambda found: found[1] or ""
    )
    # Before 2024 the loader named no buffers.
    gpu_at_work = sign(
        r"using (CUDA|ROCm|OpenCL) for GPU acceleration|found [1-9]\d* (CUDA|ROCm|SYCL|MUSA) devices"
        r"|Found [1-9]\d* Vulkan devices|VRAM used: [1-9]"
        r"|ggml_metal\w*_init: (found device|GPU name|allocating|picking)|assigned to device (?!CPU)\w"
        rf"|selecting GPU backend for llama-server model.{{1,2}}library={_GPU}"
    )
    cannot_offload = sign("[Nn]ot compiled with GPU offload support|no usable GPU found|compiled without GPU support")
    no_usable_gpu = sign("no usable GPU found")
    cuda_unknown_error = sign(r"failed to initialize CUDA: unknown error|(err|init failure): 999\b")
    cuda_no_device = sign("(failed to initialize CUDA|pinned memory): no CUDA-capable device")
    # Ollama asks again for the free memory of a card that it found at its start.
    device_context_error = valued("failed to get device context (800|999|100)", whole)

    cpu_loaded = sign(_CPU_LOADED)
    gpu_loaded = sign(f"loaded {_GPU} backend from")
    none_loaded = sign("no backends are loaded")
    gpu_package = sign(_CPU_LOADED + r".*(?i:cuda|cu1\d|vulkan|hip|rocm|sycl).*[\\/]")
    cpu_package = sign(_CPU_LOADED + r".*-(cpu|avx\w*|noavx|ubuntu)-(x64|arm64)")
    cpu_library_failed = sign(r"failed to load \S.*ggml-cpu")
    gpu_library_failed = sign(
        rf"(failed|[Uu]nable) to load \S.*ggml-{_GPU}|lib(cudart|cublas|amdhip64|hipblas)\S* => not found"
        r"|prebuilt binary for platform .{1,40} with (CUDA|Vulkan|Metal) support is not compatible"
    )

    ollama_found_gpu = sign(_OLLAMA_LIBRARY + _GPU)
    ollama_found_none = sign(
        "no compatible GPUs were discovered|no GPU detected|GPU inference disabled|GPU runner incompatible"
        '|total.vram"?="0 B"'
        f"|{_OLLAMA_LIBRARY}cpu"
    )
    ollama_no_room = sign(
        r"not enough vram available, falling back to CPU|insufficient VRAM to load any model layers"
        r"|too little memory to allocate any layers.*library=(?!cpu)"
        rf"|(offload to |library=){_GPU}.*layers\.requested=-1 .*layers\.offload=0\b"
    )
    other_models = sign(r'based on existing loaded models|msg="loaded runners" count=([2-9]|1\d)')
    bare_runner = sign(r"CPU\.0\.LLAMAFILE=1 compiler=|(?<!\| )(CPU : LLAMAFILE = 1 \| (\w*REPACK = 1 \| )?){1,2}cgo")
    only_cpu_runners = sign(_ONLY_CPU_RUNNERS)
    no_gpu_runner = sign(rf"{_ONLY_CPU_RUNNERS}|compatible gpu libraries.*compatible=\[\]")

    devices_taken = valued(r"using device (\w+)", lambda found: found[1])
    software_device = sign("Device type is CPU")
    no_tensor_cores = sign("suboptimal performance due to a lack of tensor cores")
    no_matrix_cores = valued("matrix cores: none", lambda found: found.string.partition("|")[0])  # the card
    rebar_known = sign(r"rebar: \d")
    # "AMD Radeon Graphics" alone is missing on purpose: it also names discrete cards.
    integrated_gpu = sign(
        r"Mali|Adreno|PowerVR|V3D|U?HD Graphics|Iris|Radeon(\(TM\))? ([678]\d0M|80[456]0S)|Vega \d+ Graphics|Tegra|Orin"
        r"|GB10|RADV (RENOIR|RAPHAEL|REMBRANDT|PHOENIX|RAVEN)|gfx(90c|103[356]|1103|115\d)|Apple "
    )

    discrete_gpu = sign(r"GeForce|\bRTX\b|Radeon (RX|PRO) |Arc\S* (Pro )?[AB]\d")
    intel_graphics = sign(r"Intel.{0,40}Graphics")

    def listing_of(self, device: Device) -> list[str]:
        listing = rf"(Device {device.index}:|vulkan: {device.index} =|{device.backend}{device.index}\b)"
        return sign(f"{listing}.*{re.escape(device.name)}").__get__(self)[:1]

    def free_memory_of(self, label: str) -> list[str]:
        return sign(rf"{label}\b.*MiB free").__get__(self)[:1]
