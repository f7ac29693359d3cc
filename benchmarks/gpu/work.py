"""The folder that holds the trial's state, and the programs that are started in it."""

import os
import shlex
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

PROJECT = Path(__file__).resolve().parents[2]
MIB = 2**20
_GRACE_SECONDS = 8

Words = Sequence[str | Path]


class OutOfTime(Exception):
    pass


@dataclass
class Card:
    index: int
    name: str
    architecture: str  # as CMake spells it: 90


@dataclass
class Work:
    folder: Path
    bundle: Path
    rehearsal: bool = False
    card: Card | None = None
    step: str = ""
    deadline: float = 0.0  # of the step, on the monotonic clock

    @property
    def backend(self) -> str:
        return "rpc" if self.rehearsal else "cuda"

    def programs(self, backend: str | None = None) -> Path:
        return self.folder / f"build-{backend or self.backend}" / "bin"

    def python(self, backend: str | None = None) -> Path:
        """An interpreter with perfdoctor, and the binding on that backend's libraries."""
        return self.folder / f"python-{backend or self.backend}" / "bin" / "python"

    def file(self, folder: str, name: str) -> Path:
        (self.folder / folder).mkdir(parents=True, exist_ok=True)
        return self.folder / folder / name

    def model(self, name: str) -> Path:
        return self.file("models", f"{name}.gguf")

    @property
    def log(self) -> Path:
        return self.file("logs", f"{self.step}.log")

    @contextmanager
    def started(self, command: Words, output: Path | None = None) -> Iterator[subprocess.Popen[bytes]]:
        """The program and its children end with the block. What it prints goes to the step's log, or to `output`."""
        with open(self.log, "ab", buffering=0) as log, open(output or os.devnull, "wb") as file:
            log.write(f"$ {shlex.join(map(str, command))}\n".encode())
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=file if output else log,
                stderr=log,
                cwd=PROJECT,
                env=self._environment(),
                preexec_fn=os.setpgrp,
            )
        try:
            yield process
        finally:
            # On an interrupt perfdoctor saves its recording, and ninja and nvidia-smi their last lines.
            for ending in (signal.SIGINT, signal.SIGKILL):
                with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                    os.killpg(process.pid, ending)
                    process.wait(_GRACE_SECONDS)

    def call(
        self,
        command: Words,
        output: Path | None = None,
        codes: Sequence[int] = (0,),
        meanwhile: Callable[[], object] = lambda: None,
    ) -> None:
        with self.started(command, output) as process:
            self.wait(lambda: process.poll() is not None, meanwhile)
        if process.returncode not in codes:
            raise RuntimeError(f"{Path(command[0]).name} exited with {process.returncode}: {self.last_words()}")

    def wait(self, until: Callable[[], bool], meanwhile: Callable[[], object] = lambda: None) -> None:
        while not until():
            meanwhile()
            if time.monotonic() > self.deadline:
                raise OutOfTime
            time.sleep(0.02)

    def last_words(self) -> str:
        lines = self.log.read_text(errors="replace").strip().splitlines()
        return next((line for line in reversed(lines[-60:]) if "error" in line.lower()), lines[-1]).strip()[:200]

    def _environment(self) -> dict[str, str]:
        # A variable of the machine's own could change an engine's settings, or the Python server's address.
        foreign = ("HOST", "PORT", "CONFIG_FILE")
        kept = {k: v for k, v in os.environ.items() if k not in foreign and not k.startswith(("LLAMA_", "GGML_"))}
        if self.rehearsal:
            kept["GOMP_SPINCOUNT"] = "1000"  # on a shared core, threads that spin long run a hundred times slower
        return kept | {
            "PATH": f"{self.folder / 'packages' / 'bin'}{os.pathsep}{os.environ['PATH']}",
            "PERFDOCTOR_DATA": str(self.folder / "data"),
            "PERFDOCTOR_TRACEBACK": "1",
            "CUDA_DEVICE_ORDER": "PCI_BUS_ID",
            "CUDA_VISIBLE_DEVICES": str(self.card.index if self.card else 0),
            "TZ": "UTC",  # nvidia-smi prints local time
        }
