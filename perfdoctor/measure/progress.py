"""What is happening, on standard error."""

from collections.abc import Callable

from rich.console import Console
from rich.live import Live
from rich.text import Text

from perfdoctor.record.scrub import without_secrets
from perfdoctor.reports.escape import plain


class Progress:
    """Drawn only when told, between slices: a thread that redraws would take time from the engine being measured."""

    def __init__(self, remaining: Callable[[], float], quiet: bool) -> None:
        self.remaining = remaining
        # A live line takes over sys.stderr, so a quiet one would swallow what the calling program writes there.
        interactive = False if quiet else None
        self._console = Console(
            stderr=True, quiet=quiet, highlight=False, force_interactive=interactive, force_jupyter=False
        )
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._step = ""

    def step(self, text: str) -> None:
        self._step = text
        if self._console.is_interactive:
            self.detail("")
        else:
            self.say(self._status(""))

    def detail(self, text: str) -> None:
        if self._console.is_interactive:
            self._live.start()
            self._live.update(Text(plain(self._status(text)), no_wrap=True, overflow="ellipsis"), refresh=True)

    def say(self, text: str) -> None:
        self._console.print(Text(plain(without_secrets(text)), "dim"), soft_wrap=True)

    def close(self) -> None:
        self._live.stop()

    def _status(self, detail: str) -> str:
        return f"[at most {max(0, self.remaining()):.0f} s left] {self._step}{f': {detail}' if detail else ''}"
