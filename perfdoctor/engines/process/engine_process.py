"""One engine process: its output, its health and its end."""

import contextlib
import os
import queue
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import psutil

from perfdoctor.engines.process import guardian, tree
from perfdoctor.engines.process.failure import why_it_ended
from perfdoctor.engines.process.launch import Launch
from perfdoctor.engines.process.output import Output
from perfdoctor.engines.process.watchdog import Watchdog, hang_seconds, progress_of
from perfdoctor.record.errors import EngineError

FLOOD_BYTES = 64 << 20  # during one load or one request
# A tick this late means that perfdoctor itself was suspended, which is no hang of the engine.
_SUSPENDED_SECONDS = 3.0
_TICK = 0.5


class Piece(NamedTuple):
    """A write to standard output; or, with `data` None, the moment when the awaited words appeared in the log."""

    at: float
    data: bytes | None


class Process:
    """With `talks`, standard output is kept apart from the log and is read through pieces()."""

    def __init__(self, launch: Launch, *, talks: bool = False, awaited: bytes | None = None) -> None:
        self.output = Output()
        self.heard = 0.0  # when the last token came
        self.awaited_at: float | None = None
        self.peak_mib: float | None = None
        self._launch, self._awaited, self._limit = launch, awaited, hang_seconds()
        self._pieces: queue.SimpleQueue[Piece | None] = queue.SimpleQueue()
        self._processes: list[psutil.Process] = []
        self._watchdog: Watchdog | None = None
        self._on_progress: Callable[[str], None] | None = None
        self.condemned: str | None = None
        self._printed = self._work_began = 0
        self._paused = False
        self._at_work, self._counting = 0, threading.Lock()  # several clients may ask at once
        self._stopped = threading.Event()
        talk, mouth = _channel() if talks else (None, None)
        try:
            self._popen = self._spawn(mouth)
        except EngineError:
            if talk is not None:
                os.close(talk)
            raise
        finally:
            if mouth is not None:
                os.close(mouth)
        self._log_reader = _thread(self._read_log)
        if talk is not None:
            _thread(lambda: self._read_talk(talk))
        _thread(self._watch)

    def _spawn(self, mouth: int | None) -> "subprocess.Popen[bytes]":
        launch, pipe = self._launch, subprocess.PIPE
        out, err = (pipe, subprocess.STDOUT) if mouth is None else (mouth, pipe)
        guardian.stand_by()
        try:
            popen = subprocess.Popen(
                launch.argv, stdin=pipe, stdout=out, stderr=err, env=launch.env, bufsize=0, **guardian.apart()
            )
        except (OSError, ValueError) as error:
            raise EngineError(f"cannot run {launch.argv[0]}: {getattr(error, 'strerror', error)}") from None
        guardian.guard("process", popen.pid)
        if launch.removal:
            guardian.guard("command", launch.removal)
        return popen

    @property
    def status(self) -> int | None:
        return self._popen.poll()

    def members(self, *, again: bool = False) -> list[psutil.Process]:
        """Finding children walks the whole process table, so it is done only when asked for."""
        if again or not self._processes:
            root = self._launch.inner_pid() if self._launch.inner_pid else self._popen.pid
            self._processes = (tree.members(root) if root else []) or self._processes
        return self._processes

    def pids(self) -> list[int]:
        """After settle(), the largest is first: that is the engine, where it has a wrapper."""
        return [member.pid for member in self.members()]

    def settle(self) -> None:
        """Call once the model is loaded, when every child exists."""
        self._processes = sorted(self.members(again=True), key=lambda member: -tree.work_of([member]).resident)
        self.note_peak()

    def note_peak(self) -> None:
        if not self._stopped.is_set():  # its PIDs may be another program's by now
            self.peak_mib = max(self.peak_mib or 0, tree.peak_mib(self._processes) or 0) or None

    def pause(self, paused: bool) -> None:
        """A container's processes are the runtime's to freeze, and may be in a virtual machine."""
        if paused == self._paused or self._launch.removal or self.status is not None:
            return
        self._paused = paused
        for member in self.members():
            with contextlib.suppress(psutil.Error):
                (member.suspend if paused else member.resume)()

    @contextlib.contextmanager
    def working(self, on_progress: Callable[[str], None] | None = None) -> Iterator[None]:
        """Within this, an engine that hangs is killed, which ends whatever read is waiting for it."""
        now = time.perf_counter()
        with self._counting:
            self._at_work += 1
            self._watchdog, self._on_progress = Watchdog(self._limit, now, now), on_progress
        try:
            yield
        finally:
            with self._counting:
                self._at_work -= 1
                if not self._at_work:
                    self._watchdog = self._on_progress = None
        self._printed, self._work_began = 0, self.output.size

    def hear(self, now: float) -> None:
        self.heard = now

    def send(self, data: bytes) -> None:
        """A failure to write shows as the end of pieces()."""
        with contextlib.suppress(OSError, ValueError):
            while data and self._popen.stdin:
                data = data[self._popen.stdin.write(data) :]

    def pieces(self) -> Iterator[Piece]:
        """Ends when standard output closes."""
        while True:
            try:
                piece = self._pieces.get(timeout=_TICK)
            except queue.Empty:
                continue  # on Windows, Ctrl-C does not interrupt a wait without a timeout
            if piece is None:
                self._pieces.put(None)
                return
            yield piece

    def ended(self, seconds: float) -> bool:
        """Wait for its exit, and for the last of its log."""
        self._log_reader.join(seconds)
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(0.1 if self._log_reader.is_alive() else seconds)
        return self.status is not None

    def failure(self, symptom: str) -> EngineError:
        """The error to raise: why the process died or, where it lives on, the symptom."""
        if self.ended(5 if self.condemned else 1) and self.status is not None:
            symptom = why_it_ended(self.status, self.output.since(self._work_began))
        return EngineError(self.condemned or symptom, self.output.last_lines())

    def stop(self) -> None:
        """An engine has nothing to save, so it is killed outright. Returns when its memory is free again."""
        if self._stopped.is_set():
            return
        self.note_peak()
        killed = self._kill()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._popen.wait(60)
        deadline = time.monotonic() + 10
        while any(map(tree.alive, killed)) and time.monotonic() < deadline:
            time.sleep(0.01)
        self._log_reader.join(2)
        with contextlib.suppress(OSError):
            if self._popen.stdin:
                self._popen.stdin.close()
        self._stopped.set()
        guardian.release("process", self._popen.pid)
        if self._launch.removal:
            guardian.release("command", self._launch.removal)

    def _kill(self) -> list[psutil.Process]:
        known = [] if self._launch.removal else self._processes
        doomed = [*known, *(tree.members(self._popen.pid) if self.status is None else [])]
        if sys.platform != "win32":
            with contextlib.suppress(OSError):
                os.killpg(self._popen.pid, signal.SIGKILL)
        for member in doomed:
            with contextlib.suppress(psutil.Error):
                member.kill()
        if self._launch.removal:
            with contextlib.suppress(OSError, subprocess.SubprocessError):
                subprocess.run(self._launch.removal, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        return doomed

    def _condemn(self, reason: str) -> None:
        if self.condemned is None:
            self.condemned = reason
            self._kill()

    def _count(self, data: bytes) -> None:
        self._printed += len(data) + 64  # a write costs memory beyond its bytes
        if self._printed > FLOOD_BYTES:
            self._condemn(f"it flooded its output with over {FLOOD_BYTES >> 20} MB")

    def _read_log(self) -> None:
        stream, before = self._popen.stderr or self._popen.stdout, b""
        assert stream
        with stream:
            while data := stream.read(1 << 16):
                now = time.perf_counter()
                self.output.add(data)
                if self._awaited and self._awaited in before + data:
                    self._awaited, self.awaited_at = None, now
                    self._pieces.put(Piece(now, None))
                before = data[-64:]
                self._count(data)

    def _read_talk(self, descriptor: int) -> None:
        with contextlib.suppress(OSError):
            while data := os.read(descriptor, 1 << 16):
                self.heard = time.perf_counter()
                self._pieces.put(Piece(self.heard, data))
                self._count(data)
        os.close(descriptor)
        self._pieces.put(None)

    def _watch(self) -> None:
        now = time.perf_counter()
        while not self._stopped.wait(min(_TICK, self._limit / 4)):
            watchdog, on_progress, last, now = self._watchdog, self._on_progress, now, time.perf_counter()
            if watchdog and now - last > _SUSPENDED_SECONDS:
                watchdog.advanced = watchdog.active = now
            if watchdog is None or now - max(self.heard, watchdog.advanced if self.heard else 0) < _TICK / 2:
                continue
            members = self.members(again=on_progress is not None)
            work = tree.work_of(members)
            self.note_peak()
            if not members:
                # The engine of a container may be in a virtual machine, so it is taken to be busy.
                work.cpu_seconds = now
            if on_progress:
                on_progress(progress_of(work) if members else "loading")
            if reason := watchdog.verdict(now, work, self.heard):
                self._condemn(reason)


def _channel() -> tuple[int, int]:
    """Ends to read and to write. A packet socket keeps each flush apart, so two tokens never arrive as one."""
    if sys.platform == "linux":
        with contextlib.suppress(OSError):
            ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            return ours.detach(), theirs.detach()
    return os.pipe()


def _thread(target: Callable[[], None]) -> threading.Thread:
    thread = threading.Thread(target=target, daemon=True)
    thread.start()
    return thread
