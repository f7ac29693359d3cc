"""Only what is understood stays, and that is enough for the findings."""

import dataclasses
import re
import types
import typing
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.api.inputs import read_inputs
from perfdoctor.engines.process.failure import CONTEXT_TOO_SMALL, why_it_ended
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Recording, Run
from perfdoctor.reports.privacy.aliases import Aliases
from perfdoctor.reports.privacy.fields import PUBLIC, Fields
from perfdoctor.reports.privacy.redaction import private
from perfdoctor.workloads.profiles import load_profile, shipped_profiles
from tests.reports.outputs import figures_and_findings
from tests.reports.privacy.markers import CARD, DATE, HEX, MARK, ORDINARY, PHONE, PIN, found_in

TESTS = Path(__file__).parents[2]
LOGS = sorted([*TESTS.glob("logs/recorded/*"), *TESTS.glob("logs/written/*"), *TESTS.glob("causes/logs/*")])
SECRET = f"{ORDINARY} {MARK}"


def shown(**fields):
    return private(Recording(runs=[Run("a", "llama-server", **fields)]))[0].runs[0]


def filled(hint, text):
    """A value of this type with `text` wherever text fits, but for the fields that are listed as public."""
    origin, arguments = typing.get_origin(hint), typing.get_args(hint)
    if dataclasses.is_dataclass(hint):
        hints = typing.get_type_hints(hint).items()
        return hint(**{name: filled(each, "" if (hint.__name__, name) in PUBLIC else text) for name, each in hints})
    if origin in (typing.Union, types.UnionType):
        return filled(arguments[0], text)
    if origin is dict:
        return {filled(arguments[0], text): filled(arguments[1], text)}
    if origin in (list, tuple):
        return origin(filled(each, text) for each in arguments if each is not ...)
    return arguments[0] if origin is typing.Literal else text if hint in (str, typing.Any) else hint(1)


@pytest.mark.parametrize("planted", [MARK, CARD, PIN, DATE, HEX])
def test_every_field_that_can_hold_text_is_cleaned(planted):
    """Also one that is added later: the recording is built from its types."""
    for text in (planted, f"/data/{planted} {planted}"):
        recording = filled(Recording, text)
        facts = recording.runs[0].facts
        facts.host_app, facts.devices[0].backend, facts.quotes = (
            None,
            "RPC",
            {},
        )  # or they would name a model and a card
        assert repr(recording).count(planted) > 60
        assert not re.findall(f".{{60}}{planted}", repr(Fields(recording, Aliases()).shown(recording)))


def test_a_field_that_nobody_listed_keeps_no_sentence_of_a_user():
    @dataclasses.dataclass
    class Later:
        ours: str
        theirs: list[str]

    later = Later(CONTEXT_TOO_SMALL, [ORDINARY, f"it failed with ValueError: {ORDINARY}", f"it failed with {CARD}"])
    cleaned = Fields(Recording(), Aliases()).shown(later)
    assert cleaned == Later(CONTEXT_TOO_SMALL, ["TEXT", "it failed with ValueError: TEXT", "it failed with TEXT2"])


@pytest.mark.parametrize("path", LOGS, ids=lambda path: path.name)
def test_a_log_gives_the_same_findings(path):
    recording = read_inputs([str(path)])
    cleaned = private(recording)[0]
    assert figures_and_findings(diagnose(cleaned)) == figures_and_findings(diagnose(recording))
    assert [note.partition(": ")[2] for note in cleaned.notes] == [note.partition(": ")[2] for note in recording.notes]


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([*"'\"\\=:,;()[]{} \n", "--x", "-p", "--run", "-e", "A", "k", "map[", MARK]), max_size=12)
)
def test_no_command_is_too_odd_to_be_cleaned(pieces):
    assert MARK not in Fields(Recording(), Aliases()).shown(Run("a", "log", "".join(pieces))).command


def test_a_request_keeps_its_settings_and_the_shape_of_its_schema():
    schema = {"type": "object", "description": ORDINARY, "properties": {MARK: {"type": "string"}}}
    schema |= {"enum": [int(PIN), DATE], "default": CARD, "minimum": int(PIN)}
    request = {"top_k": 0, "samplers": ["top_k"], "json_schema": schema, "metadata": {"note": ORDINARY}}
    request |= {"account": int(PIN), "top_p": PHONE, "grammar": f'root ::= "{CARD}" [{PIN}] x{HEX} [0-9]+ "," # {DATE}'}
    profile = Profile(request=request, messages=[{"role": "user", "content": SECRET}])
    cleaned = private(Recording(profile=profile))[0].profile
    assert not found_in(repr(cleaned))
    assert (cleaned.request["top_k"], cleaned.request["samplers"]) == (0, ["top_k"])
    assert list(cleaned.request["json_schema"]["properties"].values()) == [{"type": "string"}]
    assert re.fullmatch(r'root ::= "TEXT\d+" \[TEXT\d+\] TEXT\d+ \[0-9\]\+ "," ', cleaned.request["grammar"])


@pytest.mark.parametrize("name", shipped_profiles())
def test_a_shipped_profile_stays_whole(name):
    profile = load_profile(name)
    assert private(Recording(profile=profile))[0].profile == profile


@pytest.mark.parametrize(
    ("status", "log"),
    [
        (127, "error while loading shared libraries: libcuda.so.1: cannot open shared object file"),
        (1, "ModuleNotFoundError: No module named 'fastapi'"),
        (1, "cudaMalloc failed: out of memory"),
        (1, "error: invalid argument: --mlock"),
        (-9, ""),
        (-11, ""),
        (3, ""),
    ],
)
def test_why_an_engine_failed_stays(status, log):
    reason = why_it_ended(status, log)
    assert shown(reason=reason).reason == reason


@pytest.mark.parametrize("planted", [ORDINARY, CARD, PHONE, PIN, DATE, HEX])
@pytest.mark.parametrize(
    "log", ["ValueError: {}", "error: invalid argument: {}", "error loading model: {}", "CUDA error: {}"]
)
def test_what_a_failed_engine_quotes_goes(log, planted):
    lines = [log.format(planted), planted]
    run = shown(reason=why_it_ended(1, lines[0]), last_lines=lines)
    assert run.reason.startswith("it ") and run.last_lines and not found_in(repr(run))
