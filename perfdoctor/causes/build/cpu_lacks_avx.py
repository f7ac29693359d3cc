from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.features import is_arm_machine
from perfdoctor.state.case import Case
from perfdoctor.state.cost import cpu_time_share


def detect(case: Case) -> Suspicion | None:
    # Ollama tests for AVX on ARM too, and says the same there.
    if is_arm_machine(case):
        return None
    if refused := case.log.gpu_needs_avx:
        return Suspicion("likely", "the CPU shows no AVX, so the GPU runner is refused too", refused[:2], 0.95)
    evidence, host = case.log.no_avx[:1], case.host
    x86 = host is not None and host.machine.lower() in ("x86_64", "amd64", "i686")
    if host and x86 and host.cpu_flags and not any(flag.startswith("avx") for flag in host.cpu_flags):
        evidence.append(f"{host.cpu_name or 'The CPU'} offers only {' '.join(host.cpu_flags)}")
    weight = cpu_time_share(case)
    if not evidence or weight < 0.15:
        return None
    return Suspicion("likely", "the CPU shows no AVX: it is very old, or a VM hides it", evidence, 0.7 * weight)


CAUSE = Cause(
    id="cpu-lacks-avx",
    title="The CPU shows no AVX",
    explanation="A hypervisor's default CPU model hides AVX from the guest, and some old or low-end CPUs never had it. "
    "No build can then use it, and Ollama of 2024 refuses its GPU runners as well.",
    signs="Ollama's `CPU does not have` lines about AVX or vector extensions; no `avx` among the CPU's flags.",
    look_alikes="The GPU is found just before, which suggests a driver fault. ARM machines have no AVX and need none.",
    remedy="Give the VM the host's CPU type (`host` in Proxmox and QEMU; turn processor compatibility off in Hyper-V). "
    "On a CPU that really lacks AVX, use a GPU with a recent build.",
    detect=detect,
)
