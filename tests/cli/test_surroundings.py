"""The commands that need no engine, in the places where people run them."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.running import COMMAND, perfdoctor

RECORDING = Path(__file__).parents[1] / "record/format-1.zip"
COLOUR = re.compile(rb"\x1b\[[\d;]*\b[39][0-7]m")


@pytest.mark.parametrize("columns", [50, 80])
def test_help_and_explanations_are_whole_and_fit(columns):
    for arguments in (["--help"], ["explain"], ["explain", "setting-differs"]):
        done = perfdoctor(*arguments, env={**os.environ, "COLUMNS": str(columns)})
        assert done.returncode == 0
        assert all(len(line) <= columns and not line.endswith("...") for line in done.stdout.splitlines()[1:])


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
@pytest.mark.parametrize("no_color", ["", "1"])
def test_no_color_is_obeyed_on_a_terminal(no_color):
    ours, theirs = os.openpty()
    env = {"TERM": "xterm-256color", "NO_COLOR": no_color, "PATH": os.defpath}
    output = b""
    with subprocess.Popen([*COMMAND, "diagnose", RECORDING], stdout=theirs, env=env), open(ours, "rb", 0) as terminal:
        os.close(theirs)
        try:
            while chunk := terminal.read(4096):
                output += chunk
        except OSError:  # Linux's way to say that the other end has closed
            pass
    assert b"delivers" in output and bool(COLOUR.search(output)) != bool(no_color)


@pytest.mark.skipif(sys.platform != "linux", reason="drops root's rights with setpriv")
def test_no_rights_a_home_that_cannot_be_written_and_an_ascii_locale(tmp_path):
    (home := tmp_path / "home").mkdir(0o500)
    (folder := tmp_path / "mes données").mkdir()
    shutil.copy(RECORDING, given := folder / "reçu.zip")
    env = {"HOME": str(home), "PATH": os.defpath, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    plain_user = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []

    def run(*arguments):
        return subprocess.run([*plain_user, *COMMAND, *arguments], env=env, capture_output=True, errors="replace")

    for arguments in (
        ["check", "--llama-cpp", folder],
        ["report", given, "--output", folder / "é.zip"],
        ["diagnose", folder / "é.zip"],
    ):
        done = run(*arguments)
        assert done.returncode == 0, done.stderr
    refused = run("report", given, "--output", home / "a.md")
    assert refused.returncode == 2 and "Permission denied" in refused.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs /dev/full")
@pytest.mark.parametrize("redirection", ["2>&-", "2>/dev/full", "2</dev/null", "2>&- <&-", "2>&1 | true"])
def test_a_lost_standard_error_changes_no_exit_code(redirection, tmp_path):
    def status(*arguments):
        script = f'set -o pipefail; "$@" {redirection}'
        return subprocess.run(["bash", "-c", script, "-", *COMMAND, *arguments], capture_output=True).returncode

    assert status("report", RECORDING, "--output", tmp_path / "a.md") == 0
    assert status("diagnose", tmp_path / "missing.log") == 2
    assert status("diagnose", "--no-such-flag") == 2


def test_a_code_page_without_blocks_gets_digits():
    env = {**os.environ, "PYTHONIOENCODING": "cp1252"}
    shown = subprocess.run([*COMMAND, "diagnose", RECORDING], env=env, capture_output=True).stdout.decode("cp1252")
    assert "?" not in shown and re.search(r"(?m)  cores *\r?\n.*\d  \d\d *\r?$", shown)
