"""What each front end does when the user says nothing."""

from typing import Any

from perfdoctor.settings.command import Command
from perfdoctor.settings.programs import OLD_NAMES, stem

_EVERYWHERE = {"cache_type_k": "f16", "cache_type_v": "f16", "kv_offload": True, "split_mode": "layer"}
_SAMPLERS = {"top_k": 40, "top_p": 0.95, "min_p": 0.05, "presence_penalty": 0.0, "frequency_penalty": 0.0}
_SAMPLERS |= {"dry_multiplier": 0.0, "n_probs": 0, "grammar": False}


def load_defaults(command: Command, logical_cpus: int | None, physical_cores: int | None) -> dict[str, Any]:
    half = {"n_threads": logical_cpus and max(logical_cpus // 2, 1), "n_threads_batch": logical_cpus}
    threads = {"n_threads": physical_cores} if command.about.is_binary else half
    return _unchanged(command, {**_EVERYWHERE, **command.about.defaults, **threads})


def sampler_defaults(command: Command) -> dict[str, Any]:
    return {"repeat_penalty": None, **_unchanged(command, {**_SAMPLERS, **command.about.sampler_defaults})}


def _unchanged(command: Command, defaults: dict[str, Any]) -> dict[str, Any]:
    """`main` and `server` span the years in which the batch size and the repeat penalty changed."""
    is_old = bool(command.program) and stem(command.program[0]) in OLD_NAMES
    changed = ("n_batch", "n_ubatch", "repeat_penalty") if is_old else ()
    return {name: value for name, value in defaults.items() if name not in changed}
