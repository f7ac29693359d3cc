"""`--depth 0,4000` and `--vary threads=2,4`, read."""

import difflib
import re
from dataclasses import dataclass
from typing import Any

from perfdoctor.record.errors import UserError
from perfdoctor.settings.dialects.values import number
from perfdoctor.settings.table import OTHER_BY_FLAG, TABLE, Setting

_SWITCH = {"on": True, "true": True, "yes": True, "1": True, "off": False, "false": False, "no": False, "0": False}
_CACHE_TYPES = ("f32", "f16", "bf16", "q8_0", "q5_1", "q5_0", "q4_1", "q4_0", "iq4_nl")
_CHOICES = {
    "cache_type_k": _CACHE_TYPES,
    "cache_type_v": _CACHE_TYPES,
    "split_mode": ("none", "layer", "row", "tensor"),
    "numa": ("distribute", "isolate", "numactl"),
}
_COUNTS = ("n_threads", "n_threads_batch", "n_batch", "n_ubatch", "n_parallel")
_USUAL = "threads, threads-batch, batch-size, ubatch-size, gpu-layers, n-cpu-moe, flash-attn, ctx-size, parallel"


@dataclass
class Variation:
    label: str  # as the user spelt it
    setting: str  # a key of Change.settings
    values: list[Any]


def depths_in(texts: list[str]) -> list[int]:
    """From the least. 4k is 4096, as for a context."""
    depths = set()
    for word in (word.strip() for text in texts for word in text.split(",")):
        if not (found := re.fullmatch(r"(\d{1,9})(k?)", word, re.ASCII | re.IGNORECASE)) or re.fullmatch("000", word):
            raise UserError(f"--depth {word[:40]!r} is not a number of tokens. Write --depth 4000, or 0,4000,16000.")
        depths.add(int(found[1]) * (1024 if found[2] else 1))
    return sorted(depths)


def variations_in(texts: list[str]) -> list[Variation]:
    """A setting that is named twice gets the values of both."""
    found: dict[str, Variation] = {}
    for text in texts:
        label, _, values = (part.strip() for part in text.partition("="))
        if not label or not values:
            raise UserError(f"--vary {text[:60]!r} needs a setting and its values, as in --vary threads=2,4,8.")
        row = _row(label)
        key = row.name if row.name in TABLE else row.spellings[0]
        variation = found.setdefault(key, Variation(label.lstrip("-"), key, []))
        # A value that holds commas itself, such as a split over cards, is set apart by semicolons.
        words = [word.strip() for word in values.split(";" if ";" in values else ",") if word.strip()]
        variation.values = list(dict.fromkeys([*variation.values, *(_value(row, label, w) for w in words or [""])]))
    return list(found.values())


def _row(label: str) -> Setting:
    rows = [row for row in (*OTHER_BY_FLAG.values(), *TABLE.values()) if row.name != "grammar"]
    known = {_plain(name): row for row in rows for name in (row.name, row.keyword, *row.flags.split()) if name}
    known |= {"batch": TABLE["n_batch"], "ubatch": TABLE["n_ubatch"], "ctx": TABLE["n_ctx"]}
    known |= {"context": TABLE["n_ctx"], "slots": TABLE["n_parallel"]}
    if row := known.get(_plain(label)):
        return row
    close = difflib.get_close_matches(_plain(label[:60]), [name for name in known if len(name) > 3], n=3)
    hint = (
        " Use --depth for that." if _plain(label) == "depth" else f" Did you mean {' or '.join(close)}?" * bool(close)
    )
    raise UserError(f"--vary has no setting {label[:60]!r}.{hint} It takes llama.cpp's flags, such as {_USUAL}.")


def _plain(name: str) -> str:
    return name.lower().lstrip("-").replace("_", "-")


def _value(row: Setting, label: str, word: str) -> Any:
    figure, choices = number(word), _CHOICES.get(row.name)
    least = 1 if row.name in _COUNTS else -1
    if row.kind == "bool" and word.lower() in _SWITCH:
        return _SWITCH[word.lower()]
    if row.kind == "int" and figure is not None and figure == int(figure) and least <= figure < 2**31:
        return int(figure)
    if row.kind == "float" and figure is not None:
        return figure
    if row.kind == "text" and word and (not choices or word.lower() in choices):
        return word.lower() if choices else word
    kinds = {"bool": "on or off", "int": f"whole numbers of {least} or more", "float": "numbers", "text": "text"}
    raise UserError(f"--vary {label} takes {', '.join(choices or [kinds[row.kind]])}, not {word[:40]!r}.")
