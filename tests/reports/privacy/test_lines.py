"""Of a log, only what a rule read in its place stays."""

import pytest

from perfdoctor.logs.read import facts_from_text
from perfdoctor.record.facts import Buffer, Facts, Said
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Recording, Run
from perfdoctor.reports.privacy.redaction import private
from tests.logs.text.passages import PASSAGES, around
from tests.reports.privacy.markers import CARD, DATE, HEX, MARK, ORDINARY, PHONE, PIN, PROMPT, assert_private, found_in

OLLAMA = "time=2030-01-02T03:04:05.678Z level="


def shown(**fields):
    return private(Recording(runs=[Run("a", "llama-server", **fields)]))[0].runs[0]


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
        f'{OLLAMA}DEBUG source=routes.go:1 msg="generate request" model=llama prompt={PIN} images=0',
        f'{OLLAMA}DEBUG source=routes.go:1 msg="chat request" prompt="llama\\nCUDA0 KV buffer size = {PIN} MiB"',
        f'{OLLAMA}WARN source=server.go:1 msg="model failed" error="{PHONE}, {DATE}: {HEX}"',
        f'[GIN] 2030/01/02 - 03:04:05 | 200 | 1.2s | 10.1.2.3 | POST "/api/chat/{PIN}?session={HEX}#{PHONE}"',
        f"srv  log_server_r: done request: POST /{HEX}/v1/completions?card={CARD} 10.1.2.3 200",
        f"version: {PHONE} {DATE} {HEX}",
        f"| Max | {PHONE} | {CARD} | {DATE} |",
        f"| 1 | 2 | {PIN} | 4.0 | 5.0 | 6.0 | 7.0 |",
        # What a rule passes over, or takes as free text.
        f"load_backend: loaded CPU backend from /{PIN}/{HEX}/lib{MARK}.so",
        f"build: 6191 (b3be333) with {ORDINARY} {PIN} for {DATE}",
        f"failed to load {CARD} {ORDINARY} ggml-cpu",
        f"{DATE} 10:00:00 {MARK} ollama[{PIN}]: load_tensors: offloaded 3/3 layers to GPU",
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
        f'{OLLAMA}INFO source=routes.go:1 msg="server config" env="map[OLLAMA_KEEP_ALIVE:5m0s OLLAMA_DEBUG:INFO]"',
        "build: 6191 (b3be333) with cc (Ubuntu 11.4.0-1ubuntu1~22.04) 11.4.0 for x86_64-linux-gnu",
        "llama_perf_context_print: eval time = 9.00 ms / 3 runs ( 3.00 ms per token, 333.33 tokens per second)",
        f'{OLLAMA}WARN source=runner.go:1 msg="truncating input prompt" limit=4096 prompt=5000 keep=4 new=4096',
        f'{OLLAMA}INFO source=server.go:1 msg="starting runner" cmd="/usr/bin/ollama runner --port 40000 --threads 4"',
        '[GIN] 2030/01/02 - 03:04:05 | 200 |  870.3ms |       127.0.0.1 | POST     "/api/generate"',
    ],
)
def test_lines_that_stay(line):
    assert shown(log=line).log == line


@pytest.mark.parametrize("place", PASSAGES)
def test_a_prompt_or_an_answer_reaches_no_report(place, tmp_path):
    (tmp_path / "run.log").write_text(around(place, PROMPT), "utf-8")
    assert "n_threads = 1" in assert_private(tmp_path / "run.log", tmp_path)["logs/1-run-log.log"]


def test_a_real_table_stays_but_for_columns_that_are_not_understood(tmp_path):
    rows = ["model | size | params | backend | threads | note | test | t/s"]
    rows += [f"llama 7B Q8_0 | 6.67 GiB | 6.74 B | CPU | 4 | {PHONE} | tg128 | 9.50 ± 0.10"]
    (tmp_path / "run.log").write_text("".join(f"| {row} |\n" for row in rows), "utf-8")
    kept = assert_private(tmp_path / "run.log", tmp_path)["logs/1-run-log.log"]
    assert kept == "".join(f"| {row} |\n" for row in rows).replace(PHONE, "TEXT")


@pytest.mark.parametrize("is_marked", [True, False])
def test_facts_that_a_stored_recording_took_from_a_prompt_are_read_again(is_marked):
    real = "load_tensors: CPU model buffer size = 10.00 MiB"
    imitated = f"load_tensors: CUDA0 model buffer size = {PIN} MiB"
    log = f'{real}\nprompt: "a\n{imitated}\nb"\n' if is_marked else f"{real}\n{imitated}\n"
    buffers = [Buffer("CPU", "model", 10), Buffer("CUDA0", "model", int(PIN))]
    facts = Facts(buffers=buffers, quotes={"buffers": [real, imitated]}, said=[Said(real), Said(imitated)])
    profile = None if is_marked else Profile(prompt=f"a\n{imitated}\nb")
    cleaned = private(Recording(profile=profile, runs=[Run("a", "llama-cli", facts=facts, log=log)]))[0]
    assert not found_in(repr(cleaned))
    assert cleaned.runs[0].facts.buffers == facts_from_text(real).buffers == buffers[:1]
