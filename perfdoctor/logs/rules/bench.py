"""llama-bench's results, as Markdown, CSV or JSON. Rows that differ only in their test are one configuration."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from perfdoctor.logs.model_load import LoadStage, ModelLoad
from perfdoctor.logs.rules.model import quantisation
from perfdoctor.logs.rules.rule import (
    INT,
    Match,
    fields,
    integer,
    nothing,
    number,
    parameters_in,
    rule,
    size_in,
    switch,
)

_Settings = tuple[tuple[str, str], ...]
_Test = tuple[_Settings, int | None, int | None]  # with the tokens of its prompt and of its answer


def _negated(text: str) -> bool | None:
    return None if (value := switch(text)) is None else not value


def _unless(default: str) -> Callable[[str], str | None]:
    return lambda text: None if text in (default, "") else text


# Each fact, with its columns in every format and how to read them.
_COLUMNS: dict[str, tuple[str, Callable[[str], Any]]] = {
    "gpu_layers": ("ngl n_gpu_layers", integer),
    "n_threads": ("threads n_threads", integer),
    "n_batch": ("n_batch", integer),
    "n_ubatch": ("n_ubatch", integer),
    "n_cpu_moe": ("n_cpu_moe ncmoe", integer),
    "main_gpu": ("main_gpu", integer),
    "fit_target": ("fitt fit_target", lambda text: integer(text) or None),
    "flash_attn": ("fa flash_attn", switch),
    "mmap": (
        "mmap use_mmap lm load_mode",
        lambda text: None if text == "auto" else bool(switch(text) or "mmap" in text),
    ),
    "kv_offload": ("nkvo no_kv_offload", _negated),
    "op_offload": ("nopo no_op_offload", _negated),
    "cache_type_k": ("type_k", str),
    "cache_type_v": ("type_v", str),
    "split_mode": ("sm split_mode", str),
    "tensor_split": ("ts tensor_split", _unless("0.00")),
    "device": ("dev devices", _unless("auto")),
    "override_tensor": ("ot tensor_buft_overrides", _unless("none")),
    "model_name": ("model model_type", str),
    "model_path": ("model_filename", str),
    "model_mib": ("size model_size", lambda text: size_in(text if text.endswith("B") else f"{text} B")),
    "parameters": ("params model_n_params", parameters_in),
    "build": ("build_number", lambda text: build if (build := integer(text)) and build >= 1000 else None),
    "commit": ("build_commit", str),
}
_FACT_OF = {column: (name, read) for name, (columns, read) in _COLUMNS.items() for column in columns.split()}
_MEASURES = ("test", "t/s", "n_prompt", "n_gen", "test_time", "avg_ns", "stddev_ns", "avg_ts", "stddev_ts")
_NO_SETTINGS = ("cpu_info", "gpu_info", "backend", "backends")
_DEFAULT_LAYERS = 99
_TEST = re.compile(rf"(?:pp ?(?P<pp>{INT}))?\+?(?:tg ?(?P<tg>{INT}))?(?: ?@ ?(?:d|pp)(?P<depth>{INT}))?")
QUANTISATION = re.compile(r"\b(?:I?Q\d\w{1,6}|TQ\d_\d|B?F16|F32|MXFP4)(?: - \w{1,8})?")


def _cells(text: str) -> list[str]:
    return [cell.strip(" *") for cell in text.strip("|").split("|")]


@rule("test", r"^\|? ?model \|.{0,400}\| t/s", LoadStage.SERVING, "table")
def _header(load: ModelLoad, found: Match) -> None:
    load.columns = _cells(found.string)
    load.set("host_app", "llama-bench")


@rule("pp tg", r"^.{0,900}\| (?:pp|tg) ?\d[^|]{0,30}\| \*{0,2}\d", LoadStage.SERVING)
def _row(load: ModelLoad, found: Match) -> None:
    start, _, rate = found.string.rstrip("| ").rpartition("|")
    if load.columns[-1:] not in ([], ["t/s"]) and load.columns[0] == "model":
        # A fork has put columns after the rate.
        start, rate = found.string, dict(zip(load.columns, _cells(found.string), strict=False)).get("t/s", "")
    if test := _test_in(start, tuple(load.columns)):
        _add(load, test, number(rate.strip(" *")))


@lru_cache(maxsize=1024)
def _test_in(start: str, header: tuple[str, ...]) -> _Test | None:
    """A row without its rate, which is all that changes when a test is repeated."""
    cells, columns = _cells(start), list(header[:-1] if header[-1:] == ("t/s",) else header)
    if "ot" in columns and len(cells) > len(columns):
        # The bars of a pattern are not escaped.
        first_cell = columns.index("ot")
        pattern = slice(first_cell, first_cell + len(cells) - len(columns) + 1)
        cells[pattern] = ["|".join(each.strip() for each in start.strip("|").split("|")[pattern])]
    if len(cells) != len(columns):
        # Without its header, only the usual columns can be told.
        if len(cells) < 5 or not cells[1].endswith("iB"):
            return None
        first = "threads" if cells[3] == "CPU" or "BLAS" in cells[3] else "ngl"
        middle = [first, *(f"column {at}" for at in range(6, len(cells)))][: len(cells) - 5]
        columns = ["model", "size", "params", "backend", *middle, "test"]
    row = dict(zip(columns, cells, strict=True))
    if not (test := _TEST.match(row.get("test", ""))):
        return None
    depth = {"n_depth": test["depth"]} if test["depth"] else {}
    return _settings(row | depth), integer(test["pp"]), integer(test["tg"])


rule("bench_header", r"^bench_header: ", LoadStage.SERVING, "table")(nothing)


@rule("bench_row", r"^bench_row: ", LoadStage.SERVING)
def _data_row(load: ModelLoad, found: Match) -> None:
    _record(load, fields(found.string))


@rule("build", rf"^build: ([0-9a-f]{{6,40}}) \(({INT})\)")
def _build(load: ModelLoad, found: Match) -> None:
    load.set("commit", found[1])
    if int(found[2]) >= 1000:
        load.set("build", int(found[2]))


def _settings(cells: dict[str, str]) -> _Settings:
    return tuple((column, text) for column, text in cells.items() if column not in _MEASURES)


def _record(load: ModelLoad, cells: dict[str, str]) -> None:
    test = _settings(cells), integer(cells.get("n_prompt")), integer(cells.get("n_gen"))
    _add(load, test, number(cells.get("avg_ts")))


def _add(load: ModelLoad, test: _Test, rate: float | None) -> None:
    load.hint("host_app", "llama-bench")
    load.keys.add("table")
    settings, prompt, gen = test
    row = load.row(settings)
    if row is None:
        return
    row.line = load.line
    if not row.facts.origin:
        _configure(row, dict(settings))
    # A pp+tg test mixes the two rates, and gives neither.
    if rate and bool(prompt) != bool(gen):
        tokens = prompt or gen or 0
        row.requests.are_tests = True
        row.requests.add("prompt" if prompt else "gen", tokens, round(1000 * tokens / rate, 2), load.line, rate)


def read_column(load: ModelLoad, column: str, text: str) -> None:
    """Set the fact that llama-bench gives under this title."""
    if column in _FACT_OF:
        name, read = _FACT_OF[column]
        if (value := read(text)) is not None:
            load.set(name, value)
    elif column not in _NO_SETTINGS and (column, text) != ("n_depth", "0"):
        load.facts.other[column] = text if integer(text) is None else integer(text)


def _configure(row: ModelLoad, settings: dict[str, str]) -> None:
    for column, text in settings.items():
        read_column(row, column, text)
    for backend in settings.get("backend", settings.get("backends", "")).split(","):
        row.backend(backend.strip())
    gpu_backends = [backend for backend in row.facts.backends if backend not in ("CPU", "BLAS", "RPC")]
    if gpu_backends:
        row.hint("gpu_layers", _DEFAULT_LAYERS, "default")  # beside BLAS, the column is left out unless it is set
    # With several backends, the list does not say which device is whose.
    if len(gpu_backends) == 1 and settings.get("gpu_info"):
        for index, name in enumerate(re.split(r", |/(?=[A-Z])", settings["gpu_info"])):
            row.device("RPC" if ":" in name else gpu_backends[0], index, name=name)
    if kind := QUANTISATION.search(row.facts.model_name or ""):
        row.set("quantisation", quantisation(kind[0]))
