"""Engines' wording that gives no fact, and that makes a report readable. No pattern here may take free text."""

import re

from perfdoctor.logs.rules.rule import DURATION, INT, NUMBER

_SIZE = rf"{NUMBER} ?(?:[KMGT]i?B|B)\b"
_VERSION = r"\d{1,4}(?:\.\d{1,6}){1,3}"

# Failures. A line with one of these is understood although no rule reads it.
MESSAGES = re.compile(
    r"(?:error: )?(?:invalid|unknown) argument|error while handling argument|unrecognized arguments"
    r"|error while loading shared libraries|cannot open shared object file|symbol lookup error|No module named"
    r"|(?:CUDA|ROCm) error|out of memory|std::bad_alloc|Segmentation fault|Illegal instruction|GGML_ASSERT"
    r"|error loading model|unknown model architecture|(?:[Ff]ailed|unable) to (?:load|open) (?:the )?(?:model|GGUF file)"
    r"|failed to (?:create context|parse grammar|decode)|exiting due to model loading error|Model path does not exist"
    r"|couldn't bind HTTP server socket|[Aa]ddress already in use|Traceback \(most recent call last\)"
    rf"|prompt is too long \({INT} tokens, max {INT}\)|^(?:[A-Z][a-z]{{1,9}}){{1,3}}Error(?=:)"
)

# The rest of lines that a rule reads.
_PHRASES = (
    r"level=(?:DEBUG|INFO|WARN|ERROR)|\bmsg=|^(?:INFO|WARN|ERR|[Ww]arning|WARNING|[Ee]rror)\b",
    rf"{_SIZE}(?: free\b)?",
    rf"{INT} (?:tokens|runs|layers|cells|seqs)\b",
    rf"{NUMBER} (?:ms per (?:token|run)|tokens per second|ms\b|[tT]/s|BPW)",
    rf"id +\d{{1,4}} \| task -?{INT} \|",
    r"layers to GPU",
    # Builds.
    rf"\bwith (?:cc|gcc|GNU|[Cc]lang|Apple [Cc]lang|AppleClang|MSVC|IntelLLVM)(?: \([^()]{{0,0}}\))?(?: version)?(?: {_VERSION})?",
    rf"\((?:GCC|Ubuntu|Debian|conda-forge)\b|(?<=\) ){_VERSION}(?= for )",
    r"for (?:Linux |Darwin |Windows )?(?:x86_64|aarch64|arm64|x64|AMD64)"
    rf"(?:-(?:unknown|pc|conda|redhat|apple|w64|linux|gnu|windows|msvc|mingw32|darwin(?:{_VERSION})?))*",
    r"\b[A-Z][A-Z\d_]{1,30} ?= ?[01](?= \||$)|\b(?:CPU|CUDA|ROCm|Metal|MTL|Vulkan|BLAS) : ",
    r"\b(?:CPU|CUDA|ROCm|Metal)\.\d\d?\.[A-Z][A-Z\d_]{1,30}=(?:\d{1,4},?)+(?!\S)",
    r"FA_QUANTS ?= ?(?:(?:b?f16|q\d_\d|all)[-,;]?)+",
    r"\b(?:lib)?ggml-(?:cpu|cuda|hip|vulkan|metal|sycl|blas|rpc|base)\b",
    # Devices and buffers.
    r"\b(?:CPU|CUDA|ROCm|Vulkan|Metal|MTL|SYCL|RPC|BLAS|AMX)\d{0,2}(?:_(?:Host|Mapped|REPACK|AARCH64|Split))?\b",
    r"\blibrary=(?i:cpu|cuda|rocm|vulkan|metal)\b",
    r"\((?:b?f16|f32|i?q\d_(?:\d|nl))\)",
)
PHRASES = [re.compile(phrase) for phrase in _PHRASES]

# Names that engines print with a figure, a size, a duration or a switch, as in `n_past = 40` and `total="16.0 GiB"`.
FIGURE_NAMES = re.compile(
    r"n_[a-z_]{2,20}|(?:memory|layers)\.[a-z_.]{2,30}|total|free|free_swap|available|used|required|size|overhead"
    r"|truncated|progress|limit|keep|count|parallel|threads|compute|driver|ARCHS|PEER_MAX_BATCH_SIZE|mmap|direct_io"
)
_FIGURE = rf"{_SIZE}|{DURATION}|-?{NUMBER}|true|false"
FIGURES = re.compile(rf"\[?(?:{_FIGURE})(?:[ ,](?:{_FIGURE})){{0,31}}\]?")
