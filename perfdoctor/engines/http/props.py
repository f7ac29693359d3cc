"""Facts from a running server's /props and /v1/models."""

import re
from typing import Any
from urllib.parse import quote

from perfdoctor.record.facts import SAMPLER_SETTINGS, Facts

_OWNERS = {"library": "ollama", "organization_owner": "lm-studio", "koboldcpp": "koboldcpp"}
_WHOLE_NUMBERS = ("top_k", "n_probs")


def model_meant(models: Any, named: str | None = None) -> Any:
    """The entry of /v1/models. A router lists what it could load too, and a proxy may list Ollama's cloud models."""
    listed = [each for each in _typed(models, "data", list) or [] if isinstance(each, dict)]
    if named:
        return next((each for each in listed if named in (each.get("id"), *(_typed(each, "aliases", list) or []))), {})
    local = [each for each in listed if not re.search(r":(.*-)?cloud\Z", _typed(each, "id", str) or "")]
    return min(local, key=lambda each: _status(each) not in (None, "loaded"), default={})


def props_path(model: Any) -> str:
    """A router's own /props holds dummy values."""
    return f"/props?model={quote(str(model.get('id')), safe='')}" if _status(model) else "/props"


def left_to_choose(models: Any) -> list[str]:
    """The models among which the user must choose: a router has several, and has loaded none."""
    listed = _typed(models, "data", list) or []
    model = model_meant(models)
    is_open = not model or (len(listed) > 1 and _status(model) not in (None, "loaded"))
    return [name for each in listed if (name := _typed(each, "id", str))] if is_open else []


def _status(model: Any) -> Any:
    return _typed(_typed(model, "status", dict), "value", str)


def facts_from_props(props: Any, models: Any, named: str | None = None) -> Facts:
    model = model_meant(models, named) or model_meant(models)
    settings = _typed(props, "default_generation_settings", dict)
    meta, owner = _typed(model, "meta", dict), _typed(model, "owned_by", str)
    facts = Facts(
        front_end="llama-server" if settings or owner == "llamacpp" else "python-server" if owner == "me" else None,
        host_app=_OWNERS.get(owner),
        model_name=_typed(model, "id", str),
        model_path=_typed(props, "model_path", str),
        n_ctx=_typed(settings, "n_ctx", int) or None,
        n_parallel=_typed(props, "total_slots", int),
        n_vocab=_typed(meta, "n_vocab", int),
        n_embd=_typed(meta, "n_embd", int),
        n_ctx_train=_typed(meta, "n_ctx_train", int),
        model_mib=(_typed(meta, "size", int) or 0) / 2**20 or None,
    )
    if build := re.fullmatch(r"b(\d{1,9})-(\w+)", _typed(props, "build_info", str) or ""):
        # A low number counts the commits of a shallow clone.
        facts.build, facts.commit = int(build[1]) if int(build[1]) >= 1000 else None, build[2]
    sampler = _typed(settings, "params", dict) or settings
    for name in SAMPLER_SETTINGS:
        value = _typed(sampler, name, int) if name in _WHOLE_NUMBERS else _typed(sampler, name, float, int)
        if value is not None and name != "grammar":
            setattr(facts, name, round(value, 6))  # they come widened from 32 bits
            facts.origin[name] = "log"
    return facts


def with_props(known: Facts, told: Facts) -> Facts:
    """/props tells the context of one slot, where a flag or a log tells that of all. Having no origin marks it."""
    facts = told.over(known)
    if told.n_ctx:
        facts.origin = {name: origin for name, origin in facts.origin.items() if name != "n_ctx"}
    return facts


def _typed(holder: Any, key: str, *kinds: type) -> Any:
    value = holder.get(key) if isinstance(holder, dict) else None
    return value if type(value) in kinds else None
