"""Makes the bundle: everything that the trial needs and the card's machine lacks."""

import email
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks.gpu.source import BINDING, trim
from benchmarks.gpu.work import MIB, PROJECT

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

LIMIT_MIB = 64
TARGET_HAS = {"numpy", "scipy", "pandas", "psutil", "nvidia-ml-py", "typer", "rich", "httpx", "jinja2", "pyyaml"}
_NVML_HEADER = "nvidia-nvml-dev==13.0.*"  # llama.cpp includes nvml.h, which not every CUDA toolkit holds
# pip matches a platform exactly, and does not take an older glibc for a newer one.
_PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_17_x86_64", "manylinux2014_x86_64", "manylinux1_x86_64")


def pack(bundle: Path) -> int:
    shutil.rmtree(bundle / "wheels", ignore_errors=True)
    bundle.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        _download(Path(folder), "--no-deps", "--no-binary", name_of(BINDING), BINDING)
        trim(next(Path(folder).iterdir()), bundle / "source.tar.xz")
    with tarfile.open(bundle / "source.tar.xz") as source:
        metadata = source.extractfile("PKG-INFO")
        assert metadata
        wanted = to_carry((PROJECT / "pyproject.toml").read_text(), metadata.read().decode())
    wanted.append(_NVML_HEADER)
    platforms = [f"--platform={platform}" for platform in _PLATFORMS]
    _download(bundle / "wheels", "--only-binary=:all:", "--python-version=3.12", *platforms, *wanted)
    for wheel in (bundle / "wheels").iterdir():
        if name_of(wheel.name.partition("-")[0]) in TARGET_HAS:
            wheel.unlink()
    tracked = subprocess.check_output(["git", "ls-files", "-zco", "--exclude-standard"], cwd=PROJECT, text=True)
    packed, project = _mib(list(bundle.rglob("*"))), _mib([PROJECT / name for name in tracked.split("\0")])
    print(f"{bundle}: {packed:.1f} MiB, and {packed + project:.1f} of {LIMIT_MIB} MiB with the project")
    return 0 if packed + project < LIMIT_MIB else 1


def to_carry(pyproject: str, binding_metadata: str) -> list[str]:
    """What perfdoctor, the model writer, the binding and its server require, less what the card's machine has."""
    project = tomllib.loads(pyproject)["project"]
    wanted = [*project["dependencies"], *(r for r in project["optional-dependencies"]["demo"] if name_of(r) == "gguf")]
    for line in email.message_from_string(binding_metadata).get_all("Requires-Dist", []):
        requirement, _, marker = line.partition(";")
        if "extra" not in marker or "server" in marker:
            wanted.append(requirement)
    return [requirement for requirement in wanted if name_of(requirement) not in TARGET_HAS]


def name_of(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0].lower().replace("_", "-")


def _download(folder: Path, *arguments: str) -> None:
    if subprocess.call([sys.executable, "-m", "pip", "download", "--quiet", "--dest", str(folder), *arguments]):
        sys.exit("pip could not fetch the bundle's packages. Packing needs a network, a C++ compiler and CMake.")


def _mib(paths: list[Path]) -> float:
    return sum(path.stat().st_size for path in paths if path.is_file()) / MIB
