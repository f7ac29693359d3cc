"""logs/ is the only place that reads log lines."""

import ast
import re
import sys
from pathlib import Path
from types import SimpleNamespace

from perfdoctor import causes
from perfdoctor.causes.catalogue import all_causes
from perfdoctor.record.result import RunSummary
from perfdoctor.state.case import Case
from tests.logs.samples import SAMPLES, runs_of

JUDGING = ("perfdoctor.causes.", "perfdoctor.state.")
SEARCHES = ("search", "match", "fullmatch", "findall", "finditer", "sub", "split")


def test_no_cause_asks_for_raw_lines_or_brings_a_pattern_for_them():
    for path in Path(causes.__file__).parent.glob("*/*.py"):
        nodes = list(ast.walk(ast.parse(path.read_text("utf-8"))))
        attributes = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        imported = {node.name for node in nodes if isinstance(node, ast.alias)}
        assert not attributes & {"said", "quotes", "lines", "matches"}, path.name
        assert not imported & {"sign", "valued", "Sign", "rule"}, path.name


def test_the_patterns_that_causes_have_meet_no_line_of_a_log(monkeypatch):
    """They are for names, paths, variables and commands."""
    searched = set()

    def spy(searcher):
        def noting(search):
            return lambda *given: searched.update(each for each in given if isinstance(each, str)) or search(*given)

        return SimpleNamespace(I=re.I, **{name: noting(getattr(searcher, name)) for name in SEARCHES})

    detectors = [cause.detect for cause in all_causes()]
    for module in [module for name, module in sys.modules.items() if name.startswith(JUDGING)]:
        for name, value in list(vars(module).items()):
            if value is re or isinstance(value, re.Pattern):
                monkeypatch.setattr(module, name, spy(value))
    runs = [run for text in SAMPLES.values() for run in runs_of(text)]
    for run in runs:
        for detect in detectors:
            detect(Case(RunSummary(run.name, "log", facts=run.facts)))
    lines = {line.text for run in runs for line in run.facts.said if ": " in line.text}
    assert searched and not [line for line in lines if any(line in text for text in searched)]
