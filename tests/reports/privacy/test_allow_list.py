"""Only what is known to be harmless stays, and that is enough for the findings."""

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
from tests.reports.privacy.markers import MARK, ORDINARY, found_in

TESTS = Path(__file__).parents[2]
LOGS = sorted([*TESTS.glob("logs/recorded/*"), *TESTS.glob("logs/written/*"), *TESTS.glob("causes/logs/*")])
SECRET = f"{ORDINARY} {MARK}"
OLLAMA = "time=2030-01-02T03:04:05.678Z level="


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
        return {filled(arguments[0], text and MARK): filled(arguments[1], text)}
    if origin in (list, tuple):
        return origin(filled(each, text) for each in arguments if each is not ...)
    return arguments[0] if origin is typing.Literal else text if hint in (str, typing.Any) else hint(1)


def test_every_field_that_can_hold_text_is_cleaned():
    """Also one that is added later: the recording is built from its types."""
    recording = filled(Recording, f"/data/{MARK} {MARK}")
    for holder in (recording.model, *(each for run in recording.runs for each in (run.facts, run.model))):
        for name in {"path", "shards", "model_path", "draft_model"} & set(vars(holder)):  # a model's name stays
            setattr(holder, name, [f"/{MARK}/m.gguf"] if name == "shards" else f"/{MARK}/m.gguf")
    assert repr(recording).count(MARK) > 80
    assert not re.findall(f".{{60}}{MARK}", repr(Fields(recording, Aliases()).shown(recording)))


def test_a_field_that_nobody_listed_keeps_no_sentence_of_a_user():
    @dataclasses.dataclass
    class Later:
        ours: str
        theirs: list[str]

    later = Later(CONTEXT_TOO_SMALL, [ORDINARY, f"it failed with ValueError: {ORDINARY}", "ids 11 22 33 44"])
    cleaned = Fields(Recording(), Aliases()).shown(later)
    assert cleaned == Later(CONTEXT_TOO_SMALL, ["TEXT", "it failed with ValueError: TEXT", "TEXT2"])


@pytest.mark.parametrize("path", LOGS, ids=lambda path: path.name)
def test_a_log_gives_the_same_findings(path):
    recording = read_inputs([str(path)])
    cleaned = private(recording)[0]
    assert figures_and_findings(diagnose(cleaned)) == figures_and_findings(diagnose(recording))
    assert [note.partition(": ")[2] for note in cleaned.notes] == [note.partition(": ")[2] for note in recording.notes]


@pytest.mark.parametrize(
    "line",
    [
        f"slot update_slots: id  0 | task 7 | old: ... {ORDINARY} | {MARK}",
        "slot update_slots: id  0 | task 7 |     1234     567     890      12     345",
        f'srv    operator(): got exception: {{"error":{{"message":"{ORDINARY}"}}}}',
        f"srv    send_error: task id = 3, error: Failed to parse input at pos 0: {ORDINARY}",
        f"ValueError: {ORDINARY}",
        f"> {ORDINARY}",
        f"{ORDINARY} llama_perf_context_print: load time = 12.03 ms",
        f"llama_model_loader: - kv  9: general.description str = {ORDINARY}",
        f'{OLLAMA}TRACE source=bytepairencoding.go:1 msg=encoded string="{ORDINARY}" ids="[1234 567 890 12 345]"',
        f'{OLLAMA}DEBUG source=routes.go:1 msg="chat request" later="{ORDINARY}" raw="{ORDINARY}"',
        f'{OLLAMA}ERROR source=server.go:1 msg="post predict" error="cannot parse: {ORDINARY}"',
        f'{OLLAMA}INFO source=routes.go:1 msg="server config" env="map[NO_PROXY:{MARK},{ORDINARY} A:1]"',
        f"{OLLAMA}DEBUG source=server.go:1 msg=subprocess OLLAMA_ORIGINS={MARK} PROJECT={MARK}",
    ],
)
def test_lines_that_can_hold_a_prompt(line):
    assert found_in(line, [1234, 567, 890, 12, 345])
    assert not found_in(repr(shown(log=line, last_lines=[line], reason=line)), [1234, 567, 890, 12, 345])


@pytest.mark.parametrize(
    "line",
    [
        "0.01.234.567 I load_tensors:        CUDA0 model buffer size =  4403.49 MiB",
        "slot      release: id  0 | task 7 | stop processing: n_past = 40, truncated = 0",
        "ggml_cuda_init: failed to initialize CUDA: no CUDA-capable device is detected",
        "error: invalid argument: --mlock",
        f'{OLLAMA}INFO source=routes.go:1 msg="server config" env="map[HTTPS_PROXY: OLLAMA_KEEP_ALIVE:5m0s]"',
        f'{OLLAMA}WARN source=runner.go:1 msg="truncating input prompt" limit=4096 prompt=5000 keep=4 new=4096',
        f'{OLLAMA}INFO source=server.go:1 msg="starting runner" cmd="/usr/bin/ollama runner --port 40000 --threads 4"',
        '[GIN] 2030/01/02 - 03:04:05 | 200 |  870.3ms |       127.0.0.1 | POST     "/api/generate"',
    ],
)
def test_lines_that_stay(line):
    assert shown(log=line).log == line


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("PIN=1234 OMP_NUM_THREADS=2 llama-server -c 4096", "PIN=TEXT OMP_NUM_THREADS=2 llama-server -c 4096"),
        (f"$env:OWNER='{ORDINARY}'; llama-cli.exe -t 2", "$env:OWNER='TEXT'; llama-cli.exe -t 2"),
        (f"llama-server --chat-template '{ORDINARY}' -fa on", "llama-server --chat-template 'TEXT' -fa on"),
        ("""llama-server --chat-template-kwargs '{"a": 1}'""", "llama-server --chat-template-kwargs 'TEXT'"),
        (f"llama-cli -sys {ORDINARY} -n 5", "llama-cli -sys TEXT2 -n 5"),
        (f"docker run -e 'NOTE={MARK}' -p 80:80 image -t 2", "docker run -e NOTE=TEXT -p 80:80 image -t 2"),
        (f"Llama(n_ctx=512, owner={ORDINARY!r}, n_threads=2)", "Llama(n_ctx=512, owner='TEXT', n_threads=2)"),
        (f'# "metadata": {{"a": "{ORDINARY}"}}, "top_k": 0', '# "metadata": "TEXT", "top_k": 0'),
        (r"taskset -c 0-3 llama-cli -ot 'blk\.(1|2)\.ffn_.*=CPU' -ts 3,1 -ctk q8_0 --poll 0", None),
        ("Llama(tensor_split=[0.5, 0.5], flash_attn=True, type_k=8)", None),
    ],
)
def test_commands(command, expected):
    assert shown(command=command).command == (expected or command)


@settings(max_examples=150)
@given(
    st.lists(st.sampled_from([*"'\"\\=:,;()[]{} \n", "--x", "-p", "--run", "-e", "A", "k", "map[", MARK]), max_size=12)
)
def test_no_command_is_too_odd_to_be_cleaned(pieces):
    assert MARK not in Fields(Recording(), Aliases()).shown(Run("a", "log", "".join(pieces))).command


def test_a_request_keeps_its_settings_and_the_shape_of_its_schema():
    schema = {"type": "object", "description": ORDINARY, "properties": {MARK: {"type": "string"}}}
    request = {"top_k": 0, "samplers": ["top_k"], "json_schema": schema, "metadata": {"note": ORDINARY}}
    profile = Profile(request=request, messages=[{"role": "user", "content": SECRET}])
    cleaned = private(Recording(profile=profile))[0].profile
    assert not found_in(repr(cleaned))
    assert (cleaned.request["top_k"], cleaned.request["samplers"]) == (0, ["top_k"])
    assert list(cleaned.request["json_schema"]["properties"].values()) == [{"type": "string"}]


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
