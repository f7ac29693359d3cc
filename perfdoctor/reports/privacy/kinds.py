"""What each flag, variable, keyword and request field takes. A value that is not of that kind is not understood."""

import re
from typing import Literal

from perfdoctor.settings.dialects.request import NUMBER_FIELDS
from perfdoctor.settings.dialects.values import ENUMS
from perfdoctor.settings.table import OTHER_BY_FLAG, TABLE, Setting

# A pattern, for a value that stays if it matches; or the name of a kind whose parts are looked at one by one.
Kind = (
    re.Pattern[str]
    | Literal[
        "path", "paths", "model", "model file", "draft", "url", "urls", "gpus", "line", "mapping", "grammar", "schema"
    ]
)


def one_of(words: str) -> str:
    return f"(?i:{'|'.join(words.split())})"


def list_of(item: str) -> re.Pattern[str]:
    return re.compile(rf"(?:{item})(?:(?:[,;/]|,? )(?:{item})){{0,63}}")


_WHOLE = r"-?\d{1,10}"
_REAL = rf"{_WHOLE}(?:\.\d{{0,20}})?(?:e[-+]?\d{{1,2}})?|\.\d{{1,20}}"
_SWITCH = one_of("0 1 on off true false yes no enabled disabled auto none null")
_DEVICE = r"(?i:(?:CPU|CUDA|ROCm|HIP|Vulkan|Metal|MTL|SYCL|(?:GPU)?OpenCL|RPC|BLAS|MUSA|CANN|AMX)\d{0,2}|none|auto)"
_TENSOR_WORDS = """
    blk ffn attn exps exp shexp up down gate inp norm token embd output weight bias per layer ch qkv kv ssm nextn mla
    q k v a b d w
"""
_TENSORS = rf"(?:{one_of(_TENSOR_WORDS)}(?![a-z])|\d{{1,3}}(?!\d)|(?<=\[)\d{{4,9}}(?=\])|[\\.*+?^$|()\[\]{{}},_:!-])*"

WHOLE = re.compile(_WHOLE)
NUMBER = re.compile(_REAL)
SWITCH = re.compile(_SWITCH)
COUNTS = list_of(r"-?\d{1,7}(?:[-+]\d{1,7})?")
CPUS = list_of(r"\+?\d{1,4}(?:-\d{1,4}(?::\d{1,2})?)?|all")
BUFFER = re.compile(rf"{_DEVICE}?(?:_(?:Host|Mapped|REPACK|AARCH64|Split|Private|Shared|KLEIDIAI|HBM))?", re.I)
_AMOUNT = re.compile(rf"(?:{_REAL}) ?(?i:[kmgt]i?b?|b)?")
_DURATION = re.compile(r"-?(?:\d{1,10}(?:\.\d{1,9})?(?:[mµun]?s|[hm])?){1,3}")

_TEXT_SETTINGS: dict[str, Kind] = {
    **{name: re.compile(rf"{one_of(' '.join(codes))}|\d\d?|{_SWITCH}") for name, codes in ENUMS.items()},
    "tensor_split": list_of(r"\d{1,6}(?:\.\d{1,20})?"),
    "device": list_of(_DEVICE),
    "override_tensor": re.compile(rf"(?:{_TENSORS}=(?i:{BUFFER.pattern})(?:[,;] ?|$))+"),
    "draft_model": "draft",
    "grammar": "grammar",
    "spec_type": list_of(r"none|(?:draft|ngram)(?:[-_](?:simple|eagle3|mtp|dflash|map|k|k4v|mod|cache))*|mtp|eagle3"),
    "gpu_layers": re.compile(rf"{_WHOLE}|all|auto|max"),
    "fit_target": COUNTS,
}
_BY_TYPE: dict[str, Kind] = {"int": WHOLE, "float": NUMBER, "bool": SWITCH, "text": SWITCH}

# Beyond the table: what causes read, and what a reader needs to run a line again.
_OTHERS: tuple[tuple[Kind, str], ...] = (
    (
        NUMBER,
        """n predict n_predict max_tokens num_predict keep num_keep s seed port lv verbosity log_verbosity threads_http
        draft draft_max draft_min draft_n mla amb n_depth depth defrag_thold dt rope_freq_base rope_freq_scale
        rope_scale yarn_orig_ctx last_n_tokens_size cache_size typical top_nsigma mirostat_mode
        mirostat_ent mirostat_lr logprobs
        draft_model_num_pred_tokens num_pred_tokens max_ngram_size models_max ttl cpus sleep_idle_seconds
        omp_num_threads omp_thread_limit gomp_spincount kmp_blocktime mkl_num_threads openblas_num_threads
        ollama_max_loaded_models ollama_max_queue ollama_gpu_overhead ollama_context_length
        ggml_op_offload_min_batch ggml_cuda_enable_unified_memory gpu_max_hw_queues max_loaded_models""",
    ),
    (WHOLE, "batch ubatch ctx context slots"),  # as --vary also calls them
    (
        SWITCH,
        """verbose embedding embeddings jinja stream think mul_mat_q vocab_only no_perf interrupt_requests direct_io
        post_sampling_probs timings_per_token ignore_eos omp_dynamic force_cmake ollama_vulkan ollama_sched_spread
        ollama_igpu_enable ollama_new_engine ollama_multiuser_cache ollama_noprune cpu_strict
        zes_enable_sysman highpriority""",
    ),
    (_DURATION, "keep_alive keepalive ollama_keep_alive ollama_load_timeout"),
    (_AMOUNT, "shm_size memory memory_swap"),
    (CPUS, "cpuset_cpus cpuset_mems cpu_range gomp_cpu_affinity"),
    (re.compile(r"(?:0x)?[\da-fA-F]{1,16}"), "cpu_mask"),
    (re.compile(r"\d\d?\.\d\.\d"), "hsa_override_gfx_version"),
    (re.compile(one_of("active passive")), "omp_wait_policy"),
    (re.compile(one_of("true false master primary close spread cores threads sockets")), "omp_proc_bind omp_places"),
    (re.compile(one_of("pci_bus_id fastest_first")), "cuda_device_order"),
    (re.compile(one_of(r"mmap mmap\+mlock mlock none dio auto")), "lm load_mode"),
    (re.compile(one_of(r"cpu(_avx2?)? (cuda|rocm)(_v\d\d?)? vulkan")), "ollama_llm_library"),
    (re.compile(one_of("0 1 2 true false info debug trace")), "ollama_debug"),
    (re.compile(one_of("ram disk")), "cache_type"),
    (re.compile(one_of("host none bridge")), "network net ipc"),
    (re.compile(one_of("json")), "format"),
    (re.compile(one_of("chatml llama-?[234] gemma mistral-instruct")), "chat_format chat_template"),
    (re.compile(one_of(r"normal lowvram mmq rowsplit all \d")), "usecublas usecuda usevulkan"),
    (list_of(r"\d\d?(?:\.\d{1,3})?"), "ser"),
    (list_of(one_of("penalties dry top_n_sigma top_k typ_p typical_p top_p min_p xtc temperature")), "samplers"),
    (_TEXT_SETTINGS["cache_type_k"], "kv_cache_type kvcachetype quantkv"),
    (
        "gpus",
        """gpus cuda_visible_devices hip_visible_devices rocr_visible_devices nvidia_visible_devices
        ggml_vk_visible_devices gpu_device_ordinal""",
    ),
    ("model file", "m model model_path model_param model_filename mm mmproj clip_model_path"),
    ("model", "hf hfr hf_repo hff hf_file repo_id filename"),
    ("path", "library lora lora_path f file config config_file ollama_models entrypoint w workdir grammar_file"),
    ("paths", "ld_library_path ld_preload dyld_library_path"),
    ("url", "host ollama_host mu model_url"),
    ("urls", "rpc rpc_servers"),
    ("line", "wrapper cmd cmake_args"),
    ("mapping", "options model_kwargs models prompt_lookup"),
    ("schema", "j json_schema response_format"),
)
# The same letters mean other things to other programs.
_OF_A_PROGRAM: dict[str, tuple[tuple[Kind, str], ...]] = {
    "container": (
        ("line", "e env"),
        ("paths", "v volume device"),
        (re.compile(r"(?:(?:127\.0\.0\.1|0\.0\.0\.0):)?\d{1,5}(?::\d{1,5})?(?:/tcp)?"), "p publish"),
        (_AMOUNT, "m"),
    ),
    "wrapper": ((CPUS, "c n m i p cpu_list physcpubind cpunodebind cpubind membind interleave preferred"),),
    "bench": ((COUNTS, "p n r d pg ngl mmp npp ntg npl n_prompt n_gen repetitions"),),
}
_SWEPT = (WHOLE, NUMBER, SWITCH, *(_TEXT_SETTINGS[name] for name in ENUMS))
# ggml's and llama.cpp's variables and build options are switches, unless they are listed above.
_ENGINE_SWITCH = re.compile(r"d?(?:ggml|llama)_\w+")
# No engine reads a variable such as N or DT, though it is spelt like a short flag.
_SHORT_VARIABLE = re.compile(r"[A-Z]{1,3}")


def key_of(name: str) -> str:
    """The one spelling of a flag, a variable or a key."""
    return name.lstrip("-").replace("-", "_").removeprefix("request.").removeprefix("LLAMA_ARG_").lower()


def kind_of(name: str, program: str = "") -> Kind | None:
    """`program` is "container", "wrapper" or "bench" for the flags of those, and otherwise empty."""
    if _SHORT_VARIABLE.fullmatch(name):
        return None
    key = key_of(name)
    of_program = next((kind for kind, names in _OF_A_PROGRAM.get(program, ()) if key in names.split()), None)
    kind = of_program or _KINDS.get(key) or (SWITCH if _ENGINE_SWITCH.fullmatch(key) else None)
    # llama-bench tries each value of a list.
    if program == "bench" and isinstance(kind, re.Pattern) and kind in _SWEPT:
        return list_of(kind.pattern)
    return kind


def _spellings(row: Setting) -> list[str]:
    names = (row.name, row.keyword, row.request, row.ollama, row.koboldcpp, *row.variables, *row.spellings)
    return [key_of(name) for name in names if name]


_KINDS: dict[str, Kind] = {
    **dict.fromkeys(NUMBER_FIELDS, NUMBER),
    **{
        key: _TEXT_SETTINGS.get(row.name) or _BY_TYPE[row.kind]
        for row in (*OTHER_BY_FLAG.values(), *TABLE.values())
        for key in _spellings(row)
    },
    **{name: kind for kind, names in _OTHERS for name in names.split()},
}
