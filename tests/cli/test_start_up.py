import subprocess
import sys

import pytest

from tests.logs.samples import HERE

LOG = HERE / "written" / "cuda-server-2025.log"
HEAVY = {"pandas", "numpy", "scipy", "pydantic", "jinja2", "psutil"}


@pytest.mark.parametrize(
    ("arguments", "excused"),
    [
        (["-m", "perfdoctor", "--help"], set()),
        (["-c", "import sys; from perfdoctor import api; api.diagnose(sys.argv[1]).to_dict()", LOG], set()),
        # Recent versions of typer read a command's arguments with pydantic.
        (["-m", "perfdoctor", "diagnose", LOG], {"pydantic"}),
        (["-m", "perfdoctor", "diagnose", LOG, "--json"], {"pydantic"}),
    ],
)
def test_no_heavy_library_is_imported(arguments, excused):
    done = subprocess.run([sys.executable, "-X", "importtime", *arguments], capture_output=True, encoding="utf-8")
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert done.returncode == 0 and "perfdoctor" in imported
    assert imported & HEAVY <= excused
