"""What `check` says of the servers that are running: their speed, the speed to expect, and what is in the way."""

import math
import os
from dataclasses import replace
from functools import reduce

from perfdoctor.causes.catalogue import cause_by_id
from perfdoctor.record.change import Change
from perfdoctor.record.checkup import Checkup, Serving
from perfdoctor.record.finding import Finding
from perfdoctor.record.number import number
from perfdoctor.record.result import Result
from perfdoctor.settings.table import WRAPPER
from perfdoctor.state.case import Case
from perfdoctor.state.speed import expected_after

_CLEARLY_MORE = 1.15
_WORST_FIRST = ("problem", "unknown", "healthy")


def judged(serving: Serving, checkup: Checkup, is_here: bool) -> Checkup:
    """Return the checkup of one server's run, with its speeds and its own verdict."""
    run, model = checkup.result.runs[0], checkup.model
    file = os.path.basename(run.facts.model_path or "").removesuffix(".gguf")
    serving.model = run.facts.model_name if run.facts.host_app and run.facts.front_end == run.facts.host_app else file
    serving.model = serving.model or run.facts.model_name
    serving.gen_tps = run.facts.gen_tps
    likely = [finding for finding in checkup.result.findings if finding.status == "likely" and not finding.root]
    mended = reduce(Change.then, (finding.changes[0] for finding in reversed(likely) if finding.changes), Change())
    if mended.wrapper == []:
        other = {name: value for name, value in run.facts.other.items() if name != WRAPPER}
        run = replace(run, facts=replace(run.facts, other=other))
    case = Case(run, host=checkup.host if is_here else None, model=model)
    if serving.model and (rate := expected_after(case, mended.settings)):
        serving.low, serving.high = rate.low, rate.high
        serving.should_tps = rate.expected / math.prod(1 - _cost_of_build(finding) for finding in likely)
    checkup.running = [serving]
    checkup.result.verdict = _verdict(serving, likely, checkup.result)
    return checkup


def joined(servers: list[Checkup], installed: Checkup | None) -> Checkup:
    """Return one checkup, which the server with the most to gain leads. The installed engines come last."""
    servers = sorted(servers, key=_place)
    parts = [*servers, *filter(None, [installed])]
    results = [part.result for part in parts]
    result = replace(
        results[0],
        runs=[run for each in results for run in each.runs],
        findings=[finding for each in results for finding in each.findings],
        unchecked=[unchecked for each in results for unchecked in each.unchecked],
        notes=list(dict.fromkeys(note for each in results for note in each.notes)),
        health=min((part.result.health for part in servers), key=_WORST_FIRST.index),
    )
    return replace(
        parts[0],
        result=result,
        gpu_use=[use for part in parts for use in part.gpu_use],
        simd={name: simd for part in parts for name, simd in part.simd.items()},
        running=[serving for part in servers for serving in part.running],
    )


def _place(checkup: Checkup) -> tuple[bool, float]:
    weights = (finding.weight for finding in checkup.result.findings if finding.status == "likely")
    return not checkup.running[0].model, math.prod(1 - weight for weight in weights)


def _cost_of_build(finding: Finding) -> float:
    """Return the predicted share of a token's time that a fault costs which no setting mends."""
    cause = cause_by_id(finding.cause)
    slows_tokens = cause is not None and cause.slows in ("work", "generation") and not cause.is_last_resort
    is_a_setting = any(change.settings or change.wrapper is not None for change in finding.changes)
    return min(finding.cost or 0.0, 0.99) if slows_tokens and not is_a_setting and not finding.is_counted else 0.0


def _verdict(serving: Serving, likely: list[Finding], result: Result) -> str:
    who, model, now, should = serving.title, serving.model, serving.gen_tps, serving.should_tps
    suspect = f" Likely cause: {likely[0].cause}." if likely else ""
    if not model:
        return f"{who} is running, but shows no model.{suspect}"
    if now and result.health == "healthy":
        return f"{who} runs {model} at about {number(now)} t/s, which is normal here."
    if now and should and should > _CLEARLY_MORE * now:
        return f"{who} runs {model} at about {number(now)} t/s. This machine should give about {number(should)}."
    if now:
        return f"{who} runs {model} at about {number(now)} t/s.{suspect}"
    expected = f"should run {model} at about {number(should)} t/s here" if should else f"runs {model}"
    if likely:
        return f"{who} {expected}, but {likely[0].cause} is in the way."
    return f"{who} {expected}. Nothing likely to slow it shows, but its own speed is not known yet."
