"""The feature line, and the thread counts that come with it."""

import re

from perfdoctor.logs.model_load import ModelLoad
from perfdoctor.logs.rules.rule import INT, Match, rule

_ENTRY = re.compile(r"\b([A-Z][A-Z\d_]{1,30}) = (\d{1,9}) ?(?=\||$)")
_SECTION = re.compile(r"\b([A-Za-z]{3,8}) : ")
_OLLAMA_ENTRY = re.compile(r"\b([A-Za-z]{3,8})\.\d{1,2}\.([A-Z][A-Z\d_]{1,30})=(\d{1,9})(?!\S)")
# ggml lists these last, so nothing that bears on speed can have been cut off after them.
_LAST_ENTRIES = ("OPENMP", "KLEIDIAI", "REPACK", "AARCH64_REPACK")


def _entries(text: str) -> dict[str, int]:
    return {name: int(value) for name, value in _ENTRY.findall(text)}


def _other_features(load: ModelLoad, found: Match) -> bool:
    return _entries(found.string) != load.facts.features


@rule(
    "AVX SSE NEON LLAMAFILE OPENMP REPACK ARCHS VSX",
    r"^.{0,400}?(?:\bAVX = \d \||\b(?:CPU|CUDA|ROCm|Metal|MTL) : [A-Z][A-Z\d_]{1,30} = \d)",
    key="features",
    differs=_other_features,
)
def _features(load: ModelLoad, found: Match) -> None:
    text = found.string
    entries = _entries(text)
    sections = _SECTION.findall(text)
    load.set("features", entries)
    for name in sections:
        load.backend(name)
    if sections:
        closed = bool(re.search(r'\| ?(?:cgo\(|")', text)) or next(reversed(entries), "") in _LAST_ENTRIES
        load.facts.features_whole = "CPU" in sections and closed
    else:
        load.facts.features_whole = "VSX" in entries
    if found[0].startswith(("AVX", "CPU", "CUDA", "ROCm", "Metal", "MTL")):
        # The binaries put "system_info:" first.
        load.front_end("python")


@rule("system", r"msg=system (?:[A-Za-z]{3,8}\.\d|compiler=)")
def _ollama_features(load: ModelLoad, found: Match) -> None:
    entries = _OLLAMA_ENTRY.findall(found.string)
    load.set("features", {name: int(value) for _, name, value in entries})
    load.facts.features_whole = "compiler=" in found.string
    for backend in re.findall(r"\b([A-Za-z]{3,8})\.\d{1,2}\.[A-Z]", found.string):
        load.backend(backend)


def _other_threads(load: ModelLoad, found: Match) -> bool:
    return load.facts.n_threads != int(found["threads"])


def _threads(load: ModelLoad, found: Match) -> None:
    load.set("n_threads", int(found["threads"]))
    if found["batch"]:
        load.set("n_threads_batch", int(found["threads"] if found["batch"].startswith("-") else found["batch"]))
    if found["total"]:
        load.set("cpus_total", int(found["total"]))


for _pattern in (
    rf"n_threads = (?P<threads>{INT})(?: \(n_threads_batch = (?P<batch>-?{INT})\))? / (?P<total>{INT})",
    rf"n_threads ?= ?(?P<threads>{INT}),? (?:n_threads_batch ?= ?(?P<batch>-?{INT}),? )?"
    rf"total_threads ?= ?(?P<total>{INT})",
    # The server's JSON, in a line that was cut before its end.
    rf'"n_threads":(?P<threads>{INT}),(?:"n_threads_batch":(?P<batch>-?{INT}),)?"total_threads":(?P<total>{INT})',
):
    rule("n_threads", _pattern, key="threads", differs=_other_threads)(_threads)


@rule(
    "n_threads threads",
    rf"(?:(?:threadpool init|system_info:).{{1,4}}n_threads = |msg=system .{{0,900}} threads=)({INT})",
)
def _pool_threads(load: ModelLoad, found: Match) -> None:
    load.hint("n_threads", int(found[1]))
