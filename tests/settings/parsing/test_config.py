import json
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdoctor.record.change import Change
from perfdoctor.record.errors import UserError
from perfdoctor.settings.edit import with_change
from perfdoctor.settings.effective import facts_of
from perfdoctor.settings.parsing.config import parse_config, with_config
from perfdoctor.settings.parsing.line import parse_run
from perfdoctor.settings.render import render

SERVER = "python -m llama_cpp.server"
CONFIG = {"api_key": "hush", "models": [{"model": "é.gguf", "n_threads": 3}, {"model": "b.gguf"}]}
YAML = "api_key: hush\r\nmodels:\r\n  - model: é.gguf\r\n    n_threads: 3\r\n  - model: b.gguf\r\n"
BOMB = "a0: &a0 {x: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(40))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "c").write_text(json.dumps(CONFIG))
    return tmp_path


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("text", [json.dumps(CONFIG), YAML], ids=["json", "yaml"])
def test_the_config_replaces_the_flags(folder, text, encoding):
    (folder / "c").write_bytes(text.encode(encoding))
    command = with_config(parse_run(f"{SERVER} --config_file c --n_ctx 8"))
    facts = facts_of(command)
    assert (command.api_key, facts.model_path, facts.n_threads, facts.n_ctx) == ("hush", "é.gguf", 3, 2048)
    assert facts.other == {}


@pytest.mark.parametrize(
    "line",
    [
        f"CONFIG_FILE=c {SERVER} --config_file other",
        "docker run -v $(pwd):/etc/x:ro -e CONFIG_FILE=/etc/x/c img",
        "docker run --mount type=bind,src=./c,dst=/c.json img --config_file /c.json",
    ],
)
def test_where_the_config_is_found(folder, line):
    assert with_config(parse_run(line)).config == CONFIG


def test_a_change_goes_into_a_copy(folder):
    command = with_config(parse_run(f"{SERVER} --config_file c"))
    changed = with_change(command, Change({"logits_all": False}))
    assert changed.config["models"] == [CONFIG["models"][0] | {"logits_all": False}, CONFIG["models"][1]]
    assert command.config == CONFIG
    assert '"logits_all": false' in render(changed)
    assert "hush" not in render(changed)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ('{"models": [}', "not valid JSON.*line 1"),
        ("a: 1\nmodels: [", "not valid YAML on line 2"),
        ("a: !!python/name:os.getcwd", "not valid YAML"),
        ("port: 1", "lists no models"),
        ("[" * 5000 + "]" * 5000, "nested"),
        ("a: " + "[" * 5000, "nested"),
        (BOMB, "aliases"),
    ],
    ids=range(7),
)
def test_a_bad_config_says_why(text, said):
    with pytest.raises(UserError, match=said):
        parse_config(text)


@settings(max_examples=200, deadline=None)
@given(st.lists(st.sampled_from(["models:", "- ", "!!int ", "!!timestamp ", "2024-13-01", *'\n :[]{}&*a1"?'])))
def test_any_text_is_a_config_or_a_user_error(pieces):
    with suppress(UserError):
        assert parse_config("".join(pieces))["models"]
