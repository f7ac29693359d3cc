"""The versions in the interpreter that holds the binding, which its issue form asks for."""

import re
from functools import cache

from perfdoctor.engines.discovery.inspect import interpreter_of
from perfdoctor.engines.process.one_shot import run_once
from perfdoctor.record.facts import Facts
from perfdoctor.settings.command import Command

_BINDING = "llama_cpp_python"
_SCRIPT = f"""
import contextlib, importlib.metadata, platform
print("installed: Python", platform.python_version())
for name in ("{_BINDING}", "numpy", "fastapi", "uvicorn"):
    with contextlib.suppress(ImportError):
        print("installed:", name, importlib.metadata.version(name))
"""


def package_facts(command: Command) -> Facts:
    python = interpreter_of(command)
    packages = dict(_installed(*python)) if python else {}
    return Facts(binding_version=packages.pop(_BINDING, None), packages=packages)


@cache
def _installed(*python: str) -> list[tuple[str, str]]:
    text, _ = run_once(Command("python", list(python)), ["-c", _SCRIPT])
    return re.findall(r"^installed: (\S+) (\S+)", text, re.MULTILINE)
