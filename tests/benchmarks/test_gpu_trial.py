import random
import sys
import zipfile

import pytest

from benchmarks.gpu.pack import to_carry
from benchmarks.gpu.results import leave
from benchmarks.gpu.rows import Row, judged, table, unchecked
from benchmarks.gpu.trial import UNFINISHED, Step, run
from benchmarks.gpu.work import OutOfTime, Work


def passes(work):
    return [judged(work.step, "this", "this", True)]


def crashes(work):
    raise KeyError("gpu_busy")


def hangs(work):
    work.call([sys.executable, "-c", "import time; time.sleep(600)"])


@pytest.fixture
def trial(tmp_path):
    def take(steps, asked=(), seconds=60):
        code = run(Work(tmp_path / "work", tmp_path), steps, list(asked), seconds, tmp_path / "out")
        return code, (tmp_path / "out" / "table.txt").read_text()

    return take


@pytest.mark.skipif(sys.platform != "linux", reason="the trial runs on Linux")
def test_it_goes_on_after_a_crash_and_a_hang(trial):
    code, text = trial(
        [Step("a", crashes, 5), Step("b", hangs, 0.2), Step("c", passes, 5), Step("d", passes, 5, ("a",))]
    )
    assert code == 1
    assert all(
        words in text for words in ("KeyError", "it was stopped", "needs a", "1 passed, 2 failed, 1 not checked")
    )


def test_the_next_command_goes_on_where_time_ran_out(trial):
    taken = []

    def builds(work):
        taken.append(work.step)
        if len(taken) == 1:
            raise OutOfTime
        return passes(work)

    steps = [Step("build", builds, None), Step("check", builds, 30, ("build",))]
    assert trial(steps)[0] == UNFINISHED
    assert trial(steps, seconds=10)[0] == UNFINISHED
    assert trial(steps)[0] == trial(steps)[0] == trial(steps, ["check"])[0] == 0
    assert taken == ["build", "build", "check", "check"]


def test_what_was_not_checked_is_no_pass():
    text = table([unchecked(judged("a", "this", "this", True), "no card"), Row("b", "this", "that " * 40, "FAIL")])
    assert "no card; seen: this" in text
    assert text.endswith("0 passed, 1 failed, 1 not checked")
    assert text.count("that") == 40


def test_results_keep_to_a_few_files_of_limited_size(tmp_path):
    (tmp_path / "logs").mkdir()
    for name, size in {"small.log": 100, "medium.log": 30_000, "large.log": 40_000}.items():
        (tmp_path / "logs" / name).write_bytes(random.Random(0).randbytes(size))
    leave(tmp_path, tmp_path / "out", "table", limit=50_000)
    sizes = [path.stat().st_size for path in (tmp_path / "out").iterdir()]
    assert len(sizes) <= 8 and max(sizes) <= 50_000
    with zipfile.ZipFile(tmp_path / "out" / "logs.zip") as logs:
        assert logs.namelist() == ["small.log", "medium.log", "left-out.txt"]
        assert logs.read("left-out.txt") == b"large.log\n"


def test_the_bundle_carries_what_is_required_and_missing():
    pyproject = """
        [project]
        dependencies = ["pandas>=2", "httpx-sse>=0.4", "PyYAML"]
        optional-dependencies.demo = ["gguf>=0.17", "py-rattler"]
    """
    requires = ["numpy>=1.20", "diskcache", 'uvicorn; extra == "server"', 'twine; extra == "dev"']
    metadata = "".join(f"Requires-Dist: {line}\n" for line in requires)
    assert to_carry(pyproject, metadata) == ["httpx-sse>=0.4", "gguf>=0.17", "diskcache", "uvicorn"]
