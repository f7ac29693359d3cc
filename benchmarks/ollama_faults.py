"""Plant faults in a real Ollama that runs a trained model, and see whether `perfdoctor compare` names and proves them.

The server is started as a user's would be, so every proof that needs a reload goes through a private one.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path

import psutil

from benchmarks.trained_model import trained_model
from tests.ollama_real import serving

CORES = psutil.cpu_count(logical=False) or 1


@dataclass
class Case:
    cause: str | None
    parameter: str = ""
    variables: dict[str, str] = field(default_factory=dict)
    flags: tuple[str, ...] = ()


CASES = {
    "default": Case(None),
    "keep-alive": Case("model-reloads", variables={"OLLAMA_KEEP_ALIVE": "0"}),
    "few-threads": Case("threads-too-few", "num_thread 1"),
    "many-threads": Case("threads-oversubscribed", f"num_thread {2 * CORES}"),
    "batch": Case("batch-too-small", "num_batch 2"),
    "top-k": Case("top-k-disabled", "top_k 0"),
    "long-prompt": Case("prompt-exceeds-context", "num_ctx 512", flags=("--depth", "700")),
}


def findings(case: Case, folder: Path, flags: list[str]) -> list[dict]:
    with serving(folder / "store", folder, **case.variables) as server:
        server.create("planted", trained_model(), *([f"PARAMETER {case.parameter}"] if case.parameter else []))
        command = [sys.executable, "-m", "perfdoctor", "compare", "--run", "ollama run planted", "--json"]
        env = server.env | {"PATH": str(server.program.parent), "PERFDOCTOR_DATA": str(folder / "data")}
        env = {name: value for name, value in env.items() if name not in case.variables}
        done = subprocess.run([*command, *case.flags, *flags], env=env, capture_output=True, text=True, check=True)
    return json.loads(done.stdout)["findings"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--only", choices=list(CASES), nargs="+", default=list(CASES))
    parser.add_argument("--budget", help="of each trial; by default, perfdoctor's own")
    parser.add_argument("--keep", type=Path, help="a folder for the recordings")
    arguments = parser.parse_args()
    proved, accused = [], []
    with tempfile.TemporaryDirectory() as temporary:
        (folder := arguments.keep or Path(temporary)).mkdir(parents=True, exist_ok=True)
        for seed, name in ((seed, name) for seed in range(arguments.rounds) for name in arguments.only):
            began, case = time.monotonic(), CASES[name]
            flags = ["--seed", str(seed), *(["--budget", arguments.budget] if arguments.budget else [])]
            found = [(each["cause"], each["status"]) for each in findings(case, folder, flags)]
            if case.cause:
                proved.append(found[:1] == [(case.cause, "confirmed")])
            else:
                accused.append(any(status in ("confirmed", "likely") for _, status in found))
            print(f"{name:13} {time.monotonic() - began:4.0f} s  {', '.join(map(' '.join, found))}", flush=True)
    print(f"first and confirmed: {sum(proved)} of {len(proved)} (target 90%)")
    print(f"a default Ollama accused: {sum(accused)} of {len(accused)} (target none)")


if __name__ == "__main__":
    main()
