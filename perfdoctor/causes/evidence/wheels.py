"""The binding's prebuilt wheel for this machine's GPU, which needs no compiler."""

import re

from perfdoctor.causes.evidence.rebuild import pip_install, wanted_backend
from perfdoctor.record.facts import EngineKind, Facts
from perfdoctor.record.host import Host, Toolkit
from perfdoctor.settings.descriptions import about

_INDEX = "https://abetlen.github.io/llama-cpp-python/whl/"
# By CUDA release, the least and the greatest compute capability that its wheels hold.
_CUDA = {(11, 8): (6.0, 8.9), **{(12, minor): (6.0, 99.0) for minor in range(1, 6)}}
_CUDA |= {(13, 0): (7.5, 99.0), (13, 2): (7.5, 99.0)}
_USUAL_CUDA = (12, 4)
_PYTHONS = ((3, 10), (3, 11), (3, 12))


def wheel_command(
    engine: EngineKind, facts: Facts, host: Host | None, python: str | None = None, toolkit: Toolkit | None = None
) -> str | None:
    if not about(engine).is_binding or not (index := _index(facts, host, toolkit)):
        return None
    # Without --only-binary, pip prefers a newer release's source to the wheel, and builds it for the CPU.
    words = f"--only-binary llama-cpp-python --extra-index-url {_INDEX}{index} llama-cpp-python"
    return pip_install(words, facts, host, python)


def wheel_first(wheel: str | None, build: str) -> str:
    return f"{wheel}\nOr build it: {build}" if wheel else build


def _index(facts: Facts, host: Host | None, toolkit: Toolkit | None) -> str | None:
    backend, system = wanted_backend(facts, host), host.system if host else facts.platform
    python = _numbers(facts.packages.get("Python") or facts.packages.get("python") or "")
    if backend in ("CUDA", "Metal") and python and python not in _PYTHONS:
        return None
    if backend == "Metal":
        return None if host and host.rosetta else "metal"
    if system == "macos" or (host and host.machine.lower() not in ("", "x86_64", "amd64")):
        return None
    if backend == "CUDA":
        return _cuda(host, toolkit)
    return {"Vulkan": "vulkan", "ROCm": "hip-radeon" if system == "windows" else "rocm72"}.get(backend or "")


def _cuda(host: Host | None, toolkit: Toolkit | None) -> str | None:
    """The newest that the driver runs and that holds every card. It loads CUDA's libraries of its own major release."""
    cards = [gpu for gpu in host.gpus if gpu.vendor == "nvidia"] if host else []
    driver = next((_numbers(gpu.cuda_version) for gpu in cards if gpu.cuda_version), _USUAL_CUDA)
    levels = [major + minor / 10 for major, minor in filter(None, (_numbers(gpu.architecture or "") for gpu in cards))]
    able = [
        release
        for release, (least, most) in _CUDA.items()
        if release <= driver and all(least - 0.01 < level < most + 0.01 for level in levels)
    ]
    installed = _numbers(toolkit.version or "")[:1] if toolkit else ()
    best = max(able, key=lambda release: (release[:1] == installed, release), default=None)
    return best and f"cu{best[0]}{best[1]}"


def _numbers(version: str) -> tuple[int, ...]:
    found = re.match(r"(\d{1,3})\.(\d{1,3})", version)
    return (int(found[1]), int(found[2])) if found else ()
