"""The latest prompts, against which each new one is judged: what a cache could have saved, and why it did not."""

from collections import deque
from dataclasses import dataclass, field
from statistics import median_high

from perfdoctor.record.relayed import Miss, Relayed
from perfdoctor.watch.relayed.differences import Difference, Overlap, difference, overlap, shared_length
from perfdoctor.watch.relayed.prompts import Prompt
from perfdoctor.watch.relayed.timeline import Stay

_MOST_PROMPTS, _MOST_CHARS = 64, 8 << 20
_COMPARED_IN_FULL = 16  # the latest; with older ones only the start is
_LEAST_LOST = 64  # tokens
_CHARS_A_TOKEN = 4.0
_NO_TOKEN_IS_LONGER = 12  # characters, on average
_LEAST_CONTEXT = 2048


@dataclass(eq=False)
class Seen:
    """A prompt, and what the server said of it."""

    request: Relayed
    prompt: Prompt
    stay: Stay
    counted: int | None = None  # its tokens
    read: int | None = None  # those of them that were not cached
    prompt_s: float | None = None
    reasoned: bool = False  # the answer did
    uncached: bool = False  # the request asked for that
    cut: bool = False
    chars_a_token: float = _CHARS_A_TOKEN


@dataclass
class History:
    """Of one model."""

    # Ollama cuts a long prompt without a word, and on some routes always counts 0 cached tokens.
    is_host_app: bool = False
    context: int | None = None
    _seen: list[Seen] = field(default_factory=list)
    _paces: deque[float] = field(default_factory=lambda: deque(maxlen=9))  # seconds a token, of new text
    _chars_a_token: float = _CHARS_A_TOKEN
    _counts_cached: bool = False

    def judge(self, now: Seen) -> Difference | None:
        """Fills in the request's counts and its miss."""
        request, text = now.request, now.prompt.text
        before, common, longest = self._closest(now)
        now.cut = now.cut or self._was_cut(now, before, common)
        if now.counted and text and not now.cut and not now.prompt.has_media and len(text) > 200:
            self._chars_a_token = len(text) / now.counted
        now.chars_a_token = before.chars_a_token if before and now.cut else self._chars_a_token
        whole = now.counted or max(now.read or 0, round(len(text) / now.chars_a_token))
        request.prompt_tokens = whole
        # The earlier prompt's own count holds for its text, however dense what was added is.
        scale = before.request.prompt_tokens / len(before.prompt.text) if before else 1 / now.chars_a_token
        longest = min(whole, round(longest * scale))
        if before:
            request.follows = before.request.number
            request.shared_tokens = min(whole, round(common.shared * scale))
            request.steady_tokens = min(whole, round(common.old * scale))
        displaced = before is not None and self._displaced(now, before)
        self._counts_cached |= now.read is not None and now.read < whole
        if now.read is not None and (self._counts_cached or not self.is_host_app):
            request.cached_tokens = max(0, whole - now.read)
        elif text:
            request.cached_tokens, request.estimated = self._guess_cached(now, longest, displaced), True
        found = self._miss(now, before, common, displaced) if before else None
        self._remember(now, before if before and common.shared == len(before.prompt.text) else None)
        return found

    def _closest(self, now: Seen) -> tuple[Seen | None, Overlap, int]:
        """The prompt that this one repeats most of; and the longest start that it shares with any."""
        began = now.stay.until if now.stay.began is None else now.stay.began - (now.prompt_s or 0.0)
        # What was still being read could not have been cached yet.
        earlier = [it for it in reversed(self._seen) if (it.stay.began or it.stay.until) <= began + 0.05]
        # A template stands before the one and not before the other, which is no fault of a client's.
        earlier = [it for it in earlier if it.prompt.is_chat == now.prompt.is_chat]
        shared = [shared_length(each.prompt.text, now.prompt.text) for each in earlier]
        best, common = None, Overlap(0)
        for age, (each, length) in enumerate(zip(earlier, shared, strict=True)):
            # The sampling is rough, so an older prompt must be clearly the closer one.
            needed = 1.1 * common.old if common.moved else common.old
            if len(each.prompt.text) > needed:
                found = overlap(each.prompt, now.prompt, length) if age < _COMPARED_IN_FULL else Overlap(length)
                if found.old > needed and (not found.moved or found.old > 1.1 * common.old):
                    best, common = each, found
        return best if common.old >= 32 else None, common, max(shared, default=0)

    def _displaced(self, now: Seen, before: Seen) -> bool:
        """Whether another conversation has been at the server since, or the earlier one still is."""
        began = now.stay.began or now.stay.until
        since = before.stay.began or before.stay.until
        return before.stay.until > began or any(since < (it.stay.began or it.stay.until) < began for it in self._seen)

    def _was_cut(self, now: Seen, before: Seen | None, common: Overlap) -> bool:
        """The count of tokens stops growing although the text does."""
        counted, length = now.counted or 0, len(now.prompt.text) - now.prompt.length_of("reasoning", "tools")
        if not self.is_host_app or counted < 0.4 * (self.context or _LEAST_CONTEXT):
            return False
        if before and before.counted and common.shared == len(before.prompt.text):
            added = (len(now.prompt.text) - common.shared) / before.chars_a_token
            # A template leaves out the reasoning of finished turns, which also shortens the prompt.
            stalled = added >= 16 and counted < before.counted + added / 4 and "reasoning" not in now.prompt.kinds
            if before.cut or stalled:
                return True
        full = counted == self.context if self.context else counted.bit_count() == 1
        return (full and length > 1.05 * self._chars_a_token * counted) or length > _NO_TOKEN_IS_LONGER * counted

    def _guess_cached(self, now: Seen, shared: int, displaced: bool) -> int:
        """What the text allows, unless the prompt took as long as reading that too would."""
        whole = now.request.prompt_tokens
        if now.stay.loaded:
            return 0
        if now.cut:
            return min(whole, round(now.prompt.length_of("system", "tools") / now.chars_a_token))
        if not now.prompt_s:
            return shared
        # The very first may have been cached before the relay began, or have waited for a load.
        if whole - shared >= max(_LEAST_LOST, whole / 2) and self._seen:
            self._paces.append(now.prompt_s / (whole - shared))
        elif displaced and self._paces and (read := now.prompt_s / median_high(self._paces)) > whole - shared / 2:
            return max(0, round(whole - read))
        return shared

    def _miss(self, now: Seen, before: Seen, common: Overlap, displaced: bool) -> Difference | None:
        request, found = now.request, None
        cached, old = request.cached_tokens or 0, request.steady_tokens
        moved, read = old - request.shared_tokens, request.prompt_tokens - cached
        if now.cut:
            old = min(old, request.prompt_tokens - round((len(now.prompt.text) - common.old) / now.chars_a_token))
        miss: Miss
        if old - cached < _LEAST_LOST:
            return None
        if now.uncached or now.stay.loaded or now.cut:
            miss = "off" if now.uncached else "load" if now.stay.loaded else "cut"
        elif moved >= _LEAST_LOST:
            found = difference(before.prompt, now.prompt, common.shared)
            miss, request.miss_in = found.miss, found.place
        elif cached >= old / 2:
            return None  # a checkpoint a little way back, or a count that the text only roughly gives
        elif displaced:
            miss = "slot"
        elif before.reasoned and common.shared == len(before.prompt.text) and not _reasons_after(now, common.shared):
            miss = "reasoning"  # the slot held it, and this model cannot rewind to before it
        else:
            miss = "unkept"
        request.miss, request.reread_tokens = miss, old - cached
        request.reread_s = now.prompt_s and round(now.prompt_s * min(1.0, (old - cached) / read), 4)
        return found

    def _remember(self, now: Seen, superseded: Seen | None) -> None:
        if not now.prompt.text:
            return
        self._seen = [each for each in (*self._seen, now) if each is not superseded][-_MOST_PROMPTS:]
        while len(self._seen) > 1 and sum(len(each.prompt.text) for each in self._seen) > _MOST_CHARS:
            del self._seen[0]


def _reasons_after(now: Seen, offset: int) -> bool:
    parts = zip(now.prompt.starts, now.prompt.kinds, strict=True)
    return any(start >= offset and kind == "reasoning" for start, kind in parts)
