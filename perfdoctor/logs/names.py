"""Names for the runs of one log, made of what sets them apart: "server, GPU hidden"."""

import re
from collections import Counter
from collections.abc import Callable, Iterator

from perfdoctor.logs.rules.program import SPEED_VARIABLE
from perfdoctor.record.facts import SETTINGS, Facts
from perfdoctor.settings.hosts import HOSTS, host_of

_MOST_PARTS = 3
_LONGEST_MODEL = 28  # characters
_FRONT_ENDS = {"llama-cli": "cli", "llama-server": "server", "python": "binding", "python-server": "Python server"}
_SHORT = {
    "gpu_layers": "ngl",
    "n_threads": "threads",
    "n_ctx": "context",
    "n_batch": "batch",
    "n_ubatch": "ubatch",
    "n_parallel": "slots",
    "n_depth": "depth",
    "flash_attn": "fa",
    "cache_type_k": "K",
    "cache_type_v": "V",
}
_COLUMNS = ("n_depth", "rtr", "fmoe", "mla")  # keys of Facts.other
_VALUE = r"-?\d{1,9}(?:\.\d{1,4})?|on|off|b?f\d\d|i?q\d_(?:\d|nl)|none|layer|row|tensor"
_WORDS = (*_FRONT_ENDS.values(), *(host.title for host in HOSTS), "GPU hidden")
_KEYS = (*SETTINGS, *_COLUMNS, *_SHORT.values(), "build", "run")
# Every part of a name but the model's. None of them can hold a user's own text.
PLAIN_PART = re.compile(
    rf"{'|'.join(map(re.escape, _WORDS))}|(?:{'|'.join(_KEYS)}) (?:{_VALUE})|commit [0-9a-f]{{7}}|\d{{1,4}} on GPU"
    rf"|(?!\w*KEY)(?:{SPEED_VARIABLE})=-?[\d,]{{1,16}}|CPU|CUDA|ROCm|Metal|Vulkan|SYCL|OpenCL"
)

Describe = Callable[[Facts], str]


def names_for(runs: list[Facts]) -> list[str]:
    """Return a name for each run. A trait is used only if it parts runs that the earlier ones left together."""
    parts: list[tuple[str, ...]] = [() for _ in runs]
    for describe in _traits(runs):
        told = [describe(facts) for facts in runs]
        longer = [(*before, part) for before, part in zip(parts, told, strict=True)]
        if len(set(longer)) > len(set(parts)) and len(longer[0]) <= _MOST_PARTS:
            parts = longer
    names = [", ".join(filter(None, each)) for each in parts]
    counts = Counter(names)
    return [
        name if name and counts[name] == 1 else ", ".join(filter(None, (name, f"run {number}")))
        for number, name in enumerate(names, 1)
    ]


def _traits(runs: list[Facts]) -> Iterator[Describe]:
    """Yield the ways to describe a run, the most telling first."""
    yield lambda facts: host_of(facts).title or _FRONT_ENDS.get(facts.front_end or "", "")
    yield _model
    yield lambda facts: "GPU hidden" * bool(facts.hiding_variables)
    yield lambda facts: _plain(f"build {facts.build}" if facts.build else f"commit {(facts.commit or '')[:7]}")
    yield lambda facts: _plain(next((name for name in facts.backends if name not in ("CPU", "BLAS", "RPC")), ""))
    for name in (*_COLUMNS, *SETTINGS):
        yield _setting(name)
    yield lambda facts: _plain(f"{facts.layers_offloaded} on GPU")
    for name in sorted({name for facts in runs for name in facts.env}):
        yield _variable(name)


def _model(facts: Facts) -> str:
    file = re.split(r"[\\/]", facts.model_path or "")[-1]
    name = file.removesuffix(".gguf") if file.endswith(".gguf") else facts.model_name or file[:15]
    return name.replace(",", "")[:_LONGEST_MODEL].strip()


def _setting(name: str) -> Describe:
    def describe(facts: Facts) -> str:
        value = facts.other.get(name) if name in _COLUMNS else getattr(facts, name)
        return _plain(f"{_SHORT.get(name, name)} {('on' if value else 'off') if isinstance(value, bool) else value}")

    return describe


def _variable(name: str) -> Describe:
    return lambda facts: _plain(f"{name}={facts.env.get(name)}")


def _plain(part: str) -> str:
    return part if PLAIN_PART.fullmatch(part) else ""
