import pytest

from perfdoctor.causes.cause import Lacks
from perfdoctor.record.facts import Buffer, Timing
from perfdoctor.record.host import NumaNode
from perfdoctor.record.model import Model
from tests.causes.scripted import ON_CPU, ON_GPU, judge, live, machine, pasted, settings

GIB = 2**30
MLOCK = "warning: failed to mlock 4096-byte buffer (after previously locking 0 bytes): Cannot allocate memory"
FAULTS = {"major_faults": 20_000}
TWO_SOCKETS = machine(
    logical_cpus=32,
    physical_cores=16,
    numa_nodes=[NumaNode(0, list(range(16)), 64_000), NumaNode(1, list(range(16, 32)), 64_000)],
)


def model(gib, **fields):
    return Model("/models/m.gguf", size_bytes=gib * GIB, **fields)


def test_a_failed_lock_is_a_cheap_hint_until_pages_are_evicted():
    quiet = judge("mlock-failed", pasted(MLOCK))
    assert (quiet.status, quiet.evidence, settings(quiet)) == ("possible", [MLOCK], [{"mlock": False}])
    assert quiet.weight < 0.05
    evicted = judge("mlock-failed", live(MLOCK, sample=FAULTS))
    assert (evicted.status, evicted.changes) == ("likely", [])
    assert "ulimit" in evicted.advice
    assert judge("mlock-failed", pasted(mlock=True)) is None


def test_a_model_is_held_against_ram_and_a_containers_limit():
    assert judge("model-exceeds-ram", live(host=machine(ram_mib=16_000), model=model(20), **ON_CPU)).status == "likely"
    limited = machine(ram_mib=64_000, memory_limit_mib=8000)
    assert judge("model-exceeds-ram", live(host=limited, model=model(20), **ON_CPU)).status == "likely"
    assert judge("model-exceeds-ram", pasted("mem required = 22944.36 MB", ram_mib=16_000)).status == "likely"
    assert judge("model-exceeds-ram", live(host=machine(ram_mib=16_000), model=model(20), **ON_GPU)) is None


def test_repacked_weights_are_not_counted_twice():
    buffers = [Buffer("CPU_Mapped", "model", 10_000), Buffer("CPU_REPACK", "model", 9000)]
    assert judge("model-exceeds-ram", pasted(buffers=buffers, model_mib=10_000, ram_mib=16_000)) is None


def test_without_the_ram_only_a_disks_pace_is_a_hint():
    buffers = [Buffer("CPU_Mapped", "model", 20_000)]
    assert judge("model-exceeds-ram", pasted(buffers=buffers, gen_tps=0.03)).status == "possible"
    assert isinstance(judge("model-exceeds-ram", pasted(buffers=buffers, gen_tps=0.4)), Lacks)
    assert judge("model-exceeds-ram", pasted(buffers=buffers, gen_tps=2.0)) is None


def test_paging_is_cured_by_a_lock_only_if_the_model_fits():
    host = machine(ram_mib=16_000)
    assert settings(judge("paging", live(host=host, model=model(4), sample=FAULTS, **ON_CPU))) == [{"mlock": True}]
    assert judge("paging", live(host=host, model=model(20), sample=FAULTS, **ON_CPU)).changes == []
    assert judge("paging", live(sample={"major_faults": 150, "minor_faults": 10**6})) is None


@pytest.mark.parametrize(
    ("case", "status"),
    [
        (pasted(model_path="/mnt/c/models/m.gguf"), "likely"),
        (pasted(model_path=r"\\nas\models\m.gguf"), "possible"),
        (pasted(model_path="/mnt/c/models/m.gguf", timings=[Timing(900, 1000)]), "possible"),
        (live(model=model(4, storage="network"), run={"load_ms": 60_000}), "likely"),
        (pasted(model_path="/mnt/nas/m.gguf"), None),
        (pasted(model_path="/mnt/d/m.gguf", load_ms=900), None),
        (live(model=model(4, storage="hdd"), run={"load_ms": 800}), None),
        (pasted("llama_print_timings:", load_ms=200_000, model_mib=4000, timings=[Timing(900, 198_000)]), None),
    ],
)
def test_slow_storage(case, status):
    assert getattr(judge("slow-storage", case), "status", None) == status


def test_numa_compares_distribute_with_one_node():
    found = judge("numa", live(host=TWO_SOCKETS, model=model(40, pages_by_node={0: 0.97, 1: 0.03}), n_threads=16))
    distribute, one_node = found.changes
    assert (found.status, distribute.settings) == ("likely", {"numa": "distribute"})
    assert one_node.wrapper == ["numactl", "--cpunodebind=0", "--membind=0"]
    assert one_node.settings["n_threads"] == 8


def test_one_node_is_not_tried_with_a_model_that_it_cannot_hold():
    assert settings(judge("numa", live(host=TWO_SOCKETS, model=model(100), **ON_CPU))) == [{"numa": "distribute"}]


@pytest.mark.parametrize(("node", "status"), [(0, None), (1, "likely")])
def test_a_bound_run_needs_its_pages_on_its_own_node(node, status):
    case = live(host=TWO_SOCKETS, model=model(40, pages_by_node={node: 1.0}), other={"wrapper": "numactl -N 0 -m 0"})
    assert getattr(judge("numa", case), "status", None) == status


def test_numa_needs_several_nodes_and_work_on_the_cpu():
    warning = "/proc/sys/kernel/numa_balancing is enabled, this has been observed to impair performance"
    assert judge("numa", pasted(warning)).evidence == [warning]
    assert judge("numa", pasted(warning, **ON_GPU)) is None
    assert judge("numa", pasted(numa="distribute")) is None
    assert judge("numa", live(host=machine(numa_nodes=[NumaNode(0, [0, 1]), NumaNode(1, [])]))) is None
