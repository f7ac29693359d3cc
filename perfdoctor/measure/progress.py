"""What is happening, on standard error."""

import threading
import time

from rich.console import Console
from rich.live import Live
from rich.text import Text

from perfdoctor.measure.budget import Budget
from perfdoctor.record.scrub import without_secrets
from perfdoctor.reports.escape import plain

LONGEST_SILENCE = 8.0  # seconds


class Progress:
    """Drawn between slices, since drawing takes time from the engine that is being measured.

    As a context, it also says where the job stands whenever one step has kept it silent for too long.
    """

    def __init__(self, quiet: bool = False, budget: Budget | None = None, step: str = "") -> None:
        self._budget = budget
        # A live line takes over sys.stderr, so a quiet one would swallow what the calling program writes there.
        interactive = False if quiet else None
        self._console = Console(
            stderr=True, quiet=quiet, highlight=False, force_interactive=interactive, force_jupyter=False
        )
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._step = step
        self._detail = ""
        self._spoke_at = time.monotonic()
        self._closed = threading.Event()
        self._heartbeat = threading.Thread(target=self._break_silences, daemon=True)

    def __enter__(self) -> "Progress":
        self._heartbeat.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closed.set()
        self._heartbeat.join()
        self._live.stop()

    def step(self, text: str) -> None:
        self._step = text
        self._detail = ""
        self._show_status()

    def detail(self, text: str) -> None:
        self._detail = text
        if self._console.is_interactive:
            self._show_status()

    def say(self, text: str, style: str = "dim") -> None:
        self._spoke_at = time.monotonic()
        self._console.print(Text(plain(without_secrets(text)), style), soft_wrap=True)

    def _break_silences(self) -> None:
        while not self._closed.wait(self._spoke_at + LONGEST_SILENCE - time.monotonic()):
            if time.monotonic() - self._spoke_at >= LONGEST_SILENCE:
                self._show_status()

    def _show_status(self) -> None:
        status = f"{self._clock()}{self._step}{f': {self._detail}' if self._detail else ''}"
        if not self._console.is_interactive:
            self.say(status)
            return
        self._spoke_at = time.monotonic()
        self._live.start()
        self._live.update(Text(plain(status), no_wrap=True, overflow="ellipsis"), refresh=True)

    def _clock(self) -> str:
        """Return the seconds spent, and of how many once that is known."""
        if not (budget := self._budget):
            return ""
        whole = f" of {budget.seconds:.0f}" if budget.given or budget.is_announced else ""
        return f"[{budget.spent():.0f}{whole} s] "
