"""What the three share."""

import json
import subprocess
import sys
from pathlib import Path
from typing import NoReturn

from benchmarks.gpu.rows import Row, table

PROJECT = Path(__file__).parents[2]


def run(*words: object, **options) -> str:
    return subprocess.run(list(map(str, words)), check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def install_packages(*names: str) -> None:
    if subprocess.run(["dpkg", "-s", *names], capture_output=True).returncode:
        run("apt-get", "update")
        run("apt-get", "install", "-y", "--no-install-recommends", *names)


def result_of(*arguments: object) -> dict:
    return json.loads(run(sys.executable, "-m", "perfdoctor", *arguments, "--json"))


def finish(rows: list[Row]) -> NoReturn:
    print(table(rows))
    sys.exit(any(row.result == "FAIL" for row in rows))
