"""The sample logs, and the ways that people's tools change them. `recorded` are real; `written` are made up."""

import io
import json
import re
import textwrap
from pathlib import Path

from perfdoctor.logs.read import read_log

HERE = Path(__file__).parent
SAMPLES = {path.name: path.read_text("utf-8") for path in sorted([*HERE.glob("recorded/*"), *HERE.glob("written/*")])}


def runs_of(log):
    return read_log(io.BytesIO(log if isinstance(log, bytes) else log.encode()), "log")


def facts_of(log):
    (run,) = runs_of(log)
    return run.facts


def essence(log):
    """Every fact of every run, less the lines they came from."""
    # A collector's prefix brings its own clock, and tells how the program was started.
    wording = ("said", "quotes", "command", "activity", "launcher")
    return [
        {name: value for name, value in vars(run.facts).items() if name not in wording} | _work(run.facts.activity)
        for run in runs_of(log)
    ]


def _work(activity):
    names = ("prompts", "generations", "rereads", "sized", "most_at_once") if activity else ()
    return {name: getattr(activity, name) for name in names}


def each_line(change):
    return lambda text: "".join(f"{change(line)}\n" for line in text.splitlines())


def wrapped(width):
    return each_line(lambda line: textwrap.fill(line, width, break_long_words=False, break_on_hyphens=False))


def cut_at(width):
    return each_line(lambda line: "\n".join(line[at : at + width] for at in range(0, len(line), width)))


FRAMINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "double-spaced": lambda text: text.replace("\n", "\n\n"),
    "colour": each_line(lambda line: f"\x1b[0m\x1b[1;32m{line}\x1b[0m"),
    "journald": each_line(lambda line: f"Mar  3 07:08:09 box llama[412]: {line}"),
    "journald-iso": each_line(lambda line: f"2025-03-03T07:08:09+01:00 box llama[412]: {line}"),
    "journald-chinese": each_line(lambda line: f"3月 03 07:08:09 box llama[412]: {line}"),
    "journald-json": each_line(lambda line: json.dumps({"_PID": "412", "MESSAGE": line})),
    "compose": each_line(lambda line: f"llm-1  | {line}"),
    "docker-json": each_line(lambda line: json.dumps({"log": line + "\n", "stream": "stderr", "time": "2025"})),
    "kubernetes": each_line(lambda line: f"2025-03-03T07:08:09.123456789Z stderr F {line}"),
    "json-lines": each_line(lambda line: json.dumps({"type": "log", "time": 7, "level": "info", "msg": line + "\n"})),
    "router": each_line(lambda line: f"[40123] {line}"),
    "localai": each_line(lambda line: f"9:05AM DBG GRPC(a.gguf-127.0.0.1:40001): stderr {line}"),
    "jan": each_line(lambda line: f"[2025-03-03][07:08:09][app::engine][INFO] [llamacpp] {line}"),
    "logcat": each_line(lambda line: f"03-03 07:08:09.123  4100  4122 I chat-app: {line}"),
    "python-logging": each_line(lambda line: f"2025-03-03 07:08:09,123 - INFO - app.py:12 - {line}"),
    "tracing": each_line(lambda line: f"2025-03-03T07:08:09.123456Z  INFO app::engine: {line}"),
    "notebook": lambda text: json.dumps({"cells": [{"outputs": [{"text": text.splitlines(True)}]}]}, indent=1),
    "quoted": each_line(lambda line: f"> {line}"),
    "indented": each_line(lambda line: f"    {line}"),
    "fenced": lambda text: f"Hi, I think my GPU is slow with n_ctx = 7.\n\n```shell\n{text}```\n\nAny idea why?\n",
    "no-break-spaces": lambda text: text.replace(" ", "\xa0"),
    "decimal-commas": lambda text: re.sub(r"(?<=\d)\.(?=\d+ (?:ms|[MG]i?B|tokens|±))", ",", text),
    "wrapped-80": wrapped(80),
    "wrapped-120": wrapped(120),
    "cut-80": cut_at(80),
    "cut-120": cut_at(120),
    "one-line": lambda text: text.replace("\n", " "),
    "one-line-squeezed": lambda text: " ".join(text.split()),
}
ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252", "cp437", "gbk")
