"""Other clients' requests, pieced together from llama-server's /slots."""

from dataclasses import dataclass, field, replace
from typing import Any

from perfdoctor.record.facts import Facts
from perfdoctor.record.profile import Profile
from perfdoctor.record.recording import Answer, Slice
from perfdoctor.record.samples import Phase
from perfdoctor.settings.command import Command
from perfdoctor.settings.effective import facts_of
from perfdoctor.workloads.profiles import profile_from_request

# A client is known by its settings. One that sends new values every time must not grow the recording for ever.
MOST_CLIENTS = 12


@dataclass
class Traffic:
    clients: dict[str, Profile] = field(default_factory=dict)
    models: dict[str, str | None] = field(default_factory=dict)  # each client's, on a router
    _open: dict[tuple[Any, ...], Slice] = field(default_factory=dict)
    _blocks: int = 0

    def see(self, slots: list[dict[str, Any]], now: float) -> tuple[str | None, Phase, list[Slice]]:
        """Who is being served and in which phase, and the requests that have ended since the last look."""
        active: dict[tuple[Any, ...], Slice] = {}
        for slot in slots:
            busy = slot.get("is_processing") or slot.get("state") == 1
            # An idle slot still shows its last request, which may have been too quick to catch.
            if not busy and not _was_used(slot):
                continue
            client = self._client(slot)
            if busy and client:
                key = (slot.get("routed_to"), slot.get("id"), slot.get("id_task"))
                active[key] = piece = self._open.pop(key, None) or self._begin(client, now)
                if (new := _decoded(slot) - piece.answer.gen_tokens) > 0:
                    piece.answer.times.append(now - piece.at)
                    piece.answer.tokens.append(new)
                    piece.asked_tokens = piece.answer.gen_tokens
        ended = self.flush()
        self._open = active
        pieces = sorted(active.values(), key=lambda piece: -piece.answer.gen_tokens)
        if not pieces:
            return None, "idle", ended
        return pieces[0].run, "generation" if pieces[0].answer.times else "prompt", ended

    def flush(self) -> list[Slice]:
        ended = [piece for piece in self._open.values() if piece.answer.token_seconds]
        self._open = {}
        return ended

    def _begin(self, client: str, now: float) -> Slice:
        self._blocks += 1
        # Not fresh: a poll does not see when the request was sent, so it gives no first-token time.
        return Slice(client, "compare", self._blocks, 1, now, 0, Answer(), fresh=False)

    def _client(self, slot: dict[str, Any]) -> str | None:
        params = slot.get("params")
        profile = profile_from_request(params if isinstance(params, dict) else slot, f"client-{len(self.clients) + 1}")
        profile.prompt = None
        profile.request.pop("seed", None)
        model = slot.get("routed_to")
        alike = (name for name, seen in self.clients.items() if seen.request == profile.request)
        known = next((name for name in alike if self.models[name] == model), None)
        if known or len(self.clients) >= MOST_CLIENTS:
            return known
        self.clients[profile.name] = profile
        self.models[profile.name] = model
        return profile.name


def _was_used(slot: dict[str, Any]) -> bool:
    task = slot.get("id_task")
    return isinstance(task, int) and task >= 0


def _decoded(slot: dict[str, Any]) -> int:
    progress = slot.get("next_token")
    progress = progress[0] if isinstance(progress, list) and progress else progress
    count = progress.get("n_decoded") if isinstance(progress, dict) else None
    return count if isinstance(count, int) else 0


def with_request(server: Facts, profile: Profile | None) -> Facts:
    sent = facts_of(Command("endpoint"), request=profile.request if profile else {})
    return replace(sent, front_end=None, command=None).over(server)
