"""The commands, keys and Python names of 0.1.0 keep working. That version wrote the snapshot: never regenerate it."""

import json
from pathlib import Path

import pytest

from perfdoctor import api
from tests.cli.running import perfdoctor
from tests.logs.samples import HERE as LOGS
from tests.released.interface import GATE, api_names, commands, frame_columns, json_keys, key_paths

HERE = Path(__file__).parent
RELEASED = json.loads((HERE / "interface-0.1.0.json").read_text(encoding="utf-8"))
SIDES = ["gate", "--baseline", GATE, "--candidate", GATE, "--baseline-run", "baseline"]
# A gate's drift is measured unless it is given, so it has no default. The changelog has the upgrade step.
RELEASED["commands"]["gate --drift"] = RELEASED["commands"]["gate --budget"]
RELEASED["api"]["gate"] = [word.replace("drift=10.0", "drift=None") for word in RELEASED["api"]["gate"]]


def accepts(now, then):
    """Whether every call that fitted `then` means the same under `now`."""
    now = [name if (name := word.partition("=")[0]) in then else word for word in now]  # it has gained a default
    positional = [word for word in then if not word.startswith("*")]
    optional = all("=" in word or word.startswith(("...", "**")) for word in now if word not in then)
    return now[: len(positional)] == positional and set(then) <= set(now) and optional


def test_only_additions_with_defaults_are_accepted():
    assert accepts(["a", "b=1", "c=2", "*d=3"], ["a", "b=1"])
    assert accepts(["a=None", "b=1"], ["a", "b=1"])
    assert not any(accepts(now, ["a", "b=1"]) for now in (["a", "c=2", "b=1"], ["a", "b=2"], ["a", "b=1", "*c"], ["a"]))


def test_commands_and_flags():
    now = commands()
    for flag, then in RELEASED["commands"].items():
        # What took one value may now take several, and what was required may now be left out.
        wider = f"multiple {then}", then.replace("nargs=1", "nargs=-1"), then.removeprefix("required ")
        assert now.get(flag) in (then, *wider), flag
    old = {flag.split()[0] for flag in RELEASED["commands"]}
    assert not [f for f in now.keys() - RELEASED["commands"].keys() if f.split()[0] in old and "required" in now[f]]


def test_the_names_and_signatures_of_the_api():
    now = api_names()
    for name, then in RELEASED["api"].items():
        assert name in now
        assert then is None or accepts(now[name], then), f"{name} took {then}, and takes {now[name]}"


def test_the_members_of_a_result():
    gated = api.gate(GATE, GATE, baseline_run="baseline")
    assert (gated.outcome, gated.exit_code, gated.folder) == ("regression", 1, None)
    assert gated.verdict == gated.to_dict()["verdict"]
    assert api.Interrupted(gated).result is gated


def test_the_columns_of_the_frames():
    now = frame_columns()
    for frame, then in RELEASED["frames"].items():
        assert set(then) - set(now[frame]) == set(), frame


@pytest.mark.parametrize("command", [name for name in RELEASED["json"] if name.islower()])
def test_json_keys(command):
    then = set(key_paths(RELEASED["json"], command))
    assert then - set(key_paths(json_keys(), command)) == set()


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
