"""A log as runs, one for each load of a model or llama-bench configuration."""

import io
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import BinaryIO

from perfdoctor.logs.commands import pasted_facts
from perfdoctor.logs.model_load import ModelLoad
from perfdoctor.logs.names import names_for
from perfdoctor.logs.notes import notes_on
from perfdoctor.logs.splitter import MAX_LOADS, LoadSplitter
from perfdoctor.logs.text.as_typed import as_typed
from perfdoctor.logs.text.envelopes import opened
from perfdoctor.logs.text.order import oldest_first
from perfdoctor.logs.text.plain import blocks, without_controls, without_quote_marks
from perfdoctor.logs.text.sheets import with_rows
from perfdoctor.logs.text.sift import without_displaced_tables
from perfdoctor.logs.text.unwrap import whole_lines
from perfdoctor.logs.text.user_text import blocks_without_user_text
from perfdoctor.record.activity import MOST_SPANS, Activity
from perfdoctor.record.facts import Facts
from perfdoctor.record.recording import Run

_MAX_RUNS = 64


@dataclass
class Reading:
    runs: list[Run] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)  # what the log cannot tell, or what was left out of it


def read(stream: BinaryIO, name: str) -> Reading:
    loads = _loads(stream)
    found = [(facts, load) for load in loads.kept if load.own for facts in _facts(load)]
    reading = Reading()
    shown = found[:_MAX_RUNS]
    source = name if len(found) > 1 else None
    labels = names_for([facts for facts, _ in shown]) if source else [name] * len(shown)
    for label, (facts, load) in zip(labels, shown, strict=True):
        reading.runs.append(Run(label, "log", facts.command or "", facts=facts, log=load.lines.copy(), source=source))
        if load.repeats > 1:
            reading.notes.append(f"{label}: {load.repeats} loads with the same settings are counted as one.")
    if loads.dropped:
        reading.notes.append(f"{name}: {loads.dropped} loads are left out; the first and latest {MAX_LOADS} are shown.")
    if len(found) > _MAX_RUNS:
        reading.notes.append(f"{name}: only the first {_MAX_RUNS} configurations are shown.")
    reading.notes += notes_on(reading.runs)
    return reading


def read_log(stream: BinaryIO, name: str) -> list[Run]:
    """The runs in a log; none if nothing of llama.cpp is in it."""
    return read(stream, name).runs


def facts_from_text(text: str) -> Facts:
    """The last real load in a live engine's own log."""
    loads = _loads(io.BytesIO(text.encode("utf-8", "replace"))).kept
    if not loads:
        return Facts()
    facts = _facts(next((load for load in reversed(loads) if load.facts.buffers), loads[-1]))[-1]
    facts.activity = None  # perfdoctor's own requests are recorded as slices
    # Nobody has cut this log.
    return replace(facts, features_whole=True) if facts.features else facts


# Every row of a llama-bench table is a run with the same lines.
@lru_cache(maxsize=1)
def stored_activity(lines: str) -> Activity | None:
    """From the lines that a recording keeps of a run, unless some were left out."""
    runs = [] if " lines left out]\n" in lines else read_log(io.BytesIO(lines.encode("utf-8", "replace")), "log")
    activities = [run.facts.activity for run in runs if run.facts.activity]
    for later in activities[1:]:
        activities[0].absorb(later)
    return next(iter(activities), None)


def _loads(stream: BinaryIO) -> LoadSplitter:
    loads = LoadSplitter()
    texts = without_displaced_tables(oldest_first(blocks(stream)), loads)
    # A chat client's prompt is also Markdown's quote mark, so those marks go last.
    texts = map(without_quote_marks, blocks_without_user_text(map(as_typed, map(without_controls, texts))))
    for lines in whole_lines(map(opened, with_rows(texts))):
        loads.read(lines)
    loads.finish()
    return loads


def _facts(load: ModelLoad) -> list[Facts]:
    facts = load.facts
    facts.said = load.lines.said()
    load.requests.write(facts)
    # A benchmark keeps nobody waiting.
    if not load.rows and "sweep" not in load.keys:
        facts.activity = load.activity
        load.activity.spans = sorted(load.activity.spans, key=lambda span: span.order)[-MOST_SPANS:]
    facts.buffers = facts.buffers or [buffer for row in load.memory_table.values() for buffer in row]
    if facts.kv_mib is None and (sizes := [each.mib for each in facts.buffers if each.kind == "kv"]):
        facts.kv_mib = round(sum(sizes), 2)
    if load.command or load.config:
        pasted = pasted_facts(load.command, load.config)
        facts = facts.over(pasted)
        facts.front_end = pasted.front_end or facts.front_end
    if facts.host_app:
        facts.front_end = None
    kobold_offloads = facts.host_app == "koboldcpp" and facts.backends != ["CPU"]
    if kobold_offloads and facts.layers_offloaded is None and (facts.gpu_layers or -1) > 0:
        # koboldcpp passes its count on as it is, and older versions print no other.
        facts.layers_offloaded = min(facts.gpu_layers or 0, facts.n_layer + 1 if facts.n_layer else 999)
        facts.origin["layers_offloaded"] = "flag"
        facts.quotes["layers_offloaded"] = facts.quotes.get("gpu_layers", [])
    for row in load.rows.values():
        row.requests.write(row.facts)
    return [row.facts.over(facts) for row in load.rows.values()] or [facts]
