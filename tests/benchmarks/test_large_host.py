import pytest

from benchmarks.large_host import time_check
from tests.probes.models import mixture
from tests.probes.trees import large_host


@pytest.mark.engines
def test_the_timed_check_reads_the_large_tree_and_not_this_machine(matched, tmp_path):
    _, output = time_check(large_host(tmp_path / "root"), mixture(tmp_path)[0], matched)
    said = " ".join(output.split())
    assert said.startswith("llama-cli, llama-server, python and python-server cannot use the GPUs.")
    for fact in ("192 cores, 384 threads", "8 nodes of 48 CPUs", "8 x AMD Instinct MI210", "214 GiB in 6 shards"):
        assert fact in said
    assert "the threads span 8 NUMA nodes" in said and "-DAMDGPU_TARGETS=gfx90a" in said
