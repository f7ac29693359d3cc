"""The settings in effect for a model, from Ollama's API and variables. Its log, where there is one, knows better."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from perfdoctor.engines.ollama.client import Loaded, Shown, typed
from perfdoctor.engines.ollama.session import Session
from perfdoctor.record.facts import Buffer, Facts, Origin
from perfdoctor.record.units import MIB
from perfdoctor.settings.descriptions import OLLAMA
from perfdoctor.settings.dialects.ollama_options import LOAD_OPTIONS, RUNS_LLAMA_SERVER, read_options, release
from perfdoctor.settings.environment import of_ollama

_SAMPLERS = {"temperature": 0.8, "top_k": 40, "top_p": 0.9, "min_p": 0, "presence_penalty": 0, "frequency_penalty": 0}
_NO_PENALTY_FROM = (0, 32, 10)


@dataclass
class Served:
    """One model of one server."""

    name: str
    version: str | None  # Ollama's
    shown: Shown
    loaded: Loaded | None = None
    sent: dict[str, Any] = field(default_factory=dict)  # the fields of the latest request


def facts_of_session(session: Session, variables: Mapping[str, str], logged: Facts) -> Facts:
    model = Served(session.name, session.version, session.shown, session.loaded, session.sent)
    return replace(facts_of_model(model, variables, logged), activity=copy.deepcopy(session.activity))


def facts_of_model(model: Served, variables: Mapping[str, str], logged: Facts) -> Facts:
    told = model_facts(model.name, model.shown)
    own = {**model.shown.parameters, **model.sent.get("options", {})}
    defaults = {**_SAMPLERS, "repeat_penalty": 1.0 if release(model.version) >= _NO_PENALTY_FROM else 1.1}
    defaults |= {"num_batch": 512} if release(model.version) < RUNS_LLAMA_SERVER else {}
    if model.loaded and model.loaded.context:
        defaults["num_ctx"] = model.loaded.context
    _fill(told, defaults, "default")
    _fill(told, {**variables, "num_ctx": variables.get("OLLAMA_CONTEXT_LENGTH")}, "flag")
    _fill(told, model.shown.parameters, "flag")
    _fill(told, model.sent.get("options", {}), "request")
    if context := (model.loaded and model.loaded.context) or told.n_ctx:
        told.n_ctx = context * (logged.n_parallel or told.n_parallel or 1)
    if model.loaded and not (logged.buffers and model.loaded.size_vram):
        place(told, model.loaded)
    # Whatever its runner was started with, the samplers come with each request.
    samplers = {name: getattr(told, name) for name in (*_SAMPLERS, "repeat_penalty")}
    facts = logged.over(told)
    for name, value in samplers.items():
        setattr(facts, name, value)
        facts.origin[name] = told.origin.get(name, "default")
    # Its runner's line has a flag for each setting, whether or not anyone chose it.
    facts.origin |= {name: told.origin.get(name, "log") for name, origin in logged.origin.items() if origin == "flag"}
    facts.front_end, facts.host_app, facts.model_name, facts.command = OLLAMA.kind, "ollama", model.name, None
    facts.host_version = model.version
    facts.host_settings = of_ollama(variables) | {name: str(own[name]) for name in sorted(LOAD_OPTIONS & own.keys())}
    if "keep_alive" in model.sent:
        facts.host_settings["keep_alive"] = str(model.sent["keep_alive"])
    return facts


def model_facts(name: str, shown: Shown) -> Facts:
    family = typed(shown.info, "general.architecture", str)
    keys = {"n_layer": "block_count", "n_embd": "embedding_length", "n_vocab": "vocab_size"}
    keys |= {"n_expert": "expert_count", "n_ctx_train": "context_length"}
    shape: dict[str, Any] = {fact: typed(shown.info, f"{family}.{key}", int) or None for fact, key in keys.items()}
    return Facts(model_name=name, architecture=family, quantisation=shown.quantisation, **shape)


def _fill(facts: Facts, options: Mapping[str, Any], origin: Origin) -> None:
    for name, value in read_options(options).items():
        setattr(facts, name, value)
        facts.origin[name] = origin


def place(facts: Facts, loaded: Loaded) -> None:
    """The API gives only the bytes on the GPU, so the layers are their share of them."""
    if not loaded.size_vram or not loaded.size:
        facts.layers_offloaded = 0 if loaded.size else None
        return
    sizes = {"GPU": loaded.size_vram, "CPU": loaded.size - loaded.size_vram}
    facts.buffers = [Buffer(device, "model", size / MIB) for device, size in sizes.items() if size > 0]
    if facts.n_layer:
        facts.layers_total = facts.n_layer + 1
        facts.layers_offloaded = int(facts.layers_total * min(1.0, loaded.size_vram / loaded.size))
        facts.quotes["layers_offloaded"] = [f"ollama ps: {loaded.size_vram / loaded.size:.0%} of it is on the GPU"]
