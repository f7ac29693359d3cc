"""Settings that the log shows to be in effect."""

from perfdoctor.logs.model_load import LoadStage, ModelLoad
from perfdoctor.logs.rules.rule import INT, NUMBER, Match, count_hints, counts, fields, integer, number, rule, switch

_CONTEXT = r"(?:^|context\w{0,12}: |from_model: )"
_SAMPLER = "top_k top_p min_p temp repeat_penalty presence_penalty frequency_penalty dry_multiplier"

rule("n_ctx", rf"model_load(?:_internal)?: n_ctx = (?P<n_ctx>{INT})", LoadStage.MODEL)(counts)
rule(
    "n_ctx",
    rf"{_CONTEXT}n_ctx = (?P<n_ctx>{INT})(?!,)",
    LoadStage.CONTEXT,
    "context",
    differs=lambda load, _: any(each.kind != "model" and each.kind != "output" for each in load.facts.buffers),
)(counts)
rule("n_batch", rf"{_CONTEXT}n_batch = (?P<n_batch>{INT})", LoadStage.CONTEXT)(counts)
rule("n_ubatch", rf"{_CONTEXT}n_ubatch = (?P<n_ubatch>{INT})", LoadStage.CONTEXT)(counts)
rule("n_seq_max", rf"{_CONTEXT}n_seq_max = (?P<n_parallel>{INT})", LoadStage.CONTEXT)(counts)
rule("reduced", rf"context size reduced from {INT} to (?P<n_ctx>{INT})")(counts)
rule("n_batch", rf"[gG]enerate: n_ctx = (?P<n_ctx>{INT}), n_batch = (?P<n_batch>{INT})")(count_hints)
rule("n_slots n_parallel", rf"(?:n_slots ?= ?|(?:setting|using) n_parallel = )(?P<n_parallel>{INT})")(count_hints)
rule("n_ctx_train", rf"n_ctx\w{{0,8}} \({INT}\) [<>] n_ctx_train \((?P<n_ctx_train>{INT})\)")(count_hints)
rule("user", rf"n_gpu_layers already set by user to (?P<gpu_layers>{INT})")(count_hints)
rule("margin target", rf"(?:fulfill margin|free memory target) of (?P<fit_target>{INT}) MiB")(count_hints)


@rule("n_ctx_slot released", rf"(?:n_ctx_slot ?= ?|slot released \|.{{0,120}} n_ctx=)({INT})")
def _slot_context(load: ModelLoad, found: Match) -> None:
    # Slots share out the context unless their cache is unified.
    if load.facts.n_ctx is None and (load.facts.n_parallel in (None, 1) or "kv_unified = 'true'" in found.string):
        load.set("n_ctx", int(found[1]))


@rule("flash_attn", rf"{_CONTEXT}flash_attn = (\w{{1,8}})", LoadStage.CONTEXT)
def _flash_attention(load: ModelLoad, found: Match) -> None:
    if (value := switch(found[1])) is not None:
        load.set("flash_attn", value)


@rule("Flash", r"Flash Attention (?:was auto, set to |not supported, set to )?(enabled|disabled)", LoadStage.CONTEXT)
def _flash_attention_resolved(load: ModelLoad, found: Match) -> None:
    load.set("flash_attn", found[1] == "enabled")


@rule("flash_attn", r"flash_attn .{1,60} - forcing off")
def _flash_attention_refused(load: ModelLoad, found: Match) -> None:
    load.set("flash_attn", False)


@rule("kv_size", r"kv_size = \d{1,9}, offload = (\d)", LoadStage.CONTEXT)
def _kv_offload(load: ModelLoad, found: Match) -> None:
    load.set("kv_offload", found[1] == "1")


@rule("SWA", r"using full-size SWA cache", LoadStage.CONTEXT)
def _swa_full(load: ModelLoad, found: Match) -> None:
    load.set("swa_full", True)


@rule("mlock VirtualLock", r"failed to (mlock|VirtualLock) \d")
def _mlock(load: ModelLoad, found: Match) -> None:
    load.set("mlock", True)
    if found[1] == "VirtualLock":
        load.hint("platform", "windows")


@rule("_create_completion", r"_create_completion: cache (?:hit|miss|save)")
def _state_cache(load: ModelLoad, found: Match) -> None:
    load.set("state_cache", True)


@rule(_SAMPLER, rf"\b({_SAMPLER.replace(' ', '|')}) = (-?{NUMBER})(?=,| |$)", own=False)
def _sampler(load: ModelLoad, found: Match) -> None:
    # llama.cpp prints several to a line; one alone is somebody's code.
    if found.string.count(" = ") > 2:
        name, value = found[1], float(found[2])
        load.set("temperature" if name == "temp" else name, int(value) if name == "top_k" else value)


@rule("request_fields", r"^request_fields: \w", own=False)
def _request(load: ModelLoad, found: Match) -> None:
    for name, text in fields(found.string).items():
        if name in ("grammar", "cache_prompt"):
            load.set(name, switch(text), "request")
        elif name in ("top_k", "n_probs"):
            load.set(name, integer(text), "request")
        elif name in _SAMPLER.split() or name == "temperature":
            load.set(name, number(text), "request")
