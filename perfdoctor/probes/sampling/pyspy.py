"""Samples the stacks of a Python process with py-spy."""

import math
import platform
import shutil
import sys
import sysconfig

_RATE = 100
_NATIVE_MACHINES = ("x86_64", "amd64", "aarch64", "armv7l")


def find_pyspy() -> str | None:
    """Its own folder is seldom on PATH when perfdoctor was installed by pipx or uv."""
    return shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")


def native_is_supported() -> bool:
    return sys.platform in ("linux", "win32") and platform.machine().lower() in _NATIVE_MACHINES


def record_args(pid: int, seconds: float, output: str, *, native: bool) -> list[str]:
    timing = ["--rate", str(_RATE), "--duration", str(max(1, math.ceil(seconds)))]
    layout = ["--format", "raw", "--nolineno", "--output", output]
    return ["record", "--pid", str(pid), *timing, *layout, *(["--native"] if native else [])]


def read_stacks(text: str) -> dict[str, int]:
    stacks: dict[str, int] = {}
    for line in text.splitlines():
        stack, _, count = line.rpartition(" ")
        if stack and count.isdecimal():
            stacks[stack] = stacks.get(stack, 0) + int(count)
    return stacks


def why_refused(output: str) -> str:
    if "root on OSX" in output:
        return "macOS allows it only under sudo"
    if "SYS_PTRACE" in output:
        return "a container needs --cap-add SYS_PTRACE"
    if "Permission" in output or "not permitted" in output:
        return "the system does not let one process trace another"
    lines = [line.strip() for line in output.splitlines() if line.strip()]
    return next((line for line in lines if line.startswith("Error")), "it took no samples")[:200]
