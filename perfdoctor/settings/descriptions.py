"""Each front end, described once. Other code asks its description, and never tests its name."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from perfdoctor.record.facts import EngineKind


@dataclass(frozen=True)
class Description:
    kind: EngineKind
    title: str  # as a sentence names it
    source: Literal["started", "url", "log"] = "started"  # how perfdoctor comes by its figures
    adapter: str = ""  # "module:callable" in engines/adapters, which takes a Command and gives an Engine

    # How its line is recognised.
    programs: tuple[str, ...] = ()  # the usual name first
    old_program: str = ""  # its name before June 2024
    subcommands: tuple[str, ...] = ()  # of the single `llama` binary, the usual one first
    module: str = ""  # after `python -m`
    image_words: str = ""  # a pattern for a word of a container's entry point

    # Where a user sets what needs a load: llama.cpp's flags and LLAMA_ARG_ variables; keywords of Llama(); the
    # same keywords as keys, which are flags, variables and entries of a config; or Ollama's options and variables.
    dialect: Literal["flags", "keywords", "keys", "options"] | None = None
    model_key: str = "model"
    config_variable: str = ""
    key_variable: str = ""
    workload_variables: tuple[str, ...] = ()  # a measurement replaces these with its own
    defaults: Mapping[str, Any] = field(default_factory=dict)  # one that has changed over time is left out
    sampler_defaults: Mapping[str, Any] = field(default_factory=dict)

    # How a request reaches it, and in whose spelling.
    asked_by: Literal["flags", "call", "http"] = "http"
    request_dialect: Literal["llama.cpp", "binding", "openai", "options"] = "openai"
    own_fields: tuple[str, ...] = ()  # beyond those of its request dialect
    ready_path: str = ""  # answers 200 once the model is loaded

    # How it behaves, and what to tell its user.
    keeps_threads: bool = False  # between two graphs, even without OpenMP
    one_token_a_chunk: bool = False
    all_layers: str = ""  # what puts the layers on the GPU, where by default none is
    for_a_full_log: str = ""

    @property
    def is_binary(self) -> bool:
        return self.dialect == "flags"

    @property
    def is_binding(self) -> bool:
        return self.dialect in ("keywords", "keys")

    @property
    def is_server(self) -> bool:
        """One that perfdoctor can start."""
        return bool(self.ready_path)

    @property
    def changes_per_request(self) -> bool:
        """Whether a sampler can differ from one request to the next. Every other change needs a load."""
        return self.asked_by != "flags"


_BINARY = {"n_batch": 2048, "n_ubatch": 512, "mlock": False, "logits_all": False}
_BINDING = {"gpu_layers": 0, "n_batch": 512, "n_ubatch": 512, "flash_attn": False, "mmap": True}
_SAMPLERS = {"temperature": 0.8, "repeat_penalty": 1.0}

LLAMA_CLI = Description(
    "llama-cli",
    "llama-cli",
    adapter="llama_cli:open_cli",
    programs=("llama-cli", "llama-completion"),
    old_program="main",
    subcommands=("cli", "client", "completion", "complete"),
    image_words="llama-cli|llama-completion|main|cli|client|completion|complete|--run|--run-legacy",
    dialect="flags",
    workload_variables=("LLAMA_ARG_N_PREDICT",),
    defaults=_BINARY,
    sampler_defaults=_SAMPLERS,
    asked_by="flags",
    request_dialect="llama.cpp",
    keeps_threads=True,
)
LLAMA_SERVER = Description(
    "llama-server",
    "llama-server",
    adapter="llama_server:LlamaServer",
    programs=("llama-server",),
    old_program="server",
    subcommands=("serve", "server"),
    image_words="llama-server|server|serve|--server",
    dialect="flags",
    key_variable="LLAMA_API_KEY",
    workload_variables=("LLAMA_ARG_N_PREDICT", "LLAMA_ARG_HOST", "LLAMA_ARG_PORT", "LLAMA_ARG_API_PREFIX"),
    defaults=_BINARY,
    sampler_defaults=_SAMPLERS,
    request_dialect="llama.cpp",
    ready_path="/health",  # it lists its model while still loading it
)
PYTHON = Description(
    "python",
    "Llama()",
    adapter="binding:Binding",
    dialect="keywords",
    model_key="model_path",
    defaults={**_BINDING, "n_ctx": 512, "mlock": False, "logits_all": False},
    sampler_defaults={"repeat_penalty": 1.0},  # its temperature differs between chat and completion
    asked_by="call",
    request_dialect="binding",
    own_fields=("typical_p", "tfs_z"),
    all_layers="n_gpu_layers=-1",
    for_a_full_log="Pass `verbose=True` to Llama() and keep standard error.",
)
PYTHON_SERVER = Description(
    "python-server",
    "llama_cpp.server",
    adapter="python_server:PythonServer",
    module="llama_cpp.server",
    image_words=r"llama_cpp\.server(\.app:\w+)?",
    dialect="keys",
    config_variable="CONFIG_FILE",
    key_variable="API_KEY",
    workload_variables=("HOST", "PORT"),
    defaults={**_BINDING, "n_ctx": 2048, "state_cache": False, "mlock": True, "logits_all": True},
    sampler_defaults={**_SAMPLERS, "repeat_penalty": 1.1},
    request_dialect="binding",
    own_fields=("min_tokens",),
    ready_path="/v1/models",  # it has no /health, but listens only once loaded
    one_token_a_chunk=True,
    all_layers="--n_gpu_layers -1",
    for_a_full_log="Start the server with `--verbose true` and keep standard error.",
)
OLLAMA = Description(
    "ollama",
    "Ollama",
    adapter="ollama:open_ollama",
    image_words="ollama",
    dialect="options",
    request_dialect="options",
    ready_path="/api/version",  # it loads a model only when asked for one
)
# A URL's defaults are known only when it is given a config, and only the Python server has one.
ENDPOINT = Description(
    "endpoint",
    "the server",
    source="url",
    adapter="endpoint:Endpoint",
    defaults=PYTHON_SERVER.defaults,
    sampler_defaults=PYTHON_SERVER.sampler_defaults,
)
LOG = Description("log", "the program", source="log")

DESCRIPTIONS = (LLAMA_CLI, LLAMA_SERVER, PYTHON, PYTHON_SERVER, OLLAMA, ENDPOINT, LOG)
_BY_KIND: dict[str | None, Description] = {description.kind: description for description in DESCRIPTIONS}


def about(kind: str | None) -> Description:
    """Of a front end that is not known, as little is assumed as of a log's."""
    return _BY_KIND.get(kind, LOG)


def named_in(text: str) -> EngineKind | None:
    """The front end whose program this text names."""
    named = (each for each in DESCRIPTIONS for program in each.programs if re.search(program + "(?![a-z])", text))
    return next((each.kind for each in named), None)
