"""Runs described in a line, and the question that each test puts to a cause."""

from perfdoctor.causes.catalogue import cause_by_id
from perfdoctor.record.facts import Device, Facts, Said
from perfdoctor.record.host import Host
from perfdoctor.record.result import RunSummary
from perfdoctor.record.samples import Sample
from perfdoctor.state.case import Case

ON_GPU = {"devices": [Device("CUDA")], "layers_offloaded": 33, "layers_total": 33}
ON_CPU = {"layers_offloaded": 0, "layers_total": 33}


def pasted(*lines, name="log", peers=(), **facts):
    run = RunSummary(name, "log", facts=Facts(said=[Said(line) for line in lines], **facts))
    return Case(run, [peer.run for peer in peers])


def machine(**fields):
    return Host(**{"system": "linux", "machine": "x86_64", "logical_cpus": 16, "physical_cores": 8, **fields})


def live(*lines, engine="llama-server", host=None, model=None, rate=100.0, sample=None, run=None, **facts):
    """A measured run of 1,000 tokens. `sample` holds the load over its ten seconds of generation."""
    summary = RunSummary(engine, engine, gen_tps=rate, tokens_generated=1000, slices=20, prompt_tokens=128)
    summary.facts = Facts(said=[Said(line) for line in lines], **facts)
    if sample is not None:
        summary.usage["generation"] = Sample(0.0, 10.0, phase="generation", **sample)
    vars(summary).update(run or {})
    return Case(summary, host=host or machine(), model=model)


def modern(*names):
    """A whole feature line of the kind that lists only what is on."""
    return {"features": dict.fromkeys((*names, "LLAMAFILE"), 1), "features_whole": True}


def judge(cause, case):
    return cause_by_id(cause).detect(case)


def settings(suspicion):
    return [change.settings for change in suspicion.changes]
