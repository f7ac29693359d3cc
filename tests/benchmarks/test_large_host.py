import pytest

from benchmarks.large_host import time_check
from tests.probes.models import mixture
from tests.probes.trees import large_host


@pytest.mark.engines
def test_the_timed_check_reads_the_large_tree_and_not_this_machine(matched, tmp_path):
    _, output = time_check(large_host(tmp_path / "root"), mixture(tmp_path)[0], matched)
    assert "384" in output
