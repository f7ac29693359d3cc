"""A fix in the words of a program that embeds llama.cpp."""

from typing import Any

from perfdoctor.settings.dialects.binaries import ALL_LAYERS
from perfdoctor.settings.dialects.values import as_word
from perfdoctor.settings.hosts import HostApp
from perfdoctor.settings.table import TABLE, Setting

_KOBOLD_CACHE_LEVELS = {"f16": 0, "q8_0": 1, "q4_0": 2}


def spell_for_app(app: HostApp, name: str, value: Any) -> str | None:
    """Return a setting in the program's own words, or None where it is not known to have any for it."""
    if name not in TABLE:
        return None
    setting = TABLE[name]
    is_all = name in ("gpu_layers", "n_cpu_moe") and isinstance(value, int) and value < 0
    match app.dialect:
        case "labels":
            return _lm_studio(setting, "the maximum" if is_all else value)
        case "switches":
            return _koboldcpp(setting, ALL_LAYERS if is_all else value)
    if name not in app.names:
        return None
    if value is None:
        return f"reset {app.names[name]}"
    return app.form.format(name=app.names[name], value=as_word(ALL_LAYERS if is_all else value))


def _koboldcpp(setting: Setting, value: Any) -> str | None:
    flag = setting.koboldcpp
    if setting.name.startswith("cache_type") and (value or "f16") in _KOBOLD_CACHE_LEVELS:
        return f"--quantkv {_KOBOLD_CACHE_LEVELS[value or 'f16']}"
    if setting.name == "split_mode" and value in (None, "layer"):
        return "remove rowsplit"
    if not flag:
        return None
    if value is None or (setting.kind == "bool" and value == setting.neutral):
        return f"remove {flag}" + (" (or lowvram after --usecublas)" if setting.name == "kv_offload" else "")
    if setting.kind == "bool":
        return flag
    return f"{flag} {str(value).replace(',', ' ') if setting.name == 'tensor_split' else value}"


def _lm_studio(setting: Setting, value: Any) -> str | None:
    if not setting.lm_studio:
        return None
    if isinstance(value, bool):
        return f'turn "{setting.lm_studio}" {"on" if value else "off"}'
    return f'reset "{setting.lm_studio}"' if value is None else f'set "{setting.lm_studio}" to {value}'
