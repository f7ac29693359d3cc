"""Cases for the GPU causes: log text through the real reader, on its own or with a scripted machine."""

import io
from dataclasses import replace

from perfdoctor.causes.catalogue import cause_by_id
from perfdoctor.causes.cause import Lacks, Suspicion
from perfdoctor.logs.read import read_log
from perfdoctor.record.host import Gpu, Host
from perfdoctor.record.result import RunSummary
from perfdoctor.record.samples import GpuSample, Sample
from perfdoctor.state.case import Case

CARD = Gpu("nvidia", 0, "RTX 4070", 12282, 11800, False, cuda_version="12.4", architecture="8.9")


def pasted(*parts, **facts):
    runs = read_log(io.BytesIO("\n".join(parts).encode()), "paste")
    return Case(RunSummary("paste", "log", facts=replace(runs[-1].facts, **facts)))


def live(*parts, gpus=(CARD,), engine="llama-server", system="linux", model=None, load=None, **facts):
    case = pasted(*parts, front_end=engine, **facts)
    usage = {"generation": Sample(0, 1, gpus=[GpuSample(**load)])} if load else {}
    run = RunSummary("run", engine, gen_tps=20.0, usage=usage, facts=case.facts)
    return Case(run, host=Host(system=system, ram_mib=32000, gpus=list(gpus)), model=model)


def against(case, *others):
    return replace(case, peers=[other.run for other in others])


def answer(cause, case):
    return cause_by_id(cause).detect(case)


def flagged(cause, case):
    found = answer(cause, case)
    assert isinstance(found, Suspicion), found
    assert found.status in ("likely", "possible")
    assert found.evidence and 0 < found.weight <= 1
    return found


def quiet(cause, case):
    found = answer(cause, case)
    return not isinstance(found, Suspicion) or found.status == "harmless"


def lacks(cause, case):
    found = answer(cause, case)
    assert isinstance(found, Lacks), found
    return found.reason


def tried(suspicion):
    return [change.settings or change.env for change in suspicion.changes]


def cuda(count=1, capability="8.9", free=None):
    lines = [f"ggml_cuda_init: found {count} CUDA devices:"]
    lines += [f"  Device {i}: NVIDIA GeForce RTX 4070, compute capability {capability}, VMM: yes" for i in range(count)]
    using = "llama_model_load_from_file_impl: using device CUDA{} (NVIDIA GeForce RTX 4070) - {} MiB free"
    return "\n".join(lines + [using.format(i, free) for i in range(count) if free])


def vulkan(*devices, cores="KHR_coopmat"):
    """Each device is a name, and 1 if it shares the CPU's memory."""
    listed = [
        f"ggml_vulkan: {i} = {name} (driver) | uma: {uma} | fp16: 1 | warp size: 32 | matrix cores: {cores}"
        for i, (name, uma) in enumerate(devices)
    ]
    return "\n".join([f"ggml_vulkan: Found {len(devices)} Vulkan devices:", *listed])


def offloaded(done, total=33, **mib):
    buffers = [f"load_tensors: {device} model buffer size = {size:.2f} MiB" for device, size in mib.items()]
    return "\n".join([f"load_tensors: offloaded {done}/{total} layers to GPU", *buffers])


def cache(k="f16", v="f16", **mib):
    half = sum(mib.values()) / 2
    lines = [f"llama_kv_cache: {device} KV buffer size = {size:.2f} MiB" for device, size in mib.items()]
    total = f"llama_context: KV self size = {2 * half:.2f} MiB, K ({k}): {half:.2f} MiB, V ({v}): {half:.2f} MiB"
    return "\n".join([*lines, total])


def splits(count):
    return f"llama_context: graph splits = {count}"


def rates(prompt, generation):
    return (
        f"llama_perf_context_print: prompt eval time = {600_000 / prompt:.2f} ms / 600 tokens "
        f"( {1000 / prompt:.2f} ms per token, {prompt:.2f} tokens per second)\n"
        f"llama_perf_context_print: eval time = {100_000 / generation:.2f} ms / 100 runs "
        f"( {1000 / generation:.2f} ms per token, {generation:.2f} tokens per second)"
    )


WHOLE = offloaded(33, CPU_Mapped=281, CUDA0=4400)
HEALTHY = "\n".join([cuda(free=11000), WHOLE, cache(CUDA0=512), splits(2)])
ON_CPU = "load_tensors: CPU_Mapped model buffer size = 4681.00 MiB\nllama_context: CPU compute buffer size = 258.00 MiB"
NO_GPU = "warning: no usable GPU found, --gpu-layers option will be ignored"
