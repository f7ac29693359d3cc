"""One watch from its first line to its last: with the relay or without, shown or not."""

import shlex
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console

from perfdoctor.engines.running.target import Target
from perfdoctor.record.errors import UserError
from perfdoctor.record.scrub import without_secrets
from perfdoctor.record.store import new_folder
from perfdoctor.reports.escape import plain
from perfdoctor.watch import companion
from perfdoctor.watch.live import RequestLines, live_load
from perfdoctor.watch.relayed.watcher import RelayWatcher
from perfdoctor.watch.watcher import Watcher

_UNATTENDED_SECONDS = 60.0


@dataclass
class Session:
    target: Target
    invocation: str
    seconds: float | None = None
    listen: int | None = None
    client: str | Callable[[str], object] | None = None
    shown: bool = True
    verbose: bool = False

    def __post_init__(self) -> None:
        if self.target.log and not self.target.log.is_file():
            raise UserError(f"{self.target.log} is not a file. Check the path given to --log.")
        self._console = Console(
            stderr=True, highlight=False, markup=False, emoji=False, soft_wrap=True, quiet=not self.shown
        )
        relayed = self.listen is not None or self.client is not None
        self._watcher = RelayWatcher(self.target, self.listen or 0) if relayed else Watcher(self.target)
        self._watcher.on_event = lambda event: self._console.print(plain(event), style="dim")
        self._watcher.recording.invocation = self.invocation
        # A relay that ended by itself would cut off its clients.
        if not relayed and not (self.shown and self._console.is_interactive):
            self.seconds = self.seconds or _UNATTENDED_SECONDS
        self.cut_short = False

    def record(self, out: Path | None) -> Path:
        """Ctrl-C ends it."""
        watcher, console, folder = self._watcher, self._console, out or new_folder()
        until = "until the program ends" if self.client else "until Ctrl-C"
        until = f"for {self.seconds:.0f} s" if self.seconds else until
        with ExitStack() as stack:
            if isinstance(watcher, RelayWatcher):
                watcher.on_request = RequestLines(console, self.verbose)
                watcher.on_ready = lambda: self._start_client(watcher, stack, until)
            else:
                console.print(f"Watching {until}. Use the server as usual.")
            # A program's own output would tear a view that is drawn in place.
            console.is_interactive = console.is_interactive and self.shown and not self.client
            ledger = watcher.ledger if isinstance(watcher, RelayWatcher) else None
            try:
                with live_load(watcher, console, ledger) as draw:
                    watcher.watch(folder, self.seconds, draw)
            except KeyboardInterrupt:
                self.cut_short = self.seconds is not None
        return folder

    def say_what_next(self, folder: Path) -> None:
        self._console.print(plain(f"Recording: {folder}"), style="dim")
        target, recording = self.target, self._watcher.recording
        models = self._watcher.models_asked()
        steps = [(f"Test {path.stem}'s settings", path, models.get(path.stem)) for path in self._watcher.profiles]
        if any(run.traffic and run.traffic.count > run.traffic.failed for run in recording.runs):
            steps.append(("Replay this traffic", folder, next(iter(models.values()), None)))
        server = without_secrets(target.url or "URL") + (" --api-key KEY" if target.api_key else "")
        for purpose, path, model in steps:
            run = f"{server} --model {shlex.quote(model)}" if model else server
            again = shlex.join(["perfdoctor", "compare", "--run", run, "--profile", str(path)])
            self._console.print(plain(f"{purpose} with: {again}"), style="dim")

    def _start_client(self, watcher: RelayWatcher, stack: ExitStack, until: str) -> None:
        url = watcher.relay.url
        self._console.print(plain(f"Relaying {url} to {without_secrets(self.target.url or '')} {until}."))
        if isinstance(self.client, str):
            watcher.is_done = stack.enter_context(companion.running(self.client, url, watcher.recording.notes))
        elif self.client:
            watcher.is_done = stack.enter_context(companion.calling(self.client, url))
        else:
            self._console.print(f"Point your clients at it, as with OPENAI_BASE_URL={url}/v1")
