"""The compiler that building a GPU backend needs. It is often installed, but not on PATH."""

import os
import re
import shutil
from pathlib import Path

from perfdoctor.probes.kernel_files import ROOT
from perfdoctor.probes.programs import output_of
from perfdoctor.record.host import Toolkit

# The program, the variables that name its installation, and its usual homes, best first.
_PLACES = {
    "CUDA": ("nvcc", ("CUDA_HOME", "CUDA_PATH"), ("usr/local/cuda", "usr/local/cuda-*", "opt/cuda")),
    "ROCm": ("hipcc", ("HIP_PATH", "ROCM_PATH"), ("opt/rocm", "opt/rocm-*")),
    "Vulkan": ("glslc", ("VULKAN_SDK",), ()),
}


def find_toolkit(backend: str | None, root: Path = ROOT) -> Toolkit | None:
    """None for a backend that needs only the system's own compiler."""
    if backend not in _PLACES:
        return None
    program, variables, homes = _PLACES[backend]
    folders = [os.path.join(home, "bin") for name in variables if (home := os.environ.get(name))]
    folders += os.get_exec_path()
    folders += [
        str(home / "bin") for pattern in homes for home in sorted(root.glob(pattern), key=_release, reverse=True)
    ]
    chosen = os.environ.get("CUDACXX") if backend == "CUDA" else None
    path = (chosen and shutil.which(chosen)) or shutil.which(program, path=os.pathsep.join(folders))
    release = re.search(rb"release (\d+\.\d+)", output_of(path, "--version")) if path and backend == "CUDA" else None
    return Toolkit(backend, program, path, release[1].decode() if release else None)


def _release(home: Path) -> list[int]:
    return [int(part) for part in re.findall(r"\d+", home.name)]
