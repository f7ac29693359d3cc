import pytest
from hypothesis import given
from hypothesis import strategies as st

from perfdoctor.causes.catalogue import causes_by_family
from perfdoctor.record.facts import Buffer, Device, Facts
from perfdoctor.record.host import Host
from perfdoctor.record.model import Model
from perfdoctor.record.result import RunSummary
from perfdoctor.state.case import Case
from perfdoctor.state.offload import has_gpu
from perfdoctor.state.weights import cpu_share
from tests.causes.logged import CARD, HEALTHY, ON_CPU, cache, cuda, live, offloaded, pasted, quiet, rates

GPU_CAUSES = [cause for family in ("backend", "placement", "gpu") for cause in causes_by_family()[family]]
MIB = 2**20


def test_buffers_outrank_the_offloaded_line():
    case = pasted(offloaded(33, CPU=4000), cache(CPU=512))
    assert (has_gpu(case), cpu_share(case)) == (False, 1)


def test_a_paste_that_stops_at_the_first_buffer_proves_nothing_against_the_gpu():
    assert has_gpu(pasted(offloaded(33, CPU=281)))


def test_timings_alone_leave_both_unknown():
    case = pasted(rates(500, 30))
    assert (has_gpu(case), cpu_share(case)) == (None, None)


def test_the_embedding_table_is_not_read_by_each_token():
    assert cpu_share(pasted(offloaded(33, CPU_Mapped=1100, CUDA0=2400))) == 0


def test_a_mapped_buffer_that_spans_the_file_is_not_counted_twice():
    log = offloaded(24, 32, CPU_Mapped=4300, CUDA0=3000)
    model = Model("m.gguf", embedding_bytes=300 * MIB, bytes_per_token=4000 * MIB)
    assert cpu_share(live(log, model=model)) == pytest.approx(0.25)
    assert cpu_share(pasted(log)) == pytest.approx(0.25)


def test_experts_count_by_how_many_a_token_reads():
    sizes = {"embedding_bytes": 300 * MIB, "expert_bytes": 16000 * MIB, "bytes_per_token": 2000 * MIB}
    model = Model("m.gguf", n_expert=128, n_expert_used=8, **sizes)
    case = live(offloaded(49, 49, CPU=16300, CUDA0=1000), model=model, n_expert=128, n_cpu_moe=-1)
    assert cpu_share(case) == pytest.approx(0.5)


def test_a_listed_gpu_works_with_no_layers_on_it():
    case = pasted(cuda(), offloaded(0, CPU=4000))
    assert (has_gpu(case), cpu_share(case)) == (True, 1)


@pytest.mark.parametrize("case", [pasted(HEALTHY), live(HEALTHY), live(ON_CPU, gpus=(), gpu_layers=0)])
def test_nothing_is_accused_in_a_healthy_run(case):
    assert [cause.id for cause in GPU_CAUSES if not quiet(cause.id, case)] == []


counts = st.none() | st.sampled_from([0, 1, 2, 33, 99, 200_000])
sizes = st.sampled_from([0.0, 0.01, 300.0, 9000.0, 400_000.0])
names = st.sampled_from(["CPU", "CPU_Mapped", "CUDA0", "CUDA1", "CUDA_Host", "Metal", "Vulkan0", "RPC0[a:1]", ""])
devices = st.builds(Device, st.sampled_from(["CUDA", "Vulkan", "Metal"]), st.integers(0, 1), free_mib=st.none() | sizes)
odd_facts = st.builds(
    Facts,
    **dict.fromkeys(("gpu_layers", "layers_offloaded", "layers_total", "n_layer", "n_expert", "n_ctx"), counts),
    **dict.fromkeys(("n_cpu_moe", "graph_splits"), counts),
    **dict.fromkeys(("model_mib", "kv_mib"), st.none() | sizes),
    buffers=st.lists(st.builds(Buffer, names, st.sampled_from(["model", "kv", "compute"]), sizes), max_size=6),
    devices=st.lists(devices, max_size=2),
)


@given(odd_facts, st.sampled_from([None, Host(), Host(gpus=[CARD])]))
def test_facts_that_contradict_each_other_crash_no_cause(facts, host):
    case = Case(RunSummary("run", "log", facts=facts), host=host)
    assert 0 <= (cpu_share(case) or 0) <= 1
    for cause in GPU_CAUSES:
        assert 0 <= getattr(cause.detect(case), "cost", 0) <= 1
