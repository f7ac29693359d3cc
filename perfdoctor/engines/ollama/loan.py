"""The user's Ollama while a job uses it: what it held at first, what we changed, and putting that back."""

import json
import math
import time
from collections.abc import Callable
from typing import Any

from perfdoctor.engines.ollama.client import Client
from perfdoctor.engines.ollama.held import Held, read_held
from perfdoctor.engines.ollama.names import same
from perfdoctor.engines.ollama.server import blob_of
from perfdoctor.record.host import Host
from perfdoctor.settings.command import HostServer

_FOR_EVER_SECONDS = 86_400 * 365 * 100
_USUAL_KEEP_ALIVE_SECONDS = 300
_RENEWAL_SECONDS = 5.0

Say = Callable[[str], None]


class Loan:
    def __init__(self, client: Client, server: HostServer, host: Host, note: Say, say: Say) -> None:
        """Only reads. `note` tells the user and keeps the text in the recording, and `say` only tells."""
        self.client, self.server = client, server
        self._host, self._note, self._say = host, note, say
        self.found = read_held(client, server, host)
        self._found_at = time.monotonic()
        self._blobs: dict[str, str] = {}
        self._keep_alive: dict[str, int | None] = {}  # of each model that was renewed; None where that did not tell it
        self._disturbed: set[str] = set()  # found models that were unloaded, or asked for in another way
        self._ours: set[str] = set()  # models that only our requests load
        self._has_loaded = False  # any load may push other models out

    def holder_of(self, name: str) -> Held | None:
        """Return the found model whose runner would serve `name`. Names with one file share a runner."""
        return next((held for held in self.found if self._share_a_runner(held.name, name)), None)

    def is_ours(self, name: str) -> bool:
        return name in self._ours

    def use(self, name: str, changes_runner: bool) -> None:
        """Call before sending work. `changes_runner` says that the work has load options or a keep-alive of its own."""
        if held := self.holder_of(name):
            self._renew(held)
        # A runner is listed under the name that loaded it, so one under another name would hide our own.
        for other in [*self._ours, *(each.name for each in self.found)]:
            if not same(other, name) and self._share_a_runner(other, name):
                self.unload(other)
        held = self.holder_of(name)
        if not held or not same(held.name, name):
            self._ours.add(name)
        elif changes_runner or not held.start:
            self._disturbed.add(held.name)
        self._has_loaded = self._has_loaded or bool(self._ours or self._disturbed)

    def unload(self, name: str) -> None:
        """Free the memory of a model that was found loaded, or that we loaded."""
        if held := next((each for each in self.found if same(each.name, name)), None):
            self._renew(held)
            self._disturbed.add(held.name)
        if self.client.find_loaded(name):
            self.client.unload(name)

    def put_back(self) -> None:
        """Unload what we loaded, and load again what we displaced. It is safe to repeat after an interruption."""
        for name in self._ours:
            self.unload(name)
        self._ours.clear()
        for held in self.found:
            if held.name in self._disturbed or self._was_pushed_out(held):
                self._load_again(held)

    def _share_a_runner(self, one: str, other: str) -> bool:
        return same(one, other) or (bool(self._blob(one)) and self._blob(one) == self._blob(other))

    def _blob(self, name: str) -> str:
        if name not in self._blobs:
            shown = self.client.show(name)
            self._blobs[name] = blob_of(shown.weights if shown else None)
        return self._blobs[name]

    def _renew(self, held: Held) -> None:
        """Ask for the model as its client does, once. That tests the options, and the new expiry is its keep-alive."""
        if held.name in self._keep_alive or not held.start:
            return
        self._keep_alive[held.name] = None
        if not (before := self.client.find_loaded(held.name)):
            self.found.remove(held)
            return
        self._disturbed.add(held.name)
        self.client.load(held.name, {"options": held.options}, held.shown.only_embeds)
        now = next((each for each in read_held(self.client, self.server, self._host) if each.name == held.name), None)
        if now and now.start and now.start.line == held.start.line:
            self._keep_alive[held.name] = self._renewed_keep_alive(held.name, before.expires_at)
        else:
            held.correct(now.start if now else None)
            self._note(f"Ollama does not show which settings of {held.name} a client chose, so it was loaded anew.")
            self._has_loaded = True
            self._load_again(held)
        self._disturbed.discard(held.name)

    def _renewed_keep_alive(self, name: str, old_expiry: str | None) -> int | None:
        """The expiry moves just after the reply, unless another client's request is under way."""
        ends = time.monotonic() + _RENEWAL_SECONDS
        while (now := self.client.find_loaded(name)) and time.monotonic() < ends:
            if now.expires_at != old_expiry:
                return math.ceil(now.expires_in) if now.expires_in and now.expires_in > 0 else None
            time.sleep(0.01)
        return None

    def _seconds_left(self, held: Held) -> float:
        return (held.loaded.expires_in or 0.0) - (time.monotonic() - self._found_at)

    def _was_pushed_out(self, held: Held) -> bool:
        is_due = self._seconds_left(held) <= 0 and not self._keep_alive.get(held.name)
        return self._has_loaded and not is_due and not self.client.find_loaded(held.name)

    def _load_again(self, held: Held) -> None:
        # A keep-alive stays with the runner, so the last seconds of an unknown one would shorten every later stay.
        seconds = self._keep_alive.get(held.name) or max(round(self._seconds_left(held)), _USUAL_KEEP_ALIVE_SECONDS)
        fields: dict[str, Any] = {"options": held.options, "keep_alive": seconds if seconds < _FOR_EVER_SECONDS else -1}
        if (now := self.client.find_loaded(held.name)) and now.is_leaving:
            self.client.unload(held.name)
        self._say(f"Putting {held.name} back in your Ollama.")
        if self.client.load(held.name, fields, held.shown.only_embeds).status != 200:
            self._note(f"Ollama did not load {held.name} again. To restore it, ask for it with {json.dumps(fields)}.")
        elif not held.start:
            self._note(f"{held.name} has its context and expiry again. Its other load options could not be read.")
