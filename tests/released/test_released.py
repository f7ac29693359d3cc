"""What 0.1.0 released keeps working. That version wrote the data in this folder: never regenerate it."""

import json
import zipfile
from pathlib import Path

import pytest

from perfdoctor import api
from perfdoctor.record.profile import Profile
from perfdoctor.workloads.profiles import load_profile
from tests.cli.running import perfdoctor
from tests.logs.samples import HERE as LOGS
from tests.released.interface import commands, resolved, signature
from tests.reports.schema import definitions

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "interface-0.1.0.json").read_text(encoding="utf-8"))
GATE = HERE / "gate-0.1.0.zip"  # its candidate is a fifth slower than its baseline
SIDES = ["gate", "--baseline", GATE, "--candidate", GATE, "--baseline-run", "baseline"]


def accepts(now, then):
    """Whether every call that fitted `then` means the same under `now`."""
    positional = [word for word in then if not word.startswith("*")]
    optional = all("=" in word or word.startswith(("...", "**")) for word in now if word not in then)
    return now[: len(positional)] == positional and set(then) <= set(now) and optional


def test_only_additions_with_defaults_are_accepted():
    assert accepts(["a", "b=1", "c=2", "*d=3"], ["a", "b=1"])
    assert not any(accepts(now, ["a", "b=1"]) for now in (["a", "c=2", "b=1"], ["a", "b=2"], ["a", "b=1", "*c"], ["a"]))


def test_commands_and_flags():
    now = commands()
    for flag, then in RELEASED["commands"].items():
        # What took one value may now take several.
        assert now.get(flag) in (then, f"multiple {then}", then.replace("nargs=1", "nargs=-1")), flag
    old = {flag.split()[0] for flag in RELEASED["commands"]}
    assert not [f for f in now.keys() - RELEASED["commands"].keys() if f.split()[0] in old and "required" in now[f]]


@pytest.mark.parametrize("module", sorted({path.partition(":")[0] for path in RELEASED["names"]}))
def test_names_and_signatures(module):
    for path, then in RELEASED["names"].items():
        if path.startswith(f"{module}:"):
            now = signature(resolved(path))
            assert then is None or accepts(now or [], then), f"{path} took {then}, and takes {now}"


def test_a_released_subclass_owes_no_new_method():
    for path, methods in RELEASED["abstract"].items():
        assert resolved(path).__abstractmethods__ <= set(methods)


def key_paths(schema, prefix=""):
    if "$ref" in schema:
        schema = definitions()[schema["$ref"].rpartition("/")[2]]
    for key, inner in schema.get("properties", {}).items():
        yield prefix + key
        yield from key_paths(inner, f"{prefix}{key}.")
    for inner in (*schema.get("anyOf", []), schema.get("items"), schema.get("additionalProperties")):
        if isinstance(inner, dict):
            yield from key_paths(inner, prefix)


def test_json_keys():
    for names, objects in json.loads((HERE / "keys-0.1.0.json").read_text(encoding="utf-8")).items():
        then = {prefix + key for prefix, keys in objects.items() for key in keys.split()}
        for name in names.split():
            assert then - set(key_paths(definitions()[name])) == set(), name


@pytest.mark.parametrize(
    ("arguments", "code"),
    [
        ([*SIDES, "--tolerance", "50"], 0),
        (SIDES, 1),
        (["diagnose", LOGS / "written/ollama-2025.log", "--fail-on", "likely"], 1),
        (["diagnose", HERE / "missing.log"], 2),
        ([*SIDES, "--tolerance", "20"], 3),
        (["gate", "--baseline", GATE, "--candidate", "llama-server 'x", "--bisect"], 125),
        (["gate", "--misspelt", "--bisect"], 128),
    ],
)
def test_exit_codes(arguments, code):
    done = perfdoctor(*arguments)
    assert done.returncode == code, done.stdout + done.stderr


def test_a_baseline_opens_as_a_folder_and_an_attachment_is_reported_again(tmp_path):
    with zipfile.ZipFile(GATE) as archive:
        archive.extractall(tmp_path)
    gated = api.gate(tmp_path / "recording", GATE, baseline_run="baseline")
    baseline, candidate = gated.runs_frame().gen_tps
    assert gated.outcome != "error" and candidate / baseline == pytest.approx(0.8, abs=0.03)
    written = api.report(HERE.parent / "record/format-1.zip", output=tmp_path / "again.zip")
    assert list(api.diagnose(written).runs_frame().name) == ["llama-cli", "llama-server", "python", "python-server"]


def test_profiles():
    expected = Profile("mine", "All keys.", 'Say "é".\n', 64, 32, 512, True, False, {"top_k": 0, "samplers": ["top_k"]})
    assert load_profile(str(HERE / "profile-0.1.0.toml")) == expected
    shipped = ["chat", "ci", "json-mode", "long-answer", "long-prompt", "quick"]
    assert [load_profile(name).name for name in shipped] == shipped
