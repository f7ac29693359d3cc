"""The relay between the real openai and ollama clients and real servers."""

import json
import math
import os
import select
import shlex
import subprocess
import sys
import threading
import zipfile

import httpx
import ollama
import pytest

from perfdoctor import api
from perfdoctor.engines.open import read_line
from perfdoctor.engines.relay.compression import zstd
from perfdoctor.workloads.profiles import load_profile
from tests.cli.running import COMMAND, line, perfdoctor, statuses, wait_for
from tests.ollama_real import serving
from tests.reports.schema import valid
from tests.watch.relayed.real import KEY, by_openai, conversation, llama_server, openai_client, words

pytestmark = pytest.mark.engines

TEMPLATE = 'TEMPLATE """{{ range .Messages }}{{ .Role }}: {{ .Content }}\n{{ end }}assistant:"""'
MISS = "prompt-cache-miss"


@pytest.fixture(scope="module")
def server(b9222, tiny_model):
    with llama_server(b9222, tiny_model, "-np", 1, "-c", 4096, "--cache-ram", 0) as url:
        yield url


@pytest.fixture(scope="module")
def real_ollama(tiny_model, tmp_path_factory):
    folder = tmp_path_factory.mktemp("ollama")
    with serving(folder / "store", folder) as running:
        running.create("synthetic", tiny_model, "PARAMETER num_thread 1", TEMPLATE)
        yield running


@pytest.fixture(autouse=True)
def quick_looks_and_no_loads(monkeypatch):
    monkeypatch.setattr("perfdoctor.watch.relayed.watcher._LOOK_SECONDS", 0.02)
    # On a busy machine Ollama can take as long to find a loaded model as to load one. Loads have scripted tests.
    monkeypatch.setattr("perfdoctor.watch.relayed.timeline._LEAST_LOAD_S", math.inf)


def watched(url, client, **more):
    return valid("watch", api.watch(url, run=client, **more).to_dict())


def requests_of(result):
    return sorted((each for run in result["runs"] for each in run["traffic"]["requests"]), key=lambda it: it["number"])


def steady(seed):
    return lambda _: words(400, seed)


def stamped(seed):
    return lambda turn: f"It is 12:0{turn}:30 now. {words(400, seed)}"


def test_only_the_client_that_stamps_its_system_prompt_is_accused(server):
    def clients(url):
        list(conversation(by_openai(url, key="one"), steady(1), 4, 1))
        list(conversation(by_openai(url, key="two"), stamped(2), 4, 2))

    result = watched(server, clients)
    calm, stamping = (run["traffic"]["requests"] for run in result["runs"])
    assert [each["miss"] for each in calm] == [None] * 4 and all(each["cached_share"] > 0.8 for each in calm[1:])
    assert [(each["miss"], each["miss_in"]) for each in stamping[1:]] == [("time", "system")] * 3
    assert all(each["shared_tokens"] < 20 < 400 < each["reread_tokens"] for each in stamping[1:])
    assert MISS not in statuses(result, "client-1")
    [finding] = [each for each in result["findings"] if each["cause"] == MISS]
    assert finding["seconds"] == pytest.approx(result["runs"][1]["wait"]["reread_s"], abs=0.011)
    assert "time" in finding["summary"]


def test_two_conversations_take_one_slot_from_each_other(server):
    def clients(url):
        list(zip(*(conversation(by_openai(url, key=str(n)), steady(n), 3, n) for n in (3, 4)), strict=True))

    assert [each["miss"] for each in requests_of(watched(server, clients))] == [None] * 2 + ["slot"] * 4


def test_a_third_slot_leaves_each_conversation_its_context(b9222, tiny_model):
    def clients(url):
        list(zip(*(conversation(by_openai(url, key=str(n)), steady(n), 3, n) for n in (3, 4, 5)), strict=True))

    with llama_server(b9222, tiny_model, "-np", 2, "-c", 4096, "--cache-ram", 0) as url:
        findings = watched(url, clients)["findings"]
    assert {each["fix"].split(";")[0] for each in findings if each["cause"] == MISS} == {"-np 3 -c 6144"}


def test_a_request_behind_another_queues_and_a_hang_up_frees_the_slot(b9222, tiny_model):
    def clients(url):
        body = {"prompt": words(5, 5), "stream": True, "ignore_eos": True}
        with httpx.stream("POST", f"{url}/completion", json=body, trust_env=False, timeout=120) as endless:
            next(lines := endless.iter_lines())
            waiting = threading.Thread(target=by_openai(url), args=([{"role": "user", "content": words(5, 6)}],))
            waiting.start()
            wait_for(lambda: "requests_deferred 1" in httpx.get(f"{url}/metrics", trust_env=False, timeout=120).text)
            next(lines)
        waiting.join()

    # With the context shifting, the first answer ends only if the hang-up reaches the server.
    with llama_server(b9222, tiny_model, "-np", 1, "-c", 512, "--context-shift", "--metrics") as url:
        first, second = requests_of(watched(url, clients))
    assert (first["ending"], second["ending"], first["queue_ms"]) == ("abandoned", "answered", 0)
    assert 0 < second["queue_ms"] < second["ttft_ms"]


def test_claude_codes_stamp_costs_llama_server_nothing_and_is_not_blamed_for_a_lost_slot(server):
    def client(url):
        for stamp in ("1a2b3", "4c5d6", None, "7e8f9"):
            system = f"x-anthropic-billing-header: cc_version=2.1; cch={stamp}; {words(300, 11)}" if stamp else "Other."
            body = {"system": system, "messages": [{"role": "user", "content": words(20, 12)}], "max_tokens": 2}
            httpx.post(f"{url}/v1/messages", json=body, trust_env=False, timeout=120).raise_for_status()

    requests = requests_of(watched(server, client))
    assert requests[1]["cached_share"] > 0.9 and [each["miss"] for each in requests] == [None, None, None, "slot"]


@pytest.mark.parametrize("stream", [True, False])
def test_every_route_of_llama_server_is_understood(server, stream):
    tokens = 200  # a short answer can arrive in one piece, and then has no rate

    def client(url):
        for path, length in [("/completion", "n_predict"), ("/v1/completions", "max_tokens")]:
            ask(url + path, {"prompt": words(100, f"{path}{stream}"), length: tokens})
        for path in ("/v1/chat/completions", "/v1/messages"):
            ask(
                url + path,
                {"messages": [{"role": "user", "content": words(100, f"{path}{stream}")}], "max_tokens": tokens},
            )
        ask(f"{url}/v1/responses", {"input": words(100, stream), "max_output_tokens": tokens})
        assert openai_client(url).models.list().data

    def ask(url, body):
        for _ in range(2):
            httpx.post(url, json=body | {"stream": stream}, trust_env=False, timeout=120).raise_for_status()

    requests = requests_of(watched(server, client))
    assert [each["route"] for each in requests[::2]] == ["completion", "completions", "chat", "messages", "responses"]
    for new, again in zip(requests[::2], requests[1::2], strict=True):
        assert 100 <= new["prompt_tokens"] == again["prompt_tokens"] < 120 and new["gen_tokens"] == tokens
        assert new["cached_share"] < 0.1 and again["cached_share"] > 0.9 and not again["estimated"]
        assert not stream or (new["ttft_ms"] and (new["gen_tps"] or again["gen_tps"]))


def by_ollama(url, context):
    client, options = ollama.Client(host=url, trust_env=False), {"num_predict": 8, "num_ctx": context, "seed": 1}
    return lambda messages: "".join(
        part.message.content for part in client.chat("synthetic", messages, stream=True, options=options)
    )


def test_ollamas_client_is_told_of_its_stamp_and_of_the_silent_cut(real_ollama):
    def clients(url):
        list(conversation(by_ollama(url, 1024), steady(1), 3, 1))
        list(conversation(by_ollama(url, 1024), stamped(2), 3, 2))
        list(conversation(by_ollama(url, 1024), lambda _: words(50, 3), 7, 3, added=200))
        answer = ollama.Client(host=url, trust_env=False).generate(
            "synthetic", words(20, 4), options={"num_predict": 5, "num_ctx": 1024}
        )
        assert answer.eval_count == 5

    result = watched(real_ollama.url, clients)
    *chats, whole = requests_of(result)
    misses = [each["miss"] for each in chats]
    assert misses[:6] == [None] * 4 + ["time"] * 2 and misses[-1] == "cut"
    assert statuses(result)["prompt-exceeds-context"] == "likely"
    assert (whole["route"], whole["streamed"], whole["gen_tokens"]) == ("ollama-generate", False, 5)
    assert whole["ttft_ms"]


def test_a_compressed_request_to_ollama_gets_its_reason_for_a_miss(real_ollama):
    def client(url):
        for turn in range(2):
            body = {"model": "synthetic", "instructions": stamped(13)(turn), "input": "Hi", "max_output_tokens": 2}
            packed, headers = zstd.compress(json.dumps(body).encode()), {"Content-Encoding": "zstd"}
            reply = httpx.post(f"{url}/v1/responses", content=packed, headers=headers, trust_env=False, timeout=120)
            reply.raise_for_status()

    assert [each["miss"] for each in requests_of(watched(real_ollama.url, client))] == [None, "time"]


def test_a_steady_client_of_ollamas_openai_routes_gets_no_finding(real_ollama):
    def clients(url):
        list(conversation(by_openai(url, "synthetic"), steady(5), 3, 5))
        for _ in range(2):
            openai_client(url).responses.create(model="synthetic", input=words(300, 6), max_output_tokens=4)

    result = watched(real_ollama.url, clients)
    assert [each["miss"] for each in requests_of(result)] == [None] * 5 and MISS not in statuses(result)


MARKED = f"""
import openai, sys
client = openai.OpenAI(api_key={KEY!r}, default_headers={{"User-Agent": "zebraagent/1"}})
tool = {{"type": "function", "function": {{"name": "zebratool", "parameters": {{"type": "object"}}}}}}
for turn in range(3):
    system = f"zebrastamp{{'abc'[turn]}} zebrasystem " + {words(400, 7)!r}
    messages = [{{"role": "system", "content": system}}, {{"role": "user", "content": sys.argv[1]}}]
    answer = client.chat.completions.create(
        model="zebramodel", messages=messages, max_tokens=12, user="zebrauser", stop=["zebrastop"],
        extra_query={{"zebraquery": "1"}}, extra_body={{"grammar": 'root ::= "zebraanswer"', "zebrafield": 1}},
    )
    assert answer.choices[0].message.content in "zebraanswer"
try:
    client.chat.completions.create(model="zebramodel", messages=[{{"role": "zebrarole"}}], tools=[tool])
except openai.APIStatusError:
    pass
"""


def everything_in(folder):
    for path in filter(os.path.isfile, folder.rglob("*")):
        yield path.read_bytes()
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                yield from map(archive.read, archive.namelist())


def test_no_word_of_a_prompt_an_answer_or_a_key_is_kept(server, tmp_path, data_folder):
    (script := tmp_path / "app.py").write_text(MARKED)
    out, client = tmp_path / "out", line(sys.executable, script, "zebraquestion")
    env = os.environ | {"FORCE_COLOR": "1"}
    done = perfdoctor("watch", server, "--run", client, "--out", out / "recording", "--verbose", env=env)
    assert done.returncode == 0 and "system prompt changes" in done.stderr and "status" not in done.stdout
    result = valid("diagnose", api.diagnose(out / "recording").to_dict())
    assert [each["ending"] for each in requests_of(result)] == ["answered"] * 3 + ["refused"]
    for name in ("report.html", "report.md", "report.zip", "runs.csv"):
        api.report(out / "recording", output=out / name)
    assert api.diagnose(out / "report.zip").to_dict()["runs"][0]["traffic"] == result["runs"][0]["traffic"]
    printed = [each.encode() for each in (done.stdout, done.stderr, json.dumps(result))]
    assert not any(b"zebra" in each for each in [*printed, *everything_in(out), *everything_in(data_folder)])


def test_a_terminal_is_shown_the_words_that_differ(server, tmp_path):
    pty = pytest.importorskip("pty", reason="Windows has no pseudo-terminal")
    (script := tmp_path / "app.py").write_text(MARKED)
    ours, theirs = pty.openpty()
    command = [*COMMAND, "watch", server, "--run", line(sys.executable, script, "Hello")]
    shown = b""
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=theirs) as process:
        while select.select([ours], [], [], 0.1)[0] or process.poll() is None:
            shown += os.read(ours, 4096) if select.select([ours], [], [], 0)[0] else b""
        assert b"zebra" not in process.stdout.read()
    os.close(ours), os.close(theirs)
    assert b"was: \xe2\x80\xa6zebrastampa" in shown and b"now: \xe2\x80\xa6zebrastampb" in shown


def test_a_relay_stays_until_it_is_ended_and_saves_as_it_goes(server, tmp_path):
    command = [*COMMAND, "watch", server, "--listen", "0", "--out", tmp_path, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            list(conversation(by_openai(process.stderr.readline().split()[1]), steady(8), 2, 8))
            wait_for(lambda: "client-1" in (tmp_path / "recording.json").read_text())
        finally:
            process.terminate()
        output, _ = process.communicate()
    if sys.platform != "win32":  # where terminate() kills
        assert process.returncode == 0 and len(requests_of(json.loads(output))) == 2


@pytest.mark.parametrize("system", [stamped(9), steady(10)], ids=["stamped", "steady"])
def test_relayed_traffic_is_replayed_with_its_shape(server, tmp_path, system):
    recorded = api.watch(server, run=lambda url: list(conversation(by_openai(url), system, 3, 9)), out=tmp_path)
    wanted = requests_of(recorded.to_dict())
    assert [call.prompt_tokens for call in load_profile(str(tmp_path)).calls] == [it["prompt_tokens"] for it in wanted]
    replayed = watched(server, lambda url: api.compare(runs=[url], profile=tmp_path, budget=1, experiments=False))
    last = [each for each in requests_of(replayed) if each["prompt_tokens"] > 300][-3:]
    assert [each["prompt_tokens"] for each in last] == pytest.approx([it["prompt_tokens"] for it in wanted], rel=0.1)
    assert [each["cached_share"] for each in last] == pytest.approx([it["cached_share"] for it in wanted], abs=0.1)


OPENAI_APP = """
import openai, sys
client = openai.OpenAI(api_key="hush")
model = client.models.list().data[0].id
client.chat.completions.create(
    model=model, messages=[{"role": "user", "content": input()}], temperature=0.3, extra_body={"top_k": 0}
)
open(sys.argv[1], "w")
"""


def test_a_script_that_uses_openai_becomes_a_run_of_its_server(server, tiny_model, tmp_path):
    (script := tmp_path / "app.py").write_text(OPENAI_APP)
    typed = f"OPENAI_BASE_URL={server}/v1 {line(sys.executable, script, tmp_path / 'went on')}"
    command = read_line(typed, None, None)
    assert (command.url, command.api_key) == (f"{server}/v1", "hush") and not (tmp_path / "went on").exists()
    assert command.request == {"temperature": 0.3, "top_k": 0, "model": tiny_model.name}
    result = api.compare(runs=[typed], budget=1, experiments=False).to_dict()
    assert result["runs"][0]["gen_tps"] and result["runs"][0]["facts"]["top_k"] == 0
    assert "top-k-disabled" in statuses(result)


@pytest.mark.parametrize(("options", "loading"), [({}, {}), ({"num_ctx": 512}, {"num_ctx": 512})])
def test_a_script_that_uses_ollama_becomes_a_run_of_its_model(real_ollama, tmp_path, monkeypatch, options, loading):
    monkeypatch.setenv("OLLAMA_HOST", real_ollama.url)
    (script := tmp_path / "app.py").write_text(
        f"import ollama\nollama.generate('synthetic', 'Hello', options={options | {'top_k': 7}})"
    )
    command = read_line(shlex.join([sys.executable, str(script)]), None, None)
    assert (command.hosted.name, command.request, command.keywords) == ("synthetic:latest", {"top_k": 7}, loading)
    # Options that force a load are never sent to the user's own server.
    assert command.url == (None if loading else real_ollama.url)
