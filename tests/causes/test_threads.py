import pytest

from perfdoctor.analysis.findings import find
from perfdoctor.causes.cause import Lacks
from perfdoctor.record.host import Gpu, NumaNode
from perfdoctor.record.samples import GpuSample, Sample
from perfdoctor.state.cores import pinned_cpus
from tests.causes.scripted import ON_GPU, judge, live, machine, modern, pasted, settings

NO_SMT = machine(logical_cpus=8)
HYBRID = machine(logical_cpus=32, physical_cores=24, performance_cores=8, efficiency_cpus=list(range(16, 32)))


def test_the_bindings_default_is_too_few_without_smt():
    found = judge("threads-too-few", live(engine="python", host=NO_SMT, n_threads=4, n_threads_batch=8))
    assert (found.status, found.setting) == ("likely", "n_threads")
    assert settings(found) == [{"n_threads": 8}, {"n_threads": 6}]


def test_a_few_threads_short_asks_for_a_measurement():
    assert judge("threads-too-few", live(n_threads=6)).status == "possible"


def test_prompt_threads_are_judged_on_their_own():
    assert settings(judge("threads-too-few", live(n_threads=8, n_threads_batch=1))) == [{"n_threads_batch": 8}]
    both = judge("threads-too-few", live(engine="python", n_threads=1, n_threads_batch=1))
    assert settings(both)[0] == {"n_threads": 8, "n_threads_batch": 8}
    assert settings(judge("threads-too-few", live(n_threads=1, n_threads_batch=1)))[0] == {"n_threads": 8}


def test_too_few_threads_in_a_log_quotes_its_line():
    line = "system_info: n_threads = 4 / 28"
    found = judge("threads-too-few", pasted(n_threads=4, cpus_total=28, quotes={"n_threads": [line]}))
    assert (found.status, found.evidence, settings(found)) == ("likely", [line], [{"n_threads": 14}])
    assert judge("threads-too-few", pasted(n_threads=1, cpus_total=1)).settle


@pytest.mark.parametrize(
    "case",
    [
        pasted(n_threads=8, cpus_total=16),
        pasted(n_threads=4, cpus_total=10),
        pasted(n_threads=8, cpus_total=32),
        pasted(n_threads=1, cpus_total=28, **ON_GPU),
        live(n_threads=8, host=HYBRID),
        live(n_threads=2, host=machine(cpu_quota=2.5)),
        live(n_threads=2, other={"wrapper": "taskset -c 0,1"}),
    ],
)
def test_a_fair_share_of_threads_is_not_too_few(case):
    assert judge("threads-too-few", case) is None


def test_bench_rows_decide_between_thread_counts():
    rows = {
        count: pasted(name=f"t{count}", n_threads=count, gen_tps=rate) for count, rate in [(2, 5), (8, 12), (16, 3)]
    }
    few = judge("threads-too-few", pasted(n_threads=2, gen_tps=5, peers=[rows[8], rows[16]]))
    many = judge("threads-oversubscribed", pasted(n_threads=16, gen_tps=3, peers=[rows[2], rows[8]]))
    assert settings(few) == settings(many) == [{"n_threads": 8}]
    assert many.weight == pytest.approx(0.75)
    other_model = pasted(n_threads=8, gen_tps=12, model_name="small")
    assert judge("threads-too-few", pasted(n_threads=2, gen_tps=5, model_name="big", peers=[other_model])) is None


@pytest.mark.parametrize(
    ("case", "status"),
    [
        (pasted(n_threads=24, cpus_total=16), "likely"),
        (pasted(n_threads=4096), "likely"),
        (pasted(command="docker run --cpuset-cpus=0-3 image -t 8", n_threads=8, cpus_total=16), "likely"),
        (pasted(n_threads=32, cpus_total=32), "possible"),
        (pasted("llama_model_load_internal: n_ctx = 512", n_threads=16, cpus_total=16, **ON_GPU), "possible"),
        (live(n_threads=16), "possible"),
        (live(n_threads=8, host=machine(allowed_cpus=4)), "likely"),
        (live(n_threads=8, n_threads_batch=64), "likely"),
        (pasted(n_threads=4, cpus_total=4), None),
        (pasted(n_threads=64), None),
        (pasted(n_threads=12, cpus_total=24, other={"wrapper": "taskset -c 0-11"}), None),
        (pasted(n_threads=64, cpus_total=64, features={"NEON": 1}), None),
        (pasted(n_threads=16, cpus_total=16, **ON_GPU), None),
        (live(engine="python", n_threads=8, n_threads_batch=16), None),
    ],
)
def test_oversubscription(case, status):
    assert getattr(judge("threads-oversubscribed", case), "status", None) == status


def test_churn_is_counted_on_a_live_run():
    found = judge("thread-churn", live(n_threads=2, graph_splits=98, sample={"threads_created": 48_000}))
    assert (found.status, settings(found)) == ("likely", [{"n_threads": 1}])
    assert "48 new threads" in found.summary
    assert "not measured" in found.rebuild


def test_a_count_of_no_new_threads_overrules_the_feature_line():
    suspect = {"n_threads": 8, "graph_splits": 98, **modern("AVX2")}
    assert judge("thread-churn", pasted(front_end="llama-server", **suspect)).status == "likely"
    assert judge("thread-churn", live(sample={"threads_created": 3}, **suspect)) is None


@pytest.mark.parametrize(
    "case",
    [
        pasted(graph_splits=98, **modern("AVX2", "OPENMP")),
        pasted(graph_splits=9, **modern("AVX2")),
        pasted(graph_splits=98, front_end="llama-cli", **modern("AVX2")),
        pasted("llama threadpool init, n_threads = 8", graph_splits=98, **modern("AVX2")),
        pasted(graph_splits=98, features={"AVX2": 1, "NEON": 0, "LLAMAFILE": 1}, features_whole=True),
        pasted(graph_splits=98, features={"SSE3": 1, "AVX2": 1}, features_whole=False),
        live(n_threads=8, sample={"threads_created": 7000}),
    ],
)
def test_churn_look_alikes(case):
    assert judge("thread-churn", case) is None


def test_churn_asks_for_the_feature_line():
    assert "system_info" in judge("thread-churn", pasted(graph_splits=98, override_tensor="exps=CPU")).reason


def test_a_quota_lowers_both_thread_counts():
    case = live(engine="python", host=machine(cpu_quota=4.5), n_threads=8, n_threads_batch=16)
    found = judge("cgroup-quota", case)
    assert settings(found) == [{"n_threads": 4, "n_threads_batch": 4}, {"n_threads": 3, "n_threads_batch": 3}]


def test_threads_at_the_quota_are_at_fault_only_when_throttled():
    host = machine(cpu_quota=4)
    assert judge("cgroup-quota", live(host=host, n_threads=4, sample={"throttled_seconds": 0.0})) is None
    throttled = judge("cgroup-quota", live(host=host, n_threads=4, sample={"throttled_seconds": 4.0}))
    assert settings(throttled) == [{"n_threads": 3}]


def test_a_log_shows_a_quota_only_if_it_was_pasted_too():
    assert judge("cgroup-quota", pasted(command="docker run --cpus=2 image -t 8", n_threads=8)).status == "likely"
    assert judge("cgroup-quota", pasted(command="docker run image", n_threads=8, gen_tps=0.3)).status == "possible"
    assert isinstance(judge("cgroup-quota", pasted(n_threads=8, gen_tps=0.8)), Lacks)
    assert judge("cgroup-quota", pasted(n_threads=8, gen_tps=0.2)).status == "possible"
    assert settings(judge("cgroup-quota", pasted("cpu.max = 200000 100000", n_threads=8)))[0] == {"n_threads": 2}
    assert judge("cgroup-quota", pasted(n_threads=8, gen_tps=9.0)) is None


def test_efficiency_cores():
    assert settings(judge("efficiency-cores", live(host=HYBRID, n_threads=24))) == [{"n_threads": 8}]
    assert judge("threads-oversubscribed", live(host=HYBRID, n_threads=32)) is None
    assert settings(judge("efficiency-cores", pasted("package=0 cores=14 efficiency=8", n_threads=14))) == [
        {"n_threads": 6}
    ]
    assert judge("efficiency-cores", pasted("package=0 cores=8 efficiency=0", n_threads=16)) is None
    assert judge("efficiency-cores", live(host=HYBRID, n_threads=24, **ON_GPU)) is None


def test_a_process_moved_to_the_efficiency_cores():
    fast, slow = [100.0] * 8 + [0.0] * 24, [0.0] * 24 + [100.0] * 8
    assert judge("efficiency-cores", live(host=HYBRID, n_threads=8, sample={"cpu_per_core": slow})).status == "likely"
    assert judge("efficiency-cores", live(host=HYBRID, n_threads=8, sample={"cpu_per_core": fast})) is None


def test_openmp_settings():
    openmp = {"n_threads": 8, **modern("AVX2", "OPENMP")}
    limited = judge("openmp-clash", live(env={"OMP_THREAD_LIMIT": "1"}, **openmp))
    assert (limited.status, limited.changes[0].env) == ("likely", {"OMP_THREAD_LIMIT": None})
    assert judge("openmp-clash", live(env={"OMP_WAIT_POLICY": "PASSIVE"}, **openmp)).status == "possible"
    assert judge("openmp-clash", pasted("OMP: Error #15: Initializing libomp.dylib", **openmp)).settle
    assert judge("openmp-clash", live(env={"OMP_NUM_THREADS": "1"}, **openmp)) is None
    assert judge("openmp-clash", live(env={"OMP_THREAD_LIMIT": "1"}, n_threads=8, **modern("AVX2"))) is None


@pytest.mark.parametrize(
    ("wrapper", "count"),
    [
        ("taskset -c 0", 1),
        (["taskset", "--cpu-list", "0-14:2"], 8),
        ("nice -n 5 taskset 0xF0", 4),
        ("numactl '--physcpubind=8,10, 24-27' --membind=1", 6),
        ("numactl -C 0-3 -m 0", 4),
        ("numactl --cpunodebind=1", 3),
        ("numactl --interleave=all", None),
        ("taskset -c 0-4:0", None),
    ],
)
def test_pinned_cpus(wrapper, count):
    host = machine(numa_nodes=[NumaNode(0, [0, 1]), NumaNode(1, [2, 3, 4])])
    assert pinned_cpus(live(host=host, other={"wrapper": wrapper})) == count


def test_affinity():
    pinned = {"other": {"wrapper": "taskset -c 0-1"}}
    queued = judge("cpu-affinity", pasted(n_threads=8, **pinned))
    assert (queued.status, queued.changes[0].wrapper) == ("likely", [])
    assert judge("cpu-affinity", live(n_threads=2, **pinned)).status == "possible"
    assert judge("cpu-affinity", pasted(n_threads=2, **pinned)) is None
    assert judge("cpu-affinity", live(n_threads=8, other={"wrapper": "taskset -c 0-7"})) is None


def test_other_load_counts_only_when_it_takes_the_engines_cores():
    assert judge("busy-machine", live(host=NO_SMT, n_threads=8, sample={"other_cpu": 200.0})).status == "likely"
    assert judge("busy-machine", live(host=NO_SMT, n_threads=4, sample={"other_cpu": 200.0})) is None
    assert judge("busy-machine", live(host=NO_SMT, n_threads=8, sample={"other_cpu": 200.0}, **ON_GPU)) is None
    assert "hypervisor" in judge("busy-machine", live(n_threads=8, sample={"steal": 20.0})).summary


@pytest.mark.parametrize(("seconds", "status"), [(10.0, "possible"), (0.2, None)])
def test_a_gpu_that_stays_busy_between_requests(seconds, status):
    case = live(sample={}, **ON_GPU)
    case.host.gpus = [Gpu("nvidia")]
    case.run.usage["idle"] = Sample(0.0, seconds, gpus=[GpuSample(busy=90.0)])
    assert getattr(judge("busy-machine", case), "status", None) == status


def test_churn_in_a_host_with_its_own_build_names_the_cure_beside_the_test():
    case = live(n_threads=2, graph_splits=98, host_app="koboldcpp", sample={"threads_created": 48_000})
    (finding,) = (each for each in find([case])[0] if each.cause == "thread-churn")
    assert "--threads 1" in finding.fix and "Update koboldcpp" in finding.fix
