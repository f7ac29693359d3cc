"""What a running Ollama and its present runners were started with.

The rules merge loads that look alike and keep what they did. Here only the latest start counts, with what was asked.
"""

import re
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from perfdoctor.logs.rules.rule import INT, integer, switch

_CONFIG = re.compile(r'server config"? env="?map\[(.*)\]')
_VARIABLE = re.compile(r"(?<!\S)([A-Z][A-Z_0-9]{1,60}):([^\s\]]{1,200})")
_VERSION = re.compile(r"Listening on \S{1,80} \(version ([^)\s]{1,40})\)")
_DEFAULT_CONTEXT = re.compile(rf"default_num_ctx=({INT})")
_RUNNER = re.compile(r'(?m)^.{0,200}?msg="starting (runner|llama-server)" cmd="(.{0,999}? --model .{1,4000})"\s*$')
_COMMIT = re.compile(r'msg=load request="\{Operation:commit (.{1,4000})')
_LAYERS = re.compile(rf'msg="loading model" "model layers"={INT} requested=({INT})')
_BY_KEY = {"BatchSize": "num_batch", "NumThreads": "num_thread", "MainGPU": "main_gpu"}
_BY_FLAG = {
    "-b": "num_batch",
    "-t": "num_thread",
    "-ngl": "num_gpu",
    "--main-gpu": "main_gpu",
    "--spec-draft-n-max": "draft_num_predict",
}


@dataclass
class RunnerStart:
    line: str  # holds the runner's port, so it tells one start from another
    context: int | None = None  # of one slot
    options: dict[str, Any] = field(default_factory=dict)  # in effect, whether a client or Ollama chose them
    flash_attn_off: bool = False


@dataclass
class ServerStart:
    variables: dict[str, str] = field(default_factory=dict)  # as logged, which includes the defaults
    version: str | None = None
    default_context: int | None = None
    runners: list[RunnerStart] = field(default_factory=list)  # oldest first

    def last_runner(self, blob: str) -> RunnerStart | None:
        """Return the latest runner of this file, or of any file if `blob` is empty."""
        return next((runner for runner in reversed(self.runners) if blob in runner.line), None)


def last_server_start(log: str) -> ServerStart:
    """Read the log from the server's last start, or all of it if that is no longer in it."""
    start = ServerStart()
    if configs := list(_CONFIG.finditer(log)):
        start.variables = dict(_VARIABLE.findall(configs[-1][1]))
        log = log[configs[-1].end() :]
    if found := _VERSION.search(log):
        start.version = found[1]
    if found := _DEFAULT_CONTEXT.search(log):
        start.default_context = int(found[1])
    for found, following in pairwise([*_RUNNER.finditer(log), None]):
        assert found
        if found[1] == "llama-server":
            start.runners.append(llama_server_start(found[2]))
        else:
            start.runners.append(_own_runner_start(found[2], log[found.end() : following and following.start()]))
    return start


def llama_server_start(line: str) -> RunnerStart:
    """Read the command line that Ollama gives llama-server."""
    words = line.split()
    values = dict(pairwise(words))
    options: dict[str, Any] = _numbers(values, _BY_FLAG)
    if values.get("--load-mode") != "dio":
        options["use_mmap"] = values.get("--load-mode") != "none" and "--no-mmap" not in words
    context = _a_slot(values.get("-c"), values.get("-np"))
    return RunnerStart(line, context, options, values.get("--flash-attn") == "off")


def _own_runner_start(line: str, load: str) -> RunnerStart:
    """`ollama runner` is told its settings after it has started, and logs them."""
    commits = _COMMIT.findall(load)
    if not commits:
        return RunnerStart(line)
    values = dict(re.findall(r"\b([A-Za-z]{1,20}):([\w.]{0,20})", commits[-1]))
    options: dict[str, Any] = _numbers(values, _BY_KEY)
    if layers := _LAYERS.search(load):
        options["num_gpu"] = int(layers[1])
    # Ollama's own engine never maps the file, whatever was asked.
    if "--ollama-engine" not in line and "UseMmap" in values:
        options["use_mmap"] = bool(switch(values["UseMmap"]))
    context = _a_slot(values.get("KvSize"), values.get("Parallel"))
    return RunnerStart(line, context, options, values.get("FlashAttention") == "Disabled")


def _numbers(values: dict[str, str], names: dict[str, str]) -> dict[str, int]:
    return {name: number for key, name in names.items() if (number := integer(values.get(key))) is not None}


def _a_slot(context: str | None, slots: str | None) -> int | None:
    return (integer(context) or 0) // (integer(slots) or 1) or None
