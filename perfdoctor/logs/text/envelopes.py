"""JSON in a paste, turned into lines: a log driver's wrapping is removed, and data is put on one line."""

import json
import re
from base64 import b64encode
from typing import Any

from perfdoctor.logs.text.frames import TEXT_FLAG
from perfdoctor.logs.text.macros import with_macros
from perfdoctor.logs.text.plain import plain
from perfdoctor.logs.text.unwrap import blank_between

_OBJECT = re.compile(r'\{\s{0,40}"[\w@.-]{1,40}" ?:')
_YAML_CONFIG = re.compile(r"\nmodels: {0,9}\n(?:[ -][^\n]{0,300}(?:\n|$)){1,80}")
_WRAPPED = re.compile(
    r'^(?=(\{"[^\n]{30,260}))\1(?<!\})(?:\n(?!\{")[^\n]{1,260}(?<!\})){0,30}\n(?!\{")[^\n]{0,260}\}$', re.M
)
_TAB_ROW = re.compile(r"^[^\t\n]{1,80}(?:\t[^\t\n]{1,80}){4,30}$", re.MULTILINE)
# A string that is a whole line is an element of a list. The last of a notebook's cell may lack its line break.
_NOTEBOOK_LINE = re.compile(r'^ {1,12}("(?:[^"\\\n]|\\.){0,6000}")(?:(?<=\\n"),|(?=\n {1,12}\]))$', re.M)
_ESCAPED_BREAK = re.compile(r"\\n(?:(?:llama|llm_load|ggml)_\w{1,60}|load_tensors|print_info|system_info|main): ")
_ESCAPED = re.compile(r'\\([nrt"\\])')
_USER_TEXT = re.compile(r"(?i)prompt|input|request|response|message: |content")
_BARE_TABLE = re.compile(
    r"^model {1,60}size {1,20}params [\w ]{1,300} t/s(?:\n[^\n|]{1,300} ± [\d.]{1,9}){1,500}", re.M
)
_BARE_ROW = re.compile(
    r"(.{1,80}) ([\d.]{1,9} [MG]iB) ([\d.]{1,9} [MB]) (.{1,200}?) ((?:pp|tg) ?\d\S{0,20}(?: @ d\d{1,9})?) (\S+ ± \S+)"
)
_TEXT_KEYS = ("log", "MESSAGE", "msg", "message", "line", "textPayload")
_BOOKKEEPING = {"tid", "timestamp", "level", "function", "line", "msg", "message"}
_SAMPLING = ("top_k", "top_p", "min_p", "temperature", "repeat_penalty", "presence_penalty", "frequency_penalty")
_MAX_FAILURES = 200  # in one block: each costs a pass over it
_decode = json.JSONDecoder(strict=False).raw_decode


def opened(text: str) -> str:
    if '\\n",\n' in text:
        text = plain(_NOTEBOOK_LINE.sub(_unquoted, text))
    text = _opened(with_macros(text))
    if "\\n" in text and _ESCAPED_BREAK.search(text):
        text = plain("\n".join(map(_unescaped, text.split("\n"))))
    return text


def _unquoted(line: re.Match[str]) -> str:
    try:
        return str(_decode(line[1])[0]).removesuffix("\n").encode("utf-8", "replace").decode()
    except ValueError:
        return line[0]


def _unescaped(line: str) -> str:
    """A log that a host has put into one string, as an error's text."""
    if not _ESCAPED_BREAK.search(line) or _USER_TEXT.search(line, 0, 200) or re.search(TEXT_FLAG, line):
        return line
    return _ESCAPED.sub(lambda found: {"n": "\n", "r": "", "t": " "}.get(found[1], found[1]), line)


def _opened(text: str, depth: int = 2) -> str:
    if "\tt/s" in text:
        text = _TAB_ROW.sub(lambda row: "| " + row[0].replace("\t", " | ") + " |", text)
    if " t/s\n" in text and "params" in text:
        text = _BARE_TABLE.sub(_with_bars, text)
    if "models:" in text:
        text = _YAML_CONFIG.sub(_yaml_config, "\n" + text)
    if '{"' in text:
        text = _WRAPPED.sub(_rejoined, text)
    parts: list[str] = []
    done = at = failures = 0
    while failures < _MAX_FAILURES and (found := _OBJECT.search(text, at)):
        try:
            value, at = _decode(text, found.start())
        except (ValueError, RecursionError):
            failures += 1
            at = found.end()
            continue
        if (lines := _as_lines(value)) is not None:
            before = text[done : found.start()].strip("\n ")
            parts += (before, lines) if before else (lines,)
            done = at
    if not parts:
        return text
    text = plain("\n".join([*parts, text[done:].lstrip("\n ")]))
    if not text.isascii():
        # JSON can spell half of a character, which nothing can print.
        text = text.encode("utf-8", "replace").decode()
    return _opened(text, depth - 1) if depth > 1 else text


def _yaml_config(found: re.Match[str]) -> str:
    """llama-swap's has the same first key, and holds commands."""
    return found[0] if " cmd:" in found[0] else f"\n{_config(found[0])}\n"


def _with_bars(table: re.Match[str]) -> str:
    """llama-bench's table as a rendered page gives it, with only blanks between its cells."""
    header, *rows = table[0].split("\n")
    lines = [" | ".join(header.split())]
    for row in rows:
        cells = _BARE_ROW.fullmatch(" ".join(row.split()))
        lines.append(" | ".join([*cells.group(1, 2, 3), *cells[4].split(), *cells.group(5, 6)]) if cells else row)
    return "\n".join(f"| {line} |" for line in lines)


def _rejoined(wrapped: re.Match[str]) -> str:
    parts = wrapped[0].split("\n")
    cut_at_a_column = len(set(map(len, parts[:-1]))) == 1 and not any(map(blank_between, parts, parts[1:]))
    return ("" if cut_at_a_column else " ").join(parts)


def _as_lines(value: dict[str, Any]) -> str | None:
    if "function" in value and "timestamp" in value:
        fields = (f"{key}={json.dumps(item)}" for key, item in value.items() if key not in _BOOKKEEPING)
        return f"INFO [{value['function']}] {value.get('msg') or value.get('message')} | {' '.join(fields)}"
    for key in _TEXT_KEYS:
        if isinstance(text := value.get(key), str):
            return text.rstrip("\r\n")
    if "avg_ts" in value:
        return "bench_row: " + _pairs(value, tuple(key for key in value if not key.startswith("samples")))
    if "eval_duration" in value:
        keys = ("prompt_eval_count", "prompt_eval_duration", "eval_count", "eval_duration")
        return "generate_timings: " + _pairs(value, (*keys, "prompt_eval_cached_count", "load_duration"))
    if isinstance(timings := value.get("timings", value), dict) and "predicted_ms" in timings:
        keys = ("prompt_n", "prompt_ms", "predicted_n", "predicted_ms")
        return "server_timings: " + _pairs(timings, (*keys, "cache_n", "draft_n", "draft_n_accepted"))
    if "prompt" in value or "messages" in value:
        value.setdefault("repeat_penalty", value.get("rep_pen"))
        value["grammar"] = any(value.get(key) for key in ("grammar", "json_schema", "response_format")) or None
        return "request_fields: " + _pairs(value, (*_SAMPLING, "dry_multiplier", "n_probs", "cache_prompt", "grammar"))
    return _config(json.dumps(value)) if _is_server_config(value) else None


def _is_server_config(value: dict[str, Any]) -> bool:
    models = value.get("models")
    if not (isinstance(models, list) and models and isinstance(models[0], dict)):
        return False
    # llama-server and Ollama list their models in the same shape, but give each a name.
    return "gguf" in str(models[0].get("model")) and "name" not in models[0]


def _config(text: str) -> str:
    # Encoded, so that its indentation outlives the tidying of lines.
    return f"server_config: {b64encode(text.encode('utf-8', 'replace')).decode()}"


def _pairs(value: dict[str, Any], keys: tuple[str, ...]) -> str:
    given = {key: value[key] for key in keys if isinstance(value.get(key), str | int | float)}
    return " ".join(f"{key}={json.dumps(_as_written(each))}" for key, each in given.items())


def _as_written(value: object) -> object:
    """Return a count as an integer. A table library that has saved the JSON again writes 512.0."""
    return int(value) if isinstance(value, float) and value.is_integer() else value
