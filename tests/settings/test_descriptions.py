import ast
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace
from typing import get_args

import perfdoctor
from perfdoctor.engines.open import open_engine
from perfdoctor.record.change import Change
from perfdoctor.record.facts import EngineKind
from perfdoctor.settings import descriptions
from perfdoctor.settings.edit import with_change
from perfdoctor.settings.effective import facts_of
from perfdoctor.settings.hosts import HOSTS
from perfdoctor.settings.parsing import config, line
from perfdoctor.settings.render import render

SOURCE = Path(perfdoctor.__file__).parent
# "log" is also where a fact came from, and a source.
NAMES = {*get_args(EngineKind), *(host.name for host in HOSTS)} - {"log"}


def test_every_kind_is_described():
    assert [each.kind for each in descriptions.DESCRIPTIONS] == list(get_args(EngineKind))


def test_only_log_rules_test_the_name_of_an_engine_or_a_host():
    def names_in(node):
        return {each.value for each in ast.walk(node) if isinstance(each, ast.Constant)} & NAMES

    testing = {
        f"{path.relative_to(SOURCE)}:{node.lineno}"
        for path in SOURCE.rglob("*.py")
        if "logs" not in path.relative_to(SOURCE).parts
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Compare | ast.MatchValue) and names_in(node)
    }
    # These read a word that the user typed, which is the program's name there.
    typed = ("engines/ollama/lookup.py", "reports/privacy/commands.py", "engines/running/target.py")
    assert {place for place in testing if not place.replace("\\", "/").startswith(typed)} == set()


def test_a_new_front_end_takes_one_description_and_one_adapter(monkeypatch):
    new = replace(descriptions.LLAMA_SERVER, kind="fork", programs=("fork-server",), adapter="fork:Fork")
    new = replace(new, defaults={"n_batch": 77})
    monkeypatch.setattr(descriptions, "DESCRIPTIONS", (*descriptions.DESCRIPTIONS, new))
    monkeypatch.setitem(descriptions._BY_KIND, "fork", new)
    monkeypatch.setitem(sys.modules, "perfdoctor.engines.adapters.fork", SimpleNamespace(Fork=lambda it: ("fork", it)))

    command = config.with_config(line.parse_run("./fork-server -m m.gguf -t 3"))
    assert (command.engine, facts_of(command).n_threads, facts_of(command).n_batch) == ("fork", 3, 77)
    assert render(with_change(command, Change({"n_threads": 8}))) == "./fork-server -m m.gguf -t 8"
    assert open_engine(command) == ("fork", replace(command, ini_files=()))
