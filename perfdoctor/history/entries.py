"""A recording as entries of a history. They are made from its private copy, since a history is often published."""

import json
import re
from contextlib import suppress
from dataclasses import asdict, replace
from hashlib import sha256
from pathlib import PureWindowsPath
from urllib.parse import urlsplit

from perfdoctor.analysis.figures.ratios import contrast, level
from perfdoctor.analysis.figures.readings import readings, turns_of
from perfdoctor.engines.http.urls import is_local
from perfdoctor.record.facts import SETTINGS, Facts
from perfdoctor.record.finding import Effect
from perfdoctor.record.gate import BASELINE, CANDIDATE
from perfdoctor.record.history import Entry, Figures, Side, Traits
from perfdoctor.record.host import Host
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Metric, Recording, Run
from perfdoctor.reports.phrases import setting_value
from perfdoctor.reports.privacy.redaction import private
from perfdoctor.settings.descriptions import about

_TIMED: tuple[Metric, ...] = ("gen_tps", "ttft_ms", "prompt_tps", "total_tps", "ttft_p95_ms")
_URL = re.compile(r"https?://[^\s'\"]+")
_ALIAS_LENGTH = 4  # enough to tell a few names apart, and too short to find one by
_COUNTS = ("prompt_tokens", "gen_tokens", "depth", "clients", "turns", "system_tokens", "tools", "task")


def gate_entry(recording: Recording, date: str) -> Entry:
    """Return the entry of a recording that holds a baseline and a candidate. It has no label yet."""
    shown = private(recording)[0]
    entry = _entry(recording, shown, shown.run(CANDIDATE), date)
    entry.baseline = _side(shown, shown.run(BASELINE))
    for metric in entry.candidate.figures:
        if not (found := contrast(shown, CANDIDATE, BASELINE, metric)):
            continue
        seen = found.interval(drift=0.0)
        entry.changes.append(
            Effect(metric, _short(seen.ratio), seen.low and _short(seen.low), seen.high and _short(seen.high))
        )
        if metric == "gen_tps":
            entry.paired = found.paired
        if spread := found.spread:
            entry.spreads.append(
                replace(spread, deviation=round(spread.deviation, 5), freedom=round(spread.freedom, 1))
            )
    return entry


def run_entries(recording: Recording, date: str) -> list[Entry]:
    """Return an entry for each of the user's runs that was timed."""
    shown = private(recording)[0]
    runs = [run for run in shown.user_runs if run.status == "ok"]
    entries = [_entry(recording, shown, run, date) for run in runs]
    settings = [dict(entry.candidate.settings) for entry in entries]
    for run, entry in zip(runs, entries, strict=True):
        # Two builds with the same settings in one job are two series.
        if settings.count(entry.candidate.settings) > 1:
            entry.candidate.settings["run"] = run.name
    return [entry for entry in entries if entry.candidate.figures]


def _entry(original: Recording, shown: Recording, run: Run, date: str) -> Entry:
    side = _side(shown, run)
    identity = _digest([original.created, run.name, asdict(side), len(shown.slices)], 16)
    original_run = original.runs[shown.runs.index(run)]
    entry = Entry(identity, date, "", side, model=_model(shown, run, original_run), workload=_workload(original, run))
    if remote := _remote_host(original_run):
        entry.machine = {"host": f"server {_digest(remote, _ALIAS_LENGTH)}"}
    elif shown.host:
        entry.machine, entry.driver = _machine(shown.host), _driver(shown.host)
    return entry


def _remote_host(run: Run) -> str | None:
    found = _URL.search(run.command) if about(run.engine).source == "url" else None
    with suppress(ValueError):
        return urlsplit(found[0]).hostname if found and not is_local(found[0]) else None
    return None


def _side(recording: Recording, run: Run) -> Side:
    side = Side(_build(run.facts), _settings(run))
    for metric in _metrics(recording):
        if found := level(recording, run.name, metric):
            side.figures[metric] = _short(found[0])
    side.processes = _processes(recording, run)
    return side


def _metrics(recording: Recording) -> list[Metric]:
    """The first token of a prompt that was cut to fit the time says nothing of another job's."""
    return ["gen_tps", "peak_memory_mib"] if recording.asked_profile else [*_TIMED, "peak_memory_mib"]


def _processes(recording: Recording, run: Run) -> list[Figures]:
    peaks = {load.process: load.peak_memory_mib for load in run.loads}
    summaries = []
    for turn in turns_of(readings(recording, run.name, "gen_tps", "compare")):
        own = replace(recording, slices=[reading.slice for reading in turn])
        figures: Figures = {}
        for metric in _TIMED[:2]:
            if found := level(own, run.name, metric):
                figures[metric] = _short(found[0])
        if peak := peaks.get(turn[0].slice.process):
            figures["peak_memory_mib"] = _short(peak)
        summaries.append(figures)
    return summaries


def _build(facts: Facts) -> Traits:
    return _traits(
        build=facts.build,
        commit=facts.commit,
        binding=facts.binding_version,
        version=facts.host_version,
        backends=" ".join(sorted(facts.backends)),
        features=" ".join(sorted(name for name, value in facts.features.items() if value)),
    )


def _settings(run: Run) -> Traits:
    facts = run.facts
    named = {name: getattr(facts, name) for name in SETTINGS}
    return _traits(**{"engine": run.engine, **named, **facts.other, **facts.env, **facts.host_settings})


def _model(recording: Recording, run: Run, original: Run) -> Traits:
    """A name that the private copy has hidden is told from others by a short digest."""
    if model := recording.model_for(run.name):
        return _traits(name=model.name, quantisation=model.quantisation, fingerprint=model.fingerprint[:12])
    name, real_name = (PureWindowsPath(each.facts.model_name or "").name for each in (run, original))
    name = name if name == real_name else f"model {_digest(real_name, _ALIAS_LENGTH)}"
    return _traits(name=name, quantisation=run.facts.quantisation)


def _workload(original: Recording, run: Run) -> Traits:
    """The user's own prompt and request are there only as a short digest, which tells two of them apart."""
    profile = original.asked_profile or original.profile or Profile()
    if run.depth is not None:
        profile = replace(profile, depth=run.depth)
    usual = Profile(prompt_tokens=0, gen_tokens=0)
    counts = {name: getattr(profile, name) for name in _COUNTS if getattr(profile, name) != getattr(usual, name)}
    rest, usual_rest = (asdict(each) for each in (profile, usual))
    others = {key: rest[key] for key in rest.keys() - {*_COUNTS, "name", "description"} if rest[key] != usual_rest[key]}
    return _traits(**counts, request=_digest(others, 6) if others else None)


def _machine(host: Host) -> Traits:
    return _traits(
        gpus=", ".join(sorted(gpu.name for gpu in host.gpus)) or "none",
        cpu=host.cpu_name,
        cpus=host.allowed_cpus or host.logical_cpus,
        quota=host.cpu_quota,
        ram_gib=host.ram_mib and round(host.ram_mib / 1024),
        system=f"{host.system} {host.machine}".strip(),
    )


def _driver(host: Host) -> Traits:
    return _traits(driver=", ".join(sorted({gpu.driver for gpu in host.gpus if gpu.driver})), kernel=host.release)


def _traits(**values: object) -> Traits:
    return {name: setting_value(value) for name, value in values.items() if value is not None and value != ""}


def _digest(value: object, length: int) -> str:
    return sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:length]


def _short(value: float) -> float:
    return float(f"{value:.6g}")
