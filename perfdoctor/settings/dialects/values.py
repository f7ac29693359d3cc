"""A setting's value, from whatever the user wrote and into the binding's numbers."""

import math
import re
from typing import Any

from perfdoctor.record.errors import UserError
from perfdoctor.settings.table import Setting

_TRUTH = dict.fromkeys(("1", "on", "t", "true", "y", "yes", "enabled"), True)
_TRUTH |= dict.fromkeys(("0", "off", "f", "false", "n", "no", "disabled"), False)

_CACHE_TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7, "q8_0": 8, "iq4_nl": 20, "bf16": 30}
ENUMS = {
    "cache_type_k": _CACHE_TYPES,
    "cache_type_v": _CACHE_TYPES,
    "split_mode": {"none": 0, "layer": 1, "row": 2, "tensor": 3},
    "numa": {"distribute": 1, "isolate": 2, "numactl": 3, "mirror": 4},
}


def truth(value: Any) -> bool | None:
    return _TRUTH.get(str(value).strip().lower())


def number(value: Any) -> float | None:
    try:
        result = float(value)
    except (TypeError, ValueError, OverflowError):
        return None
    return result if math.isfinite(result) else None


def typed(setting: Setting, value: Any) -> Any:
    """None for what is no value of this setting: `auto`, `$(nproc)`, a typo."""
    if value is None:
        return None
    if setting.kind == "bool":
        return truth(value)
    if setting.kind == "text":
        return str(value)
    found = number(value)
    return int(found) if found is not None and setting.kind == "int" else found


def from_binding(setting: Setting, value: Any) -> Any:
    if setting.name in ENUMS:
        code = number(value)
        code = truth(value) if code is None else code
        return next((name for name, known in ENUMS[setting.name].items() if known == code), None)
    if setting.name == "tensor_split" and value is not None:
        parts = value if isinstance(value, list | tuple) else str(value).strip("[]").split(",")
        shares = [number(part) for part in parts]
        return None if None in shares else ",".join(f"{share:g}" for share in shares) or None
    return typed(setting, value)


def for_binding(setting: Setting, value: Any) -> Any:
    if setting.name in ENUMS:
        known = ENUMS[setting.name]
        if value not in known:
            raise UserError(f"llama-cpp-python has no {setting.keyword} {value!r}. Use one of: {', '.join(known)}.")
        return True if value == "distribute" else known[value]
    if setting.name == "tensor_split":
        shares = [number(part) for part in re.split("[,/]", str(value))]
        if None in shares:
            raise UserError(f"{value!r} is no tensor split. Write one share for each GPU, as in 3,1.")
        return shares
    return value


def as_word(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)
