"""Where layers, weights, the cache and operations went, and the memory that they took."""

import re
from typing import Literal

from perfdoctor.logs.rules.rule import Match
from perfdoctor.logs.rules.signs.sign import LogLines, pair, sign, valued, whole

Place = Literal["empty", "cpu", "pinned", "gpu"]

_ASSIGNED = r"layer \d+ assigned to device "
_SPLIT = r"offloading output layer to CPU|\d+%/\d+% CPU/GPU"


def _place(found: Match) -> Place:
    line = found.string
    return "empty" if "= 0.00 MiB" in line else "cpu" if "CPU" in line else "pinned" if "_Host" in line else "gpu"


def _first_layer(found: Match) -> int:
    return min(map(int, re.findall(r"Layers:\d+\((\d{1,4})\.\.", found.string)), default=0)


class Placement(LogLines):
    offloaded = sign(r"offloaded \d+/\d+ layers|layers\.offload=")
    repeating_layers = valued(r"offloading (\d{1,4}) repeating layers", whole)
    layer_assigned = sign(_ASSIGNED)
    layer_on_cpu = sign(_ASSIGNED + "CPU")
    layer_on_gpu = sign(_ASSIGNED + r"(?!CPU)\w")
    layers_placed = sign(f"{_SPLIT}|assigned to device|repeating layers")
    ollama_split = sign(_SPLIT)
    first_gpu_layer = valued("MultiUserCache", _first_layer)
    planned_in_part = sign(r'required(?:\.full)?="([^"]+)" (?:memory\.required\.partial|used)="(?!\1")[^"]+"')
    overridden = sign(r"buffer type overrid+en to (CPU|\w+_Host)|tensor overrides to CPU")
    mapped_overrides = sign("tensor overrides to CPU are used with mmap")
    repacked = sign(r"Repacked \d+ tensors|CPU_(REPACK|AARCH64) model buffer size = [1-9]", "Repacked")
    fused_experts = sign("fused_moe = 1")
    latent_cache = sign(r"c\^KV|mla_attn = [1-9]")
    load_mode = sign(r"\(load_mode = ")
    memory_at_load = sign('MiB free|msg="gpu memory"|memory.available=|existing loaded models')

    buffers = sign("buffer size")
    weight_buffers = valued(r"model buffer size|tensors: (\S+ )?buffer size|model weights", _place)
    kv_buffers = valued('KV buffer size|msg="kv cache"', _place)
    buffer_owners = valued("tensors: (.*) buffer size", lambda found: found[1])
    cpu_weights = sign(r"CPU\w* (model )?buffer size")
    mapped_weights = sign("CPU_Mapped model buffer size")
    row_buffers = sign("_Split (model )?buffer size")
    default_context = valued(r"default_num_ctx=(\d{1,9})", whole)
    full_window = sign("full-size SWA cache")

    # From 2023, before buffers were listed.
    mem_required = sign("mem required")
    required_mib = valued(r"mem required = (\d+\.?\d*) Mi?B", lambda found: float(found[1]))
    sized_without_buffers = sign("mem required|llama_model_load: model size")
    untyped_cache = sign("kv self size")
    typed_cache = sign(r"KV self size.*K \(")
    vram_total = sign("total VRAM used")
    cache_or_vram_total = sign("KV self size|total VRAM used")
    cache_placed = sign("VRAM kv self|cache to GPU|KV buffer size")

    layers_capped = sign("GPU offload layers was adjusted from")
    pinning_failed = sign(r"failed to allocate [\d.]{1,12} MiB of pinned memory")
    overhead = valued(r'overhead="(\d{1,4}\.\d) GiB"', lambda found: 1024 * float(found[1]))
    free_memory = sign("MiB free")
    allocation_failed = sign(r"cudaMalloc failed|failed to allocate \w+ buffer|ErrorOutOfDeviceMemory")
    over_working_set = sign("greater than the recommended max working set size")
    working_set = valued(r"recommendedMaxWorkingSetSize = (\d+)", whole)
    metal_held_and_limit = valued(r"ggml_(?:backend_)?metal.*?\( ?(\d+)[.,]\d+ / (\d+)[.,]\d+\)", pair)

    fitting = sign("fitting params to|params_fit|fit_params")
    needed_and_free = valued(r"projected to use (\d{1,9}) MiB of device memory vs\. (\d{1,9}) MiB of free", pair)
    fit_short = sign("cannot (fulfill margin|meet free memory target)")
    context_cut = valued(r"context size reduced from (\d+) to (\d+)", pair)
    fit_moved = sign(
        r"only dense weights in device memory|filling dense(-only)? layers|layers \( ?[1-9]\d* overflowing\)"
    )
    experts_fitted = sign("overflowing|only dense weights")
    fit_failed = sign("failed to fit params")
    # For a split mode that it does not support, fitting stops before it has measured anything.
    fit_gave_up = valued(
        r"failed to fit params to free device memory(?!: \w+ is not implemented)",
        lambda found: "n_gpu_layers already set" in found.string,  # whether a layer count stopped it
    )

    attention_on_cpu = sign("Flash Attention( tensor)? is assigned to device CPU")
    no_attention_kernel = sign("no FlashAttention vector kernel compiled")
    unfused = valued(
        "^(?!.*over K/V rows).*(fused|Flash Attention).*(not supported|was auto), set to disabled",
        lambda found: "Flash Attention" in found.string,  # whether it is attention
    )
    rows_refused = sign("Flash Attention over K/V rows not supported")
    fit_excess = valued(r"need to (?:reduce device memory by|use) (\d{1,9}) MiB", whole)
    table_on_cpu = sign(r"token_embd\.weight.*\(and [01] others\) cannot be used")
    routine_refusal = sign(r"\(and (?![01] )\d+ others\) cannot be used with preferred|skipping kernel_\w+")
    clip_backend = sign("CLIP using")
    clip_on_cpu = sign("CLIP using CPU backend|CLIP graph uses unsupported operators")
