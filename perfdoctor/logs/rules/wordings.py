"""Engines' wording that gives no fact, and that makes a report readable. No pattern here may take free text."""

import re

from perfdoctor.logs.rules.rule import INT, NUMBER

_SIZE = rf"{NUMBER} ?(?:[KMGT]i?B|B)\b"
_VERSION = r"\d{1,4}(?:\.\d{1,6}){1,3}"
_TARGET = (
    r"(?:x86_64|aarch64|arm64|x64|AMD64)"
    rf"(?:-(?:unknown|pc|conda|redhat|apple|w64|linux|gnu|windows|msvc|mingw32|darwin(?:{_VERSION})?))*"
)
_OF_A_COMPILER = (
    r"(?:(?i:g?cc|gnu|apple|(?:apple)?clang|msvc|intelllvm|ubuntu|debian|red hat|conda-forge|version)"
    rf"|(?:clang-)?{_VERSION}(?:-\d{{1,2}}(?:ubuntu[\d.~]{{1,12}})?)?)"
)
_TYPE = r"(?i:b?f16|f32|mxfp4|[it]?q\d(?:_(?:\d|k|nl|xxs|xs|s|m)){1,2})\b"

# Failures. A line with one of these is understood although no rule reads it.
MESSAGES = re.compile(
    r"(?:error: )?(?:invalid|unknown) argument|error while handling argument|unrecognized arguments"
    r"|error while loading shared libraries|cannot open shared object file|symbol lookup error|No module named"
    r"|(?:CUDA|ROCm) error|out of memory|std::bad_alloc|Segmentation fault|Illegal instruction|GGML_ASSERT"
    r"|error loading model|unknown model architecture|(?:[Ff]ailed|unable) to (?:load model|open GGUF file)"
    r"|failed to (?:create context|parse grammar|decode)|exiting due to model loading error|Model path does not exist"
    r"|couldn't bind HTTP server socket|[Aa]ddress already in use|Traceback \(most recent call last\)"
    rf"|prompt is too long \({INT} tokens, max {INT}\)|^(?:Value|Runtime|Type|OS|Memory|Import|ModuleNotFound)Error"
)

# The rest of lines that a rule reads. A comma and two blanks part them, and # stands for a number.
_WORDINGS = """
    # tokens,  # runs,  # layers,  # cells,  #/# seqs,  #/ # seqs,  # seqs,  # ms,  # ms per token,  # ms per run
    # tokens per second,  # t/s,  #T/s,  # BPW,  # token(s),  id # | task # |,  layers to GPU,  non-repeating layers
    # key-value pairs and # tensors,  (version GGUF V# (latest)),  - kv #:,  general.name str,  VMM: yes,  VMM: no
    fp16: #,  bf16: #,  warp size: #,  shared memory: #,  int dot: #,  matrix cores: KHR_coopmat,  (with bs=#)
    matrix cores: NV_coopmat2,  n_ctx_seq,  n_ctx_per_seq,  the full capacity of the model will not be utilized
    is detected,  CUDA driver is a stub library,  CUDA driver version is insufficient for CUDA runtime version
    forward compatibility was attempted on non supported HW,  unknown error,  failed to allocate,  of pinned memory
    system has unsupported display driver / cuda driver combination,  performance may be affected,  increasing to #
    #-byte buffer (after previously locking # bytes),  Cannot allocate memory,  fitting params to device memory
    of free device memory,  need to reduce device memory by,  of host memory,  less memory in total,  back-to-front
    cannot be used with preferred buffer type,  using CPU instead,  enabled - consider using,  for better performance
    due to lack of cache data,  (likely due to SWA or hybrid/recurrent memory,  selected slot by LCP similarity
    (> # thold),  prompt processing progress,  prompt processing done,  prompt done,  new slot,  draft acceptance rate
    (# accepted,  accept = #%,  created context checkpoint,  restored context checkpoint,  for speculative decoding
    llama threadpool init,  RS buffer size,  starting runner,  starting llama server,  starting llama-server
    checkpoint # of #,  offloading non-repeating layers,  inf tokens per second,  nan tokens per second,  tg_3s
    total memory,  vram-based default context,  no rocblas support for gfx target,  (# ms per image patch)
    model requires more gpu memory than is currently available, evicting a model to make space,  (not supported)
"""
_PATTERNS = (
    r"level=(?:DEBUG|INFO|WARN|ERROR)(?: source=[a-z_]{1,20}\.go:\d{1,5})?|\bmsg=|\benv=.map\[",
    r"^(?:INFO|WARN|ERR|[Ww]arning|WARNING|[Ee]rror)\b|(?<=^\[GIN\] )\d{4}/\d\d/\d\d - \d\d:\d\d:\d\d",
    r"(?<=\| )(?:127\.0\.0\.1|::1)(?= \| POST)|/(?:api/embed(?:dings)?|v1(?:/chat)?)\b",
    rf"{_SIZE}(?: free\b)?|\b{_TYPE}(?: - (?:Small|Medium|Large))?",
    # Builds.
    rf"\bwith (?:{_TARGET}-)?(?:{_OF_A_COMPILER}[ ()]{{1,2}}){{1,9}}(?=for )",
    rf"\bfor (?:Linux |Darwin |Windows )?{_TARGET}",
    r"\b(?:CPU|CUDA|ROCm|Metal|MTL|Vulkan|BLAS) : |compiler=cgo|\((?:gcc|clang)\)",
    r"\b(?:CPU|CUDA|ROCm|Metal)\.\d\d?\.(?=[A-Z])",
    rf"FA_QUANTS ?= ?(?:(?:{_TYPE}|all)[-,;]?)+",
    r"\b(?:lib)?ggml-(?:cpu|cuda|hip|vulkan|metal|sycl|blas|rpc|base)\b"
    r"(?:-(?:x64|sse42|sandybridge|haswell|skylakex|icelake|alderlake|sapphirerapids|zen4)\b)?",
    r"\b[Tt]ensor blk\.\d{1,3}\.(?:ffn|attn)(?:_(?:up|down|gate|inp|norm|exps|shexp|output|[qkv]))+\.(?:weight|bias)",
    # Devices, buffers, and the programs that nvidia-smi lists.
    r"\b(?:(?:name|device|backend|buffer)=)?(?:CPU|CUDA|ROCm|Vulkan|Metal|MTL|SYCL|RPC|BLAS|AMX)\d{0,2}"
    r"(?:_(?:Host|Mapped|REPACK|AARCH64|Split))?\b",
    r"\blibrary=(?i:cpu|cuda|rocm|vulkan|metal)\b|\b(?:name|description)=(?=\")|\bgfx\d{2,3}[\da-f]\b",
    r"(?i:o?llama(?:-server|-cli)?|kobold|lm.?studio|\bmain\b|\bserver\b|python|comfy|diffusion|vllm|whisper)"
    r"(?=[^|]{0,200} \d{1,7}MiB \|)",
    r"\b(?:CUDA|HIP|ROCR|GGML_VK)_VISIBLE_DEVICES|\bGPULayers:|Layers:\d{1,4}\(\d{1,4}\.\.\d{1,4}\)",
)


def _pattern_of(wording: str) -> str:
    words = re.escape(wording).replace(r"\#", f"-?{NUMBER}")
    return rf"(?<![\w.]){words}" + (r"(?!\w)" if wording[-1].isalnum() else "")


PHRASES = [re.compile(pattern) for pattern in (*_PATTERNS, *map(_pattern_of, re.split(r",  |\n +", _WORDINGS.strip())))]

# Names that engines print with a figure, a size or a switch, as in `n_past = 40` and `total="16.0 GiB"`.
FIGURE_NAMES = re.compile(
    r"(?:(?:batch|task|memory|layers)\.[a-z_.]{2,30})|n_[a-z_]{2,20}|pos_(?:min|max|next)|is_(?:child|swa)|tg_3s"
    r"|total|free|free_swap|available|minimum|used|required|size|overhead|truncated|progress|limit|keep|new|count"
    r"|parallel|threads|compute|driver|mmap|direct_io|mla_attn|fused_moe|acceptance|total_vram|ARCHS"
    r"|PEER_MAX_BATCH_SIZE|BatchSize|KvSize|NumThreads|GPULayers|MultiUserCache|UseMmap"
)
_FIGURE = rf"{_SIZE}|-?{NUMBER}|true|false"
FIGURES = re.compile(rf"\[?(?:{_FIGURE})(?:[ ,](?:{_FIGURE})){{0,31}}\]?")
