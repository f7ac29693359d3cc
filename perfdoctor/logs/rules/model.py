"""The model: its file, and what its header says."""

import re

from perfdoctor.logs.model_load import LoadStage, ModelLoad
from perfdoctor.logs.rules.rule import INT, NUMBER, SIZE, Match, mib, parameters_in, rule
from perfdoctor.record.model import SHAPE_KEYS

_SIZES = {
    "block_count": "n_layer",
    "embedding_length": "n_embd",
    "context_length": "n_ctx_train",
    "expert_count": "n_expert",
    "vocab_size": "n_vocab",
}
# What the loader prints of the header. Unlike the header's own lines, these hold whole lists.
_PRINTED = {
    "n_head": "attention.head_count",
    "n_head_kv": "attention.head_count_kv",
    "n_embd_head_k": "attention.key_length",
    "n_embd_head_v": "attention.value_length",
    "n_embd_head_k_swa": "attention.key_length_swa",
    "n_embd_head_v_swa": "attention.value_length_swa",
    "n_embd_head_k_mla": "attention.key_length_mla",
    "n_swa": "attention.sliding_window",
    "n_ff": "feed_forward_length",
    "n_ff_exp": "expert_feed_forward_length",
    "n_expert_used": "expert_used_count",
    "n_layer_dense_lead": "leading_dense_block_count",
    "n_layer_all": "block_count",
    "n_layer_nextn": "nextn_predict_layers",
    "ssm_d_conv": "ssm.conv_kernel",
    "ssm_d_inner": "ssm.inner_size",
    "ssm_d_state": "ssm.state_size",
    "ssm_n_group": "ssm.group_count",
}
_KEY_IN_HEADER = r"- kv \d{1,4}: [\w-]{1,30}\."
_LAST_WORDS = " ".join(key.rpartition(".")[2] for key in SHAPE_KEYS)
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
    LoadStage.MODEL,
    "model",
    differs=lambda load, _: load.stage > LoadStage.MODEL,
)
def _loader(load: ModelLoad, found: Match) -> None:
    read_path(load, found[1])


@rule(
    "loading",
    r"(?:llama\.cpp|llama_model_load): loading model from '?([^']{1,500})|load_model: loading model '([^']{1,500})'",
    LoadStage.MODEL,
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
    load.aside = load.stage > LoadStage.MODEL or "model" not in load.keys


@rule(
    "n_layer n_embd n_vocab n_expert n_ctx_train",
    rf"{_FROM_THE_HEADER}(n_(?:layer|embd|vocab|expert|ctx_train)) = ({INT})",
    LoadStage.MODEL,
)
def _size(load: ModelLoad, found: Match) -> None:
    load.set(found[1], int(found[2]))


@rule(_LAST_WORDS, rf"{_KEY_IN_HEADER}({'|'.join(map(re.escape, SHAPE_KEYS))}) [ui]\d\d = ({INT})", LoadStage.MODEL)
def _size_in_metadata(load: ModelLoad, found: Match) -> None:
    if found[1] in _SIZES:
        load.set(_SIZES[found[1]], int(found[2]))
    else:
        load.facts.metadata[found[1]] = int(found[2])


@rule(
    "sliding_window_pattern",
    rf"{_KEY_IN_HEADER}attention\.sliding_window_pattern arr\[bool,{INT}\] = \[((?:true, ){{1,12}})false",
    LoadStage.MODEL,
)
def _window_period(load: ModelLoad, found: Match) -> None:
    """The list is cut short, but its start shows the period."""
    load.facts.metadata["attention.sliding_window_pattern"] = found[1].count("true") + 1


@rule(
    " ".join(_PRINTED),
    rf"{_FROM_THE_HEADER}({'|'.join(_PRINTED)}) = (?:({INT})|\[({INT}(?:, {INT}){{1,511}})\])",
    LoadStage.MODEL,
)
def _printed_size(load: ModelLoad, found: Match) -> None:
    if found[3]:
        load.facts.metadata[_PRINTED[found[1]]] = [int(each) for each in found[3].split(",")]
    elif int(found[2]):
        load.facts.metadata[_PRINTED[found[1]]] = int(found[2])


@rule("params size", rf"{_FROM_THE_HEADER}model (?:params|size) = ({NUMBER} [KMBT])$", LoadStage.MODEL)
def _parameters(load: ModelLoad, found: Match) -> None:
    load.facts.parameters = parameters_in(found[1])


@rule("type", rf"{_FROM_THE_HEADER}model type = ((?:\d{{1,4}}(?:\.\d)?B[.-])?A\d{{1,3}}(?:\.\d)?B)\b", LoadStage.MODEL)
def _size_of_a_mixture(load: ModelLoad, found: Match) -> None:
    load.facts.size_label = found[1]


@rule("arr", rf"tokenizer\.ggml\.tokens arr\[str,({INT})\]", LoadStage.MODEL)
def _vocabulary(load: ModelLoad, found: Match) -> None:
    load.set("n_vocab", int(found[1]))


@rule(
    "arch architecture",
    rf"(?:{_FROM_THE_HEADER}arch|general\.architecture str) = (?!clip)([\w.-]{{1,40}})",
    LoadStage.MODEL,
)
def _architecture(load: ModelLoad, found: Match) -> None:
    load.set("architecture", found[1])


@rule("general", rf"{_FROM_THE_HEADER}general\.name = (?!n/a)(.{{1,120}})", LoadStage.MODEL)
def _name(load: ModelLoad, found: Match) -> None:
    load.set("model_name", found[1])


@rule(
    "ftype file",
    rf"{_FROM_THE_HEADER}(?:model ftype|ftype|file type) = (?:\d{{1,4}} \()?"
    rf"(?:mostly |all )?(\w{{2,12}}(?: - \w{{1,8}})?)",
    LoadStage.MODEL,
)
def _quantisation(load: ModelLoad, found: Match) -> None:
    load.set("quantisation", quantisation(found[1]))


@rule("size", rf"{_FROM_THE_HEADER}(?:model|file) size = (?![\d.]{{1,9}} ?B\b){SIZE}", LoadStage.MODEL)
def _weights(load: ModelLoad, found: Match) -> None:
    load.set("model_mib", mib(found))


def quantisation(printed: str) -> str:
    """Q4_K_M for "Q4_K - Medium"."""
    kind, _, size = printed.partition(" - ")
    return f"{kind}_{size[0]}" if size in ("Small", "Medium", "Large") else kind
