"""The model: its file, and what its header says."""

import re

from perfdoctor.logs.model_load import ModelLoad, Stage
from perfdoctor.logs.rules.rule import INT, SIZE, Match, mib, rule

_SIZES = {
    "block_count": "n_layer",
    "embedding_length": "n_embd",
    "context_length": "n_ctx_train",
    "expert_count": "n_expert",
    "vocab_size": "n_vocab",
}
# Where Ollama keeps its models tells how it was installed.
_STORES = {
    "/usr/share/ollama/": "systemd",
    "/var/lib/ollama/": "systemd",
    "/root/.ollama/": "docker",
    "/var/snap/": "snap",
}
_FROM_THE_HEADER = r"(?:print_info|print_meta|model_load(?:_internal)?): "


def read_path(load: ModelLoad, path: str) -> None:
    load.set("model_path", path)
    read_platform(load, path)


def read_platform(load: ModelLoad, path: str) -> None:
    if launcher := next((name for start, name in _STORES.items() if path.startswith(start)), None):
        load.hint("launcher", launcher)
    if re.match(r"/mnt/[a-z]/", path):
        load.set("platform", "wsl")
    elif re.match(r"[A-Za-z]:[\\/]|\.{1,2}\\", path):
        load.hint("platform", "windows")
    elif path.startswith(("/Users/", "/Volumes/")):
        load.hint("platform", "macos")
    elif path.startswith(("/home/", "/root/", "/usr/share/")):
        load.hint("platform", "linux")


@rule(
    "meta",
    r"^(?!clip).{0,60}loaded meta data with \d.{0,60}? tensors from (.{1,500}?)(?: \(version|$)",
    Stage.MODEL,
    "model",
    differs=lambda load, _: load.stage > Stage.MODEL,
)
def _loader(load: ModelLoad, found: Match) -> None:
    read_path(load, found[1])


@rule(
    "loading",
    r"(?:llama\.cpp|llama_model_load): loading model from '?([^']{1,500})|load_model: loading model '([^']{1,500})'",
    Stage.MODEL,
    "loading",
    differs=lambda load, _: not load.aside,
)
def _loading(load: ModelLoad, found: Match) -> None:
    read_path(load, (found[1] or found[2]).strip())
    clock = load.scheduler.clock
    now = clock.now()
    # A process that has only just started has kept its user waiting since then.
    load.began = clock.started if now is not None and clock.started is not None and "threads" in load.keys else now


@rule("vocab", r"vocab only - skipping tensors")
def _vocabulary_only(load: ModelLoad, found: Match) -> None:
    load.keys.add("vocabulary")


@rule("draft", r"loading draft model '([^']{1,500})'")
def _draft(load: ModelLoad, found: Match) -> None:
    load.set("draft_model", found[1])
    load.aside = load.stage > Stage.MODEL or "model" not in load.keys


@rule(
    "n_layer n_embd n_vocab n_expert n_ctx_train",
    rf"{_FROM_THE_HEADER}(n_(?:layer|embd|vocab|expert|ctx_train)) = ({INT})",
    Stage.MODEL,
)
def _size(load: ModelLoad, found: Match) -> None:
    load.set(found[1], int(found[2]))


@rule(" ".join(_SIZES), rf"- kv \d{{1,4}}: [\w-]{{1,30}}\.({'|'.join(_SIZES)}) [ui]\d\d = ({INT})", Stage.MODEL)
def _size_in_metadata(load: ModelLoad, found: Match) -> None:
    load.set(_SIZES[found[1]], int(found[2]))


@rule("arr", rf"tokenizer\.ggml\.tokens arr\[str,({INT})\]", Stage.MODEL)
def _vocabulary(load: ModelLoad, found: Match) -> None:
    load.set("n_vocab", int(found[1]))


@rule(
    "arch architecture",
    rf"(?:{_FROM_THE_HEADER}arch|general\.architecture str) = (?!clip)([\w.-]{{1,40}})",
    Stage.MODEL,
)
def _architecture(load: ModelLoad, found: Match) -> None:
    load.set("architecture", found[1])


@rule("general", rf"{_FROM_THE_HEADER}general\.name = (?!n/a)(.{{1,120}})", Stage.MODEL)
def _name(load: ModelLoad, found: Match) -> None:
    load.set("model_name", found[1])


@rule(
    "ftype file",
    rf"{_FROM_THE_HEADER}(?:model ftype|ftype|file type) = (?:\d{{1,4}} \()?"
    rf"(?:mostly |all )?(\w{{2,12}}(?: - \w{{1,8}})?)",
    Stage.MODEL,
)
def _quantisation(load: ModelLoad, found: Match) -> None:
    load.set("quantisation", quantisation(found[1]))


@rule("size", rf"{_FROM_THE_HEADER}(?:model|file) size = (?![\d.]{{1,9}} ?B\b){SIZE}", Stage.MODEL)
def _weights(load: ModelLoad, found: Match) -> None:
    load.set("model_mib", mib(found))


def quantisation(printed: str) -> str:
    """Q4_K_M for "Q4_K - Medium"."""
    kind, _, size = printed.partition(" - ")
    return f"{kind}_{size[0]}" if size in ("Small", "Medium", "Large") else kind
