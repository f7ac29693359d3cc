"""LM Studio's own lines around llama.cpp's."""

from perfdoctor.logs.model_load import LoadStage, ModelLoad
from perfdoctor.logs.rules.rule import INT, Match, rule


@rule("Studio GgmlThreadpools lmstudio", r"\[LM [Ss][Tt][Uu]|^GgmlThreadpools: |[\\/]\.?lmstudio[\\/]extensions")
def _lm_studio(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "lm-studio")


@rule("Configuration", r"\[LM Studio\] GPU Configuration", LoadStage.START, "host")
def _lm_studio_load(load: ModelLoad, found: Match) -> None:
    load.set("host_app", "lm-studio")


@rule("Offload", rf"Num Offload Layers: (max|{INT})")
def _lm_studio_layers(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "lm-studio")
    load.set("gpu_layers", -1 if found[1] == "max" else int(found[1]))


@rule("LlamaV", rf"LlamaV\d::load config: n_parallel=({INT}) n_ctx=({INT})")
def _lm_studio_context(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "lm-studio")
    load.hint("n_parallel", int(found[1]))
    load.hint("n_ctx", int(found[2]))


@rule("Expert", rf"Num CPU Expert Layers: (max|{INT})")
def _lm_studio_experts(load: ModelLoad, found: Match) -> None:
    load.set("n_cpu_moe", -1 if found[1] == "max" else int(found[1]))


@rule("Offload", r"Offload KV Cache to GPU: (ON|OFF)")
def _lm_studio_cache(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "lm-studio")
    load.set("kv_offload", found[1] == "ON")


@rule("adjusted", rf"GPU offload layers was adjusted from '(max|{INT})' to '({INT})' to respect the strict")
def _lm_studio_cap(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "lm-studio")
    load.set("gpu_layers", int(found[2]))
