import re
from dataclasses import replace

import pytest
from markdown_it import MarkdownIt

from perfdoctor.analysis.diagnosis import diagnose
from perfdoctor.logs.read import facts_from_text
from perfdoctor.record.facts import Device, Facts
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Recording, Run
from perfdoctor.record.result import Comparison
from perfdoctor.reports.environment import commit_note
from perfdoctor.reports.issue.reproduce import repeat_command, steps
from perfdoctor.reports.issue.shells import Posix
from perfdoctor.reports.issue.text import FORMS, LIMIT, as_issue
from perfdoctor.reports.privacy.redaction import private
from tests.reports.scripted import comparison


def issue(recording, form=None):
    return as_issue(recording, diagnose(recording), form)


def test_the_form_follows_the_slow_run_unless_chosen():
    recording = comparison()
    assert "# Expected Behavior" in issue(recording)
    assert "### Name and Version" in issue(recording, "llama.cpp")
    recording.runs[1].engine = "llama-cli"
    assert "### Name and Version" in issue(recording)


@pytest.mark.parametrize("form", FORMS)
def test_the_first_screen_tells_the_story_and_the_rest_is_folded(form):
    recording = comparison()
    result = diagnose(recording)
    next(each for each in result.findings if each.cause == "mlock-failed").status = "ruled-out"
    text = as_issue(recording, result, form)
    script = next(token.content for token in MarkdownIt().parse(text) if token.type == "fence")
    first = text[: text.index(script) + len(script)]
    assert len([line for line in first.splitlines() if line and not line.startswith("<!--")]) <= 24
    assert "binding delivers 40% of native's speed" in first and "- binding: 99" in first
    assert re.search(r"Proved: threads-too-few.*Fix: --n_threads 2.*generation 6\d% faster", first)
    assert "Ruled out by experiment: mlock-failed" in first
    assert "llama-server -m story.gguf" in script and "--n_threads 1" in script and script.count("curl -sS") == 2
    assert "perfdoctor" not in first and "share llama.cpp commit 5e6229a" in text
    unfolded = re.sub(r"(?s)<details>.*?</details>", "", text)
    assert "Peak MiB" in text and "Peak MiB" not in unfolded and "failed to mlock 4096" not in unfolded


@pytest.mark.parametrize("form", ["llama.cpp", "llama-cpp-python"])
def test_it_holds_what_maintainers_ask_for(form):
    recording = comparison()
    recording.bench_table = "| model | test | t/s |\n| llama Q8_0 | tg64 | 251.20 ± 1.10 |"
    recording.runs[0].facts.quotes["version"] = [
        "version: 6191 (5e6229a8)",
        "built with cc 14.3.0 for x86_64-linux-gnu",
    ]
    text = issue(private(recording)[0], form)
    assert recording.bench_table in text and "\n".join(recording.runs[0].facts.quotes["version"]) in text


def test_a_log_of_ollama_gets_ollamas_form():
    facts = Facts(host_app="ollama", host_version="0.24.0", platform="wsl", launcher="docker")
    facts.devices = [Device("ROCm", name="Radeon RX 7900")]
    text = issue(Recording("logs", runs=[Run("a", "log", facts=facts)]))
    fields = dict(part.strip().split("\n", 1) for part in text.split("### ")[1:])
    assert list(fields) == ["What is the issue?", "Relevant log output", "OS", "GPU", "CPU", "Ollama version"]
    assert [fields[name].strip() for name in ("OS", "GPU", "Ollama version")] == ["WSL2, Docker", "AMD", "0.24.0"]


def test_the_steps_wait_until_each_server_has_loaded():
    runs = [
        Run("a", "llama-server", "llama-server -m m.gguf"),
        Run("b", "python-server", "python -m llama_cpp.server --model m.gguf"),
    ]
    assert re.findall(r"until curl .*:\d+(/\S+);", steps(runs, Profile(), Posix())) == ["/health", "/v1/models"]


def test_a_shared_commit_is_never_guessed():
    def note(*facts):
        return commit_note([Run(name, "log", facts=each) for name, each in zip("ab", facts, strict=True)])

    assert "do not share" in note(Facts(commit="1111111"), Facts(commit="2222222"))
    assert "none is reported by b" in note(Facts(commit="1111111", build=5), Facts(build=5))
    assert "same libllama" in note(Facts(library="/a/libllama.so"), Facts(library="/a/libllama.so"))


def test_it_fits_an_issue_and_text_stays_text():
    recording = comparison()
    hostile = "```\n# heading <img src=x> [a](http://b) @someone\n"
    recording.notes = [f"{number} {hostile}" for number in range(3000)]
    recording.model.name = hostile
    for run in recording.runs:
        run.log = hostile * 20_000
    text = issue(recording)
    page = MarkdownIt().render(text)
    assert len(text) <= LIMIT and "more lines are in" in text
    assert "<img" not in page and "<a " not in page and "<h1>heading" not in page and "<h1>Failure Logs" in page


def test_a_long_log_keeps_the_lines_that_tell_of_the_load():
    recording = comparison()
    metadata = [f"llama_model_loader: - kv {n:3}: general.{'k' * n} u32 = {n}" for n in range(200)]
    telling = ["print_info: file type   = Q8_0", "load_tensors: offloaded 3/5 layers to GPU"]
    for run in recording.runs:
        run.log = "\n".join([*telling, *metadata, *[f"slot release: id {n}" for n in range(400)]])
        run.facts.quotes = facts_from_text(run.log).quotes
    text = issue(recording)
    assert all(line in text for line in telling) and text.count("slot release") == 2 and text.count("\n") < 160


def test_a_log_of_the_binding_gets_the_bindings_form():
    assert "# Expected Behavior" in issue(Recording("logs", runs=[Run("a", "log", facts=Facts("python-server"))]))


def test_a_server_is_set_beside_a_server_where_one_is_as_fast():
    recording = comparison()
    result = diagnose(recording)
    recording.runs.append(Run("cli", "llama-cli", "llama-cli -m story.gguf"))
    for ratio, curls in ((0.98, 2), (0.7, 1)):
        result.comparisons = [
            Comparison("native", "cli", "gen_tps", ratio),
            Comparison("binding", "cli", "gen_tps", 0.4),
        ]
        assert as_issue(recording, result).count("curl -sS") == curls


def test_a_run_that_failed_beside_a_gap_brings_its_log():
    recording = comparison()
    recording.runs.append(Run("third", "llama-cli", "llama-cli", "failed", "it crashed", ["its last words"]))
    assert "its last words" in issue(recording)


def test_watched_clients_are_reproduced_each_with_its_own_settings():
    server = Run("", "llama-server", "llama-server -m /home/USER/m.gguf")
    script = steps([replace(server, profile=Profile(request={"top_k": top_k})) for top_k in (0, 40)], None, Posix())
    assert '"top_k": 0' in script and '"top_k": 40' in script and "-m ~/m.gguf" in script


@pytest.mark.parametrize("out", ["--out 'a b'", "--out=a"])
def test_the_command_that_repeats_does_not_reuse_the_folder(out):
    recording = Recording(invocation=f"perfdoctor compare {out} --run 'llama-cli -t 1'")
    assert repeat_command(recording) == "perfdoctor compare --run 'llama-cli -t 1'"
