"""perfdoctor as a user runs it."""

import json
import shlex
import subprocess
import sys
import time

from typer.testing import CliRunner

from perfdoctor.cli.main import build_app
from tests.reports.schema import valid

COMMAND = [sys.executable, "-m", "perfdoctor"]


def perfdoctor(*arguments, **options):
    return subprocess.run([*COMMAND, *map(str, arguments)], capture_output=True, encoding="utf-8", **options)


def result_of(*arguments, **options):
    done = perfdoctor(*arguments, "--json", **options)
    assert done.returncode == 0, done.stdout[-3000:] + done.stderr
    return valid("compare" if arguments[0] == "demo" else arguments[0], json.loads(done.stdout))


def line(*words):
    return shlex.join(map(str, words))


def statuses(result, run=None):
    return {f["cause"]: f["status"] for f in result["findings"] if run in (None, f["run"])}


def finding(result, cause):
    return next(each for each in result["findings"] if each["cause"] == cause)


def wait_for(condition, seconds=120):
    ends = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < ends, "the condition never came true"
        time.sleep(0.05)
    return value


def invoked(*arguments):
    """In this process, which is quicker and sees the scripted engines. Our errors are raised."""
    words = [str(each) for each in arguments]
    return CliRunner().invoke(build_app(words), words, catch_exceptions=False)
