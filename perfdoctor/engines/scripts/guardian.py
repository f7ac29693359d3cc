"""Outlives perfdoctor just long enough to end its engines and remove its temporary files.

Each line of standard input adds or withdraws a duty. The input closes however perfdoctor dies, on every platform.
"""

# mypy: allow-untyped-defs, allow-untyped-calls, no-check-untyped-defs

import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys


def end_tree(pid):
    processes = []
    with contextlib.suppress(Exception):
        import psutil

        root = psutil.Process(pid)
        processes = [root, *root.children(recursive=True)]
    if sys.platform != "win32":
        with contextlib.suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    for member in processes:
        with contextlib.suppress(Exception):
            member.kill()


def run(argv):
    with contextlib.suppress(OSError, subprocess.SubprocessError):
        subprocess.run(argv, stdin=subprocess.DEVNULL, timeout=60)


def main():
    # A service manager signals every process of a job at once, and this one must be the last to go.
    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        if hasattr(signal, name):
            signal.signal(getattr(signal, name), signal.SIG_IGN)
    duties = []
    for line in sys.stdin.buffer:
        with contextlib.suppress(ValueError):
            wanted, *duty = json.loads(line)
            (duties.append if wanted else duties.remove)(duty)
    steps = {"process": end_tree, "command": run, "folder": lambda path: shutil.rmtree(path, ignore_errors=True)}
    for kind, step in steps.items():
        for duty in duties:
            if duty[0] == kind:
                step(duty[1])


if __name__ == "__main__":
    main()
