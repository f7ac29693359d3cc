"""Every setting that perfdoctor knows, in every dialect."""

from dataclasses import dataclass
from typing import Any, Literal

from perfdoctor.record.facts import SAMPLER_SETTINGS


@dataclass(frozen=True)
class Setting:
    """An empty spelling means that the dialect has none. Of several flags, the first is the one written."""

    name: str
    kind: Literal["int", "float", "text", "bool"]
    flags: str = ""  # llama.cpp; for a switch, those that turn it on
    off: str = ""  # llama.cpp's flags that turn a switch off
    variable: str = ""  # after LLAMA_ARG_
    keyword: str = ""  # of Llama(), and a flag, variable and config key of llama_cpp.server
    only: Literal["python", "python-server", ""] = ""  # the one of those two that has the keyword
    request: str = ""  # llama-server's request field
    neutral: Any = None  # the value that a switch has without its flag, or at which a sampler does nothing
    ollama: str = ""  # NAME is a variable of its server, name a parameter of the model
    koboldcpp: str = ""  # for a switch, the flag that takes it off its neutral value
    lm_studio: str = ""
    adds_up: bool = False  # llama.cpp adds a later value to the earlier ones, so only removing those lowers it

    @property
    def spellings(self) -> list[str]:
        return (self.flags + " " + self.off).split()

    @property
    def variables(self) -> list[str]:
        negated = [f"LLAMA_ARG_NO_{self.variable}"] if self.off else []
        return [f"LLAMA_ARG_{self.variable}", *negated] if self.variable else []

    @property
    def sampler(self) -> bool:
        return self.name in SAMPLER_SETTINGS

    def keyword_in(self, engine: str) -> str:
        return self.keyword if self.only in ("", engine) else ""


# fmt: off
_ROWS = (
    Setting("gpu_layers", "int", "-ngl --gpu-layers --n-gpu-layers", variable="N_GPU_LAYERS", keyword="n_gpu_layers",
            ollama="num_gpu", koboldcpp="--gpulayers", lm_studio="GPU Offload"),
    Setting("n_threads", "int", "-t --threads", variable="THREADS", keyword="n_threads",
            ollama="num_thread", koboldcpp="--threads", lm_studio="CPU Thread Pool Size"),
    Setting("n_threads_batch", "int", "-tb --threads-batch", keyword="n_threads_batch", koboldcpp="--blasthreads"),
    Setting("n_ctx", "int", "-c --ctx-size", variable="CTX_SIZE", keyword="n_ctx",
            ollama="num_ctx", koboldcpp="--contextsize", lm_studio="Context Length"),
    Setting("n_batch", "int", "-b --batch-size", variable="BATCH", keyword="n_batch",
            ollama="num_batch", koboldcpp="--blasbatchsize", lm_studio="Evaluation Batch Size"),
    Setting("n_ubatch", "int", "-ub --ubatch-size", variable="UBATCH", keyword="n_ubatch",
            ollama="num_batch", koboldcpp="--blasbatchsize", lm_studio="Evaluation Batch Size"),
    Setting("n_parallel", "int", "-np --parallel", variable="N_PARALLEL", ollama="OLLAMA_NUM_PARALLEL"),
    Setting("flash_attn", "bool", "-fa --flash-attn", variable="FLASH_ATTN", keyword="flash_attn", neutral=False,
            ollama="OLLAMA_FLASH_ATTENTION", koboldcpp="--flashattention", lm_studio="Flash Attention"),
    Setting("cache_type_k", "text", "-ctk --cache-type-k", variable="CACHE_TYPE_K", keyword="type_k",
            ollama="OLLAMA_KV_CACHE_TYPE", lm_studio="K Cache Quantization Type"),
    Setting("cache_type_v", "text", "-ctv --cache-type-v", variable="CACHE_TYPE_V", keyword="type_v",
            ollama="OLLAMA_KV_CACHE_TYPE", lm_studio="V Cache Quantization Type"),
    Setting("kv_offload", "bool", "--kv-offload -kvo", "--no-kv-offload -nkvo", "KV_OFFLOAD", "offload_kqv",
            neutral=True, koboldcpp="--lowvram", lm_studio="Offload KV Cache to GPU Memory"),
    Setting("op_offload", "bool", "--op-offload", "--no-op-offload", keyword="op_offload", only="python", neutral=True),
    Setting("mmproj_offload", "bool", "--mmproj-offload", "--no-mmproj-offload", "MMPROJ_OFFLOAD", neutral=True,
            koboldcpp="--mmprojcpu"),
    Setting("mmap", "bool", "--mmap", "--no-mmap", "MMAP", "use_mmap", neutral=True,
            ollama="use_mmap", lm_studio="Try mmap()"),
    Setting("mlock", "bool", "--mlock", variable="MLOCK", keyword="use_mlock", neutral=False,
            koboldcpp="--usemlock", lm_studio="Keep Model in Memory"),
    Setting("numa", "text", "--numa", variable="NUMA", keyword="numa"),
    Setting("split_mode", "text", "-sm --split-mode", variable="SPLIT_MODE", keyword="split_mode"),
    Setting("tensor_split", "text", "-ts --tensor-split", variable="TENSOR_SPLIT", keyword="tensor_split",
            koboldcpp="--tensor_split"),
    Setting("main_gpu", "int", "-mg --main-gpu", variable="MAIN_GPU", keyword="main_gpu",
            ollama="main_gpu", koboldcpp="--maingpu"),
    Setting("device", "text", "--device -dev", variable="DEVICE"),
    Setting("override_tensor", "text", "-ot --override-tensor", variable="OVERRIDE_TENSOR",
            koboldcpp="--overridetensors", adds_up=True),
    Setting("n_cpu_moe", "int", "--n-cpu-moe -ncmoe", variable="N_CPU_MOE", koboldcpp="--moecpu", adds_up=True),
    Setting("fit_target", "int", "--fit-target -fitt", variable="FIT_TARGET"),
    Setting("swa_full", "bool", "--swa-full", variable="SWA_FULL", keyword="swa_full", only="python", neutral=False),
    Setting("draft_model", "text", "-md --model-draft --spec-draft-model", variable="MODEL_DRAFT",
            keyword="draft_model", koboldcpp="--draftmodel", lm_studio="Speculative Decoding"),
    Setting("logits_all", "bool", keyword="logits_all"),
    Setting("state_cache", "bool", keyword="cache", only="python-server"),
    Setting("cache_prompt", "bool", "--cache-prompt", "--no-cache-prompt", "CACHE_PROMPT", request="cache_prompt",
            neutral=True),
    Setting("top_k", "int", "--top-k", variable="TOP_K", request="top_k", ollama="top_k", lm_studio="Top K Sampling"),
    Setting("top_p", "float", "--top-p", variable="TOP_P", request="top_p", ollama="top_p", lm_studio="Top P Sampling"),
    Setting("min_p", "float", "--min-p", variable="MIN_P", request="min_p", ollama="min_p", lm_studio="Min P Sampling"),
    Setting("temperature", "float", "--temp --temperature", variable="TEMPERATURE", request="temperature",
            ollama="temperature", lm_studio="Temperature"),
    Setting("repeat_penalty", "float", "--repeat-penalty", variable="REPEAT_PENALTY", request="repeat_penalty",
            neutral=1.0, ollama="repeat_penalty", lm_studio="Repeat Penalty"),
    Setting("presence_penalty", "float", "--presence-penalty", variable="PRESENCE_PENALTY",
            request="presence_penalty", neutral=0.0, ollama="presence_penalty"),
    Setting("frequency_penalty", "float", "--frequency-penalty", variable="FREQUENCY_PENALTY",
            request="frequency_penalty", neutral=0.0, ollama="frequency_penalty"),
    Setting("dry_multiplier", "float", "--dry-multiplier", request="dry_multiplier", neutral=0.0),
    Setting("n_probs", "int", request="n_probs", neutral=0),
    Setting("grammar", "bool", "--grammar --grammar-file --json-schema -j --json-schema-file -jf", request="grammar",
            neutral=False, lm_studio="Structured Output"),
)

# Facts has no field for these. They are keys of Facts.other, under the spelling that is written.
_OTHER_ROWS = (
    Setting("spec_type", "text", "--spec-type", variable="SPEC_TYPE", neutral="none", adds_up=True),
    Setting("n_cpu_ffn", "int", "--n-cpu-ffn -ncffn", variable="N_CPU_FFN", adds_up=True),
    Setting("moe_cache_mib", "int", "--moe-cache-mib", variable="MOE_CACHE_MIB", neutral=0),
    Setting("moe_cache_cpu_share", "float", "--moe-cache-cpu-share", variable="MOE_CACHE_CPU_SHARE", neutral=0),
    Setting("backend_sampling", "bool", "--backend-sampling -bs", variable="BACKEND_SAMPLING", neutral=False),
    Setting("cache_ram", "int", "--cache-ram -cram", variable="CACHE_RAM"),
    Setting("cache_idle_slots", "bool", "--cache-idle-slots", "--no-cache-idle-slots", "CACHE_IDLE_SLOTS",
            neutral=True),
    Setting("lazy_mode", "text", "--lazy-mode -lzm", variable="LAZY_MODE"),
    Setting("cache_reuse", "int", "--cache-reuse", variable="CACHE_REUSE", neutral=0),
    Setting("ctx_checkpoints", "int", "--ctx-checkpoints -ctxcp --swa-checkpoints", variable="CTX_CHECKPOINTS"),
    Setting("checkpoint_min_step", "int", "--checkpoint-min-step -cms", variable="CHECKPOINT_MIN_SPACING_NT"),
    Setting("kv_unified", "bool", "--kv-unified -kvu", "--no-kv-unified -no-kvu", "KV_UNIFIED"),
    Setting("kv_unified_per_slot", "int", "--kv-unified-per-slot", variable="KV_UNIFIED_PER_SLOT"),
    Setting("fit", "text", "--fit -fit", variable="FIT"),
    Setting("fit_ctx", "int", "--fit-ctx -fitc", variable="FIT_CTX"),
    Setting("draft_n_max", "int", "--spec-draft-n-max", variable="SPEC_DRAFT_N_MAX", ollama="draft_num_predict"),
    Setting("draft_n_min", "int", "--spec-draft-n-min", variable="SPEC_DRAFT_N_MIN"),
    Setting("draft_p_min", "float", "--spec-draft-p-min", variable="SPEC_DRAFT_P_MIN"),
    Setting("draft_gpu_layers", "int", "-ngld --spec-draft-ngl --gpu-layers-draft --n-gpu-layers-draft",
            variable="N_GPU_LAYERS_DRAFT"),
    Setting("repack", "bool", "--repack", "--no-repack -nr", "REPACK", neutral=True),
    Setting("no_host", "bool", "--no-host", variable="NO_HOST", neutral=False),
    Setting("context_shift", "bool", "--context-shift", "--no-context-shift", "CONTEXT_SHIFT"),
    Setting("cont_batching", "bool", "--cont-batching -cb", "--no-cont-batching -nocb", "CONT_BATCHING", neutral=True),
    Setting("reasoning", "text", "--reasoning -rea", variable="REASONING"),
    Setting("reasoning_budget", "int", "--reasoning-budget", variable="THINK_BUDGET"),
    Setting("sleep_idle_seconds", "int", "--sleep-idle-seconds"),
    Setting("poll", "int", "--poll"),
    Setting("prio", "int", "--prio"),
    # ik_llama.cpp's own.
    Setting("run_time_repack", "bool", "-rtr --run-time-repack", neutral=False),
    Setting("fused_moe", "bool", "-fmoe --fused-moe", "-no-fmoe --no-fused-moe"),
)
# fmt: on

TABLE = {row.name: row for row in _ROWS}
BY_FLAG = {flag: row for row in _ROWS for flag in row.spellings}
OTHER_BY_FLAG = {flag: row for row in _OTHER_ROWS for flag in row.spellings}

LOAD_MODE = ("--load-mode", "-lm")
CPU_MOE = ("--cpu-moe", "-cmoe")
GRAMMAR_FIELDS = ("grammar", "json_schema", "response_format")
# In Facts.flags when --help shows that -fa takes on, off or auto.
FLASH_TAKES_VALUE = "-fa="
# The keys of Facts.other that are no flag or keyword.
WRAPPER = "wrapper"
REQUEST_PREFIX = "request."
