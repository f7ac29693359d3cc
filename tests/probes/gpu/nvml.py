"""Building the stand-in for NVIDIA's driver library."""

import os
import subprocess
from pathlib import Path

from tests.tools import program


def stub_driver(folder, *macros):
    """Returns the environment of a process that loads it. The loader reads the variable only at start-up."""
    source = Path(__file__).with_name("nvml_stub.c")
    defines = [f"-D{macro}" for macro in macros]
    compiler = program("cc", "gcc")
    subprocess.run([compiler, "-shared", "-fPIC", *defines, "-o", folder / "libnvidia-ml.so.1", source], check=True)
    return {**os.environ, "LD_LIBRARY_PATH": str(folder)}
