"""How much of a prompt a kept cache would have saved."""

from dataclasses import dataclass

from perfdoctor.record.activity import Reread

_LONG = 256  # tokens: less is a system prompt, which every new chat reads
_LEAST_SHARED = 32
_TELLING_SHARE = 0.3


@dataclass(slots=True)
class Prompt:
    whole: int
    read: int
    similarity: float | None = None  # the share that the server found in the slot; 0 if it looked and found none
    forced: bool = False
    after_load: bool = False


@dataclass(slots=True)
class Reading:
    """A prompt under way. The server gives the tokens that it has read, and a share that counts the cached ones too."""

    first_tokens: int
    first_share: float
    tokens: int = 0
    share: float = 0.0
    seconds: float = 0.0

    def advance(self, tokens: int, share: float, seconds: float) -> None:
        self.tokens, self.share, self.seconds = tokens, share, seconds

    def reached(self, whole: int | None) -> int | None:
        """How far into the prompt it is, if the shares, which have two digits, can tell."""
        gone = self.share - self.first_share
        if not whole and gone >= _TELLING_SHARE:
            whole = round((self.tokens - self.first_tokens) / gone)
        if not whole:
            return None
        reached = round(whole * self.share)
        return reached if reached - self.tokens > 0.04 * whole else self.tokens


def reread(prompt: Prompt, earlier: tuple[int, ...]) -> tuple[Reread, int] | None:
    """Why, and how many tokens. `earlier` are the lengths of the prompts that it may continue."""
    whole, cached = prompt.whole, prompt.whole - prompt.read
    shared = round((prompt.similarity or 0) * whole)
    if prompt.forced:
        # A far shorter prompt opens another conversation, and has lost only what the two share.
        continued = [min(length, whole) for length in earlier if 2 * whole >= length]
        return "forced", max(0, (max(shared, *continued, 0) if earlier else whole) - cached)
    # After a restored checkpoint most of the shared part is cached, and the rest is the price of checkpoints.
    if shared >= _LEAST_SHARED and cached < 0.1 * shared:
        return "dropped", shared - cached
    lost = [length for length in earlier if length >= _LONG and cached < length / 2]
    if prompt.read < _LONG or not lost or len(lost) < sum(length >= _LONG for length in earlier):
        return None
    for length in lost:
        if length + 4 < whole <= 2 * length + _LONG:
            return "load" if prompt.after_load else "changed", length - cached
        if whole == length and (prompt.after_load or prompt.similarity is None):
            return "load" if prompt.after_load else "repeated", whole - cached
    return "unrelated", 0
