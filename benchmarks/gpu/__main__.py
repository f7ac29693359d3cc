"""Tries perfdoctor on a real card. `pack` needs a network; `run` needs none."""

import argparse
import signal
import sys
import tempfile
from pathlib import Path

from benchmarks.gpu.smi import find_card
from benchmarks.gpu.steps import STEPS
from benchmarks.gpu.trial import run
from benchmarks.gpu.work import PROJECT, Work


def main() -> int:
    names = [step.name for step in STEPS]
    parser = argparse.ArgumentParser("python -m benchmarks.gpu", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    packing, running = commands.add_parser("pack", help="make the bundle"), commands.add_parser("run", help="the trial")
    for command in (packing, running):
        command.add_argument("--bundle", type=Path, default=PROJECT / ".gpu-bundle")
    running.add_argument("steps", nargs="*", help=f"default: all that have no result yet, of {', '.join(names)}")
    running.add_argument("--out", type=Path, required=True, help="the folder for the table, logs and recordings")
    running.add_argument("--work", type=Path, help="keeps builds, models and results between commands")
    running.add_argument("--seconds", type=float, default=560, help="the longest that this command may take")
    running.add_argument("--card", type=int, default=0, help="its index in nvidia-smi")
    running.add_argument("--rehearse", action="store_true", help="on the CPU, with tiny models")
    arguments = parser.parse_args()
    if arguments.command == "pack":
        from benchmarks.gpu.pack import pack

        return pack(arguments.bundle)

    if unknown := set(arguments.steps) - set(names):
        running.error(f"{', '.join(unknown)} is no step. The steps are {', '.join(names)}.")
    if not (arguments.bundle / "source.tar.xz").exists():
        running.error(f"{arguments.bundle} holds no bundle. Make one with: python -m benchmarks.gpu pack")
    if not (card := find_card(arguments.card)) and not arguments.rehearse:
        running.error(f"nvidia-smi shows no card {arguments.card}. Without one, add --rehearse.")
    folder = arguments.work or Path(
        tempfile.gettempdir(), "perfdoctor-" + ("rehearsal" if arguments.rehearse else "trial")
    )
    work = Work(folder.absolute(), arguments.bundle.absolute(), arguments.rehearse, card)
    steps = [step for step in STEPS if step.name != "cuda-compile" or arguments.rehearse]
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        return run(work, steps, arguments.steps, arguments.seconds, arguments.out)
    except KeyboardInterrupt:
        return 130


if __name__ == "__main__":
    sys.exit(main())
