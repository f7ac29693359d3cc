"""Outlives perfdoctor just long enough to end what it started and remove its temporary files.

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
import time

_GRACE_SECONDS = 3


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


def end_marked(variable: str, *roots: int) -> None:
    """End `roots`, every process that has inherited this variable, and all their descendants.

    The variable finds those that have lost their parent. They are asked first, so that they can restore the terminal.
    """
    import psutil

    known = set()
    for pid in roots:
        with contextlib.suppress(psutil.Error):
            known.add(psutil.Process(pid))
    for end in (psutil.Process.terminate, psutil.Process.kill):
        deadline = time.monotonic() + _GRACE_SECONDS
        signalled: set[psutil.Process] = set()
        while (known := _living(known, variable)) and time.monotonic() < deadline:
            for member in known - signalled:
                with contextlib.suppress(psutil.Error):
                    end(member)
            signalled |= known
            time.sleep(0.02)


def _living(known, variable):
    """Return those of `known` that still run, with every marked process, and with the descendants of both."""
    import psutil

    everyone = list(psutil.process_iter(["status", "environ"]))
    running = [each for each in everyone if each.info["status"] != psutil.STATUS_ZOMBIE]
    found = {each for each in running if each in known or variable in (each.info["environ"] or {})}
    for member in list(found):
        with contextlib.suppress(psutil.Error):
            found.update(child for child in member.children(recursive=True) if child in running)
    return found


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
    steps = {
        "marked": lambda mark: end_marked(*mark),
        "process": end_tree,
        "command": run,
        "folder": lambda path: shutil.rmtree(path, ignore_errors=True),
    }
    for kind, step in steps.items():
        for duty in duties:
            if duty[0] == kind:
                step(duty[1])


if __name__ == "__main__":
    main()
