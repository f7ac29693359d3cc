"""Each program that hosts llama.cpp, described once. Other code asks its description, and never tests its name.

A host's lines are read by the rules in logs/rules/, which set `Facts.host_app`.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal

from perfdoctor.record.facts import Facts


@dataclass(frozen=True)
class HostApp:
    name: str
    title: str  # as a sentence names it
    to_collect: str  # a sentence: how to get a log that shows the load and the rates

    # How its user gives a setting: as llama.cpp's flags, by `names`, or as the table of settings spells it for
    # Ollama (options), koboldcpp (switches) or LM Studio (labels).
    dialect: Literal["flags", "names", "options", "switches", "labels"] = "flags"
    names: Mapping[str, str] = field(default_factory=dict)  # by setting
    form: str = "{name}: {value}"
    names_go: str = ""  # follows the settings that are spelt by name
    flags_go: str = ""  # follows llama.cpp's flags; with a dialect of names, empty if it passes none on
    lacks: tuple[str, ...] = ()  # settings of llama.cpp that it does not have

    # Where it brings its own build of llama.cpp: how to get one for the GPU.
    gpu_build: str = ""

    is_benchmark: bool = False  # nobody waits for its requests
    swaps_servers: bool = False  # it starts and stops the user's own servers
    one_slot_models: tuple[str, ...] = ()  # the architectures, by their start, that it serves one request at a time

    @property
    def has_own_build(self) -> bool:
        return bool(self.gpu_build)

    @property
    def schedules(self) -> bool:
        """Whether it finds the GPUs, places the layers and unloads models itself, and gives each slot its context."""
        return self.dialect == "options"

    def slots_for(self, architecture: str | None, asked: int) -> int:
        return 1 if (architecture or "").startswith(self.one_slot_models) else asked


NO_HOST = HostApp("", "", "")
OLLAMA = HostApp(
    "ollama",
    "Ollama",
    "Diagnose the output of `ollama ps` and `ollama run --verbose` together with the server's log "
    "(`journalctl -u ollama`, or server.log).",
    "options",
    gpu_build="Reinstall Ollama with its GPU package, so that lib/ollama is whole and matches the program",
    one_slot_models=("mllama", "qwen3vl", "qwen3next", "qwen35", "lfm2", "nemotron_h"),
)
LM_STUDIO = HostApp(
    "lm-studio",
    "LM Studio",
    "Turn on verbose logging in LM Studio's developer tab, load the model again, and diagnose that log.",
    "labels",
    names_go="in the model's load settings",
    gpu_build="Choose a GPU runtime in LM Studio",
)
KOBOLDCPP = HostApp(
    "koboldcpp",
    "koboldcpp",
    "Diagnose koboldcpp's output from its start, without `--quiet`.",
    "switches",
    gpu_build="Choose a GPU backend in koboldcpp: --usecuda or --usevulkan",
)
LLAMA_BENCH = HostApp("llama-bench", "llama-bench", "Run llama-bench with `-v`, and diagnose that.", is_benchmark=True)
LLAMA_SWAP = HostApp(
    "llama-swap",
    "llama-swap",
    "Add `-lv 4` to the model's cmd, set `logToStdout: both` in llama-swap's config.yaml, and diagnose that log.",
    flags_go="in the model's cmd, in llama-swap's config.yaml",
    swaps_servers=True,
)
IK_LLAMA = HostApp(
    "ik_llama.cpp",
    "ik_llama.cpp",
    "Diagnose the log from its start, with the command.",
    lacks=("swa_full", "fit_target", "op_offload", "--checkpoint-min-step"),
)
LOCAL_AI = HostApp(
    "localai",
    "LocalAI",
    "Start LocalAI with DEBUG=true, load the model again, and diagnose that log.",
    "names",
    {
        "gpu_layers": "gpu_layers",
        "n_threads": "threads",
        "n_ctx": "context_size",
        "flash_attn": "flash_attention",
        "cache_type_k": "cache_type_k",
        "cache_type_v": "cache_type_v",
        "mmap": "mmap",
        "mlock": "mmlock",
        "tensor_split": "tensor_split",
    },
    names_go="in the model's YAML file",
    gpu_build="Use LocalAI's image or backend for your GPU",
)
JAN = HostApp(
    "jan",
    "Jan",
    "Load the model again, and diagnose app.log from the logs folder in Jan's data folder.",
    "names",
    {
        "gpu_layers": "GPU Layers",
        "n_ctx": "Context Size",
        "n_threads": "Threads",
        "n_batch": "Batch Size",
        "n_ubatch": "uBatch Size",
        "flash_attn": "Flash Attention",
        "cache_type_k": "KV Cache K Type",
        "cache_type_v": "KV Cache V Type",
    },
    'set "{name}" to {value}',
    "in Jan's settings for the model or for llama.cpp",
    gpu_build="Choose a backend for your GPU in Jan's settings for llama.cpp",
)
TEXT_GENERATION_WEBUI = HostApp(
    "text-generation-webui",
    "text-generation-webui",
    "Diagnose the web UI's console from the load of the model to the end of an answer.",
    "names",
    {
        "gpu_layers": "gpu-layers",
        "n_ctx": "ctx-size",
        "n_threads": "threads",
        "n_threads_batch": "threads_batch",
        "n_batch": "batch_size",
        "n_ubatch": "ubatch_size",
        "cache_type_k": "cache-type",
        "cache_type_v": "cache-type",
    },
    "set {name} to {value}",
    "in the web UI's Model tab",
    "under extra-flags in the web UI's Model tab",
    gpu_build="Use the web UI's portable build for your GPU, or run its installer again and choose the GPU",
)
LLAMAFILE = HostApp(
    "llamafile",
    "llamafile",
    "Start the llamafile with `--verbose`, and diagnose that log.",
    lacks=("fit_target", "n_cpu_moe", "--cache-ram", "--checkpoint-min-step"),
    gpu_build="Start the llamafile with --gpu nvidia or --gpu amd, which says why its GPU support does not load",
)
LEMONADE = HostApp(
    "lemonade",
    "Lemonade",
    "Start Lemonade with `--log-level debug`, load the model again, and diagnose that log.",
    flags_go="in Lemonade's --llamacpp-args",
    gpu_build="Start Lemonade with --llamacpp vulkan or --llamacpp rocm",
)
NODE_LLAMA_CPP = HostApp(
    "node-llama-cpp",
    "node-llama-cpp",
    "Pass `logLevel: LlamaLogLevel.debug` to getLlama(), and diagnose that output.",
    "names",
    {
        "gpu_layers": "gpuLayers",
        "n_ctx": "contextSize",
        "n_threads": "threads",
        "n_batch": "batchSize",
        "n_ubatch": "batchSize",
        "n_parallel": "sequences",
        "flash_attn": "flashAttention",
        "mmap": "useMmap",
        "mlock": "useMlock",
    },
    names_go="in the options of loadModel() or createContext()",
    gpu_build="Install the GPU's runtime (for CUDA, its Toolkit); `npx node-llama-cpp inspect gpu` says what it finds",
)
HOSTS = (
    OLLAMA,
    LM_STUDIO,
    KOBOLDCPP,
    LLAMA_BENCH,
    LLAMA_SWAP,
    IK_LLAMA,
    LOCAL_AI,
    JAN,
    TEXT_GENERATION_WEBUI,
    LLAMAFILE,
    LEMONADE,
    NODE_LLAMA_CPP,
)
_FORKS_FLAGS = ("rtr", "fmoe", "mla", "amb")
_BY_NAME: dict[str | None, HostApp] = {host.name: host for host in HOSTS}


def host_named(name: str | None) -> HostApp:
    return _BY_NAME.get(name, NO_HOST)


def host_of(facts: Facts, is_fork: bool = False) -> HostApp:
    """Return the program around the engine. A fork is known by its own flags, or by lines that the caller has seen."""
    is_fork = is_fork or any(name.lstrip("-") in _FORKS_FLAGS for name in facts.other)
    if is_fork and not host_named(facts.host_app).has_own_build:
        benchmark = host_named(facts.host_app).is_benchmark
        return replace(LLAMA_BENCH, lacks=IK_LLAMA.lacks) if benchmark else IK_LLAMA
    return host_named(facts.host_app or facts.launcher)
