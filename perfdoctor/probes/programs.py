"""Asking one of the system's own programs."""

import subprocess


def output_of(*command: str, timeout: float = 2.0, with_errors: bool = False) -> bytes:
    """Empty if the program is missing, fails or hangs."""
    try:
        errors = subprocess.STDOUT if with_errors else subprocess.DEVNULL
        done = subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=errors, timeout=timeout, check=True
        )
    except (OSError, subprocess.SubprocessError):
        return b""
    return done.stdout


def sysctl(name: str) -> str:
    return output_of("/usr/sbin/sysctl", "-n", name).decode(errors="replace").strip()
