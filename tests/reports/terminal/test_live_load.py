import io

from rich.console import Console

from perfdoctor.record.samples import GpuSample, Sample
from perfdoctor.reports.terminal.live_load import live_view


def test_a_large_host_fits_a_terminal_with_every_core_and_gpu():
    gpus = [GpuSample(busy=97.0, memory_mib=80_000.0, power_w=650.0, clock_mhz=1980.0)] * 7 + [GpuSample()]
    output = io.StringIO()
    Console(file=output, width=80).print(
        live_view("3 s", Sample(0, 1, "a", "generation", [100.0] * 384, gpus=gpus), 80)
    )
    lines = output.getvalue().splitlines()
    assert len(lines) < 24 and sum(line.count("█") for line in lines if "CPU" in line) == 384
    assert output.getvalue().count("97% busy") == 7 and lines[-1].endswith("unknown")
