"""The latest sample, as `watch` shows it."""

from rich.console import Group
from rich.text import Text

from perfdoctor.record.samples import GpuSample, Sample
from perfdoctor.reports.escape import plain
from perfdoctor.reports.terminal.runs import bar


def live_view(heading: str, sample: Sample | None, width: int) -> Group:
    lines = [Text(plain(heading), "bold")]
    if sample and sample.cpu_per_core:
        cores, across = sample.cpu_per_core, max(8, min(64, width - 12))
        for first in range(0, len(cores), across):
            lines.append(Text(f"  CPU {first:<4} {''.join(map(bar, cores[first : first + across]))}"))
    if sample and sample.process_cpu is not None:
        busiest = "" if sample.busiest_thread is None else f", its busiest thread {sample.busiest_thread:.0f}%"
        lines.append(Text(f"  The server uses {sample.process_cpu:.0f}% of a core{busiest}"))
    lines += [Text(f"  GPU {index:<4} {_gpu(gpu)}") for index, gpu in enumerate(sample.gpus if sample else [])]
    return Group(*lines)


def _gpu(gpu: GpuSample) -> str:
    figures = [(gpu.busy, "% busy"), (gpu.memory_mib, " MiB"), (gpu.power_w, " W"), (gpu.clock_mhz, " MHz")]
    known = [f"{value:,.0f}{unit}" for value, unit in figures if value is not None]
    return f"{bar(gpu.busy or 0.0)} {', '.join([*known, *gpu.throttle]) or 'unknown'}"
