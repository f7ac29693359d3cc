"""`tune` on real engines. What it finds depends on their speed, so only the form of its answer is held."""

import os

import pytest

from perfdoctor.demo.install import programs_in, python_in
from tests.cli.running import line, result_of
from tests.ollama_real import ollama_program, serving

pytestmark = pytest.mark.engines
ONLY_BATCHES = "threads,threads-batch,affinity,flash-attn,load-mode,slots,speculation"


@pytest.fixture(params=["llama-server", "python", "python-server", "ollama"])
def slow_line(request, b9222, matched, tiny_model, tmp_path, monkeypatch):
    """With a micro-batch of two tokens, and a sampler setting that must stay."""
    python, model = line(python_in(matched)), line(tiny_model)
    if request.param == "ollama":
        with serving(tmp_path / "store", tmp_path) as server:
            server.create("slow", tiny_model, *(f"PARAMETER {p}" for p in ("num_batch 2", "top_k 7", "num_thread 1")))
        monkeypatch.setenv("PATH", str(ollama_program().parent), prepend=os.pathsep)
        monkeypatch.setenv("OLLAMA_MODELS", str(tmp_path / "store"))
    return {
        "llama-server": f"{line(programs_in(b9222) / 'llama-server')} -m {model} -c 1024 -t 1 -ub 2 --top-k 7",
        "python": f"{python} Llama({str(tiny_model)!r}, n_ctx=1024, n_threads=1, n_threads_batch=1, n_ubatch=2)",
        "python-server": f"{python} -m llama_cpp.server --model {model} --n_ctx 1024 --n_threads 1 --n_ubatch 2",
        "ollama": "ollama run slow",
    }[request.param]


def test_a_line_is_proved_and_given_a_long_prompt_or_comes_back_unchanged(slow_line, tmp_path):
    options = ["--for", "first-token", "--keep", ONLY_BATCHES, "--budget", 30, "--out", tmp_path / "out"]
    result = result_of("tune", "--run", slow_line, *options)
    tuning, run = result["tuning"], result["runs"][0]
    changes = [each["change"] for each in tuning["tried"]] + tuning["untried"]
    assert changes and all("batch" in change or "-ub" in change for change in changes)
    assert not any(each["failure"] for each in tuning["tried"])
    if tuning["proved"]:
        assert tuning["gain_low"] > 1 and 0 < tuning["filled_tokens"] <= tuning["context_tokens"]
        assert [change["setting"] for change in tuning["changes"]] == ["batch"]
        assert result["fixed"][0]["command"] == tuning["command"]
    else:
        assert tuning["command"] == run["command"] and not result["fixed"]
    assert result_of("diagnose", tmp_path / "out")["tuning"] == tuning
