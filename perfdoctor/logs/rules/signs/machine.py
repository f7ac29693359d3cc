"""The build, its age, and the CPU and memory that it runs on."""

import re

from perfdoctor.logs.rules.rule import Match
from perfdoctor.logs.rules.signs.sign import LogLines, pair, sign, valued, whole

# Without -D only ON and OFF mark an option of the build: variables of the environment are set to 1.
_OPTION = r"(?:-D|ggml_cuda_init: |\b(?=\w{6,60}=O(?:N|FF)\b))((?:GGML|LLAMA)_[A-Z\d_]{2,50})(?:=|: )(\w{1,20})"
_SWITCH = {"YES": "ON", "1": "ON", "TRUE": "ON", "NO": "OFF", "0": "OFF", "FALSE": "OFF"}


def _options(found: Match) -> dict[str, str]:
    return {name: _SWITCH.get(value.upper(), value.upper()) for name, value in re.findall(_OPTION, found.string)}


class Machine(LogLines):
    built_for_gpu = sign("(GGML|LLAMA)_(CUDA|CUBLAS|HIP|HIPBLAS|VULKAN|SYCL)=(?i:on|1)")
    build_options = valued(_OPTION, _options)
    compiler = valued(r"\bbuil[dt]\b.{0,60}?\bwith (\S.{1,120}?) for \w", lambda found: found[1])
    graph_copies = valued(r"pipeline parallelism enabled \(n_copies=(\d{1,3})", whole)
    fork = sign(r"fused_moe = |mla_attn = |Repacked \d+ tensors|\bN_KV \| T_PP|ik_llama")
    built_with_blas = sign("GGML_BLAS=(?i:on|1)")
    blas_backend = sign(r"\bBLAS\b(?! = )")
    blas_off = sign(r"\bBLAS = 0")
    cuda_archs = valued(r"ARCHS ?= ?(\d[\d,]{0,199})", lambda found: [int(n) // 10 for n in found[1].split(",") if n])
    all_attention_quants = sign("FA_ALL_QUANTS ?= ?(1|(?i:on))|FA_QUANTS ?= ?all")
    attention_quants = valued(r"FA_QUANTS ?= ?(\S*)", lambda found: found[1])
    unoptimised = valued("warning: (debug build|sanitizer enabled)", lambda found: "sanitizer" in found.string)
    asserts = sign("warning: asserts enabled")
    debug_option = sign(r"\bLLAMA_DEBUG=(1|on|ON)\b|CMAKE_BUILD_TYPE=\W?Debug\b|--config Debug\b")
    # The file must be llama.cpp's own: a .NET or Rust program in a debug folder loads a release library.
    debug_folder = sign(
        r"(?i)(?<!target)[\\/_-]debug[\\/](bin[\\/])?"
        r"(llama-\w+|main|server|(lib)?(llama|ggml)[\w-]*\.(dll|so|dylib))(\.exe)?\b"
    )

    binary_banner = sign("system.info|main:|build[:=]")
    early_loader = sign("llama_model_load(_internal)?:")
    mid_2023_loader = sign("llama_model_load_internal")
    # The loader of the first GPU builds, in May 2023, and every later one.
    since_gpu_builds = sign("ggjt v3|llama_model_loader|llm_load_|load_tensors|llama_new_context")
    since_fitting = sign(r"fitting params to|\(load_mode = |direct_io = |common_params_print_info")

    arm_machine = sign(r"aarch64-|\barm64\b|Apple M\d|(?i:\b(jetson|jetpack|tegra|orin)\b)")
    android = sign(r"for Android |/data/data/com\.termux/")
    apple_chip = sign(r"Apple M\d")
    built_for_intel_mac = sign("x86_64-apple-darwin|for Darwin x86_64")
    no_avx = sign("CPU does not have vector extensions|no vector extensions")
    gpu_needs_avx = sign("minimum vector extensions, GPU inference disabled|CPU does not have AVX(?! ?2|512)")
    cores_and_slow_cores = valued(r"cores=(\d+) efficiency=([1-9]\d*)", pair)
    hybrid_intel = sign(r"1[234]th Gen Intel.*i[79]-|Intel.*Core\(TM\) (Ultra [579]|i[79]-14)")
    thread_pool = sign("threadpool init")
    narrow_cpu_mask = sign("Not enough set bits in CPU mask")
    two_openmps = sign(
        r"OMP: (Error|Warning) #15|lib[ig]?omp\S* already initialized|Found Intel OpenMP .* and LLVM OpenMP"
    )
    container = sign(r"\b(docker|podman) (run|compose)|\bkubectl\b|\bs(run|batch)\b| /app/(lib|llama)")
    cpus_option = valued(r"--cpus[= ]['\"]?(\d{1,4}(?:\.\d+)?)", lambda found: float(found[1]))
    cpu_quota = valued(r"cpu\.max\W+(\d{4,9}) ([1-9]\d{3,6})\b", lambda found: int(found[1]) / int(found[2]))

    numa_balancing = sign("numa_balancing is enabled", "numa_balancing")
    lock_failed = sign("failed to (mlock|VirtualLock)|SetProcessWorkingSetSize failed")
    too_little_ram = sign("model requires more system memory|model request too large for system")
