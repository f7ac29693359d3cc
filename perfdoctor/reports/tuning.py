"""The sentences on a tuning that the terminal and the page share."""

from perfdoctor.causes.evidence.vram import size
from perfdoctor.record.tuning import Share, Tried, Tuned

GOAL_NAMES = {
    "answer": "a whole answer",
    "generation": "generation",
    "first-token": "the first token",
    "throughput": "the total rate",
}
_FULL = 0.9  # the rest of a context is for the answer


def percent(gain: float | None) -> str:
    return "-" if gain is None else f"{gain:.1f}x" if gain >= 2 else f"{round(100 * (gain - 1)):+d}%"


def share_phrase(share: Share) -> str:
    if share.gain is None:
        return "the other changes need it"
    return f"{percent(share.gain)}{'' if share.alone else ' when it was tried'}"


def outcome_of(tried: Tried) -> str:
    return f"failed: {tried.failure}" if tried.failure else f"{percent(tried.gain)}{', kept' * tried.kept}"


def memory_sentence(tuned: Tuned) -> str:
    left = [f"{size(tuned.gpu_free_mib)} on the GPU"] if tuned.gpu_free_mib is not None else []
    left += [f"{size(tuned.ram_free_mib)} of RAM"] if tuned.ram_free_mib is not None else []
    return f"Memory left: about {' and '.join(left)}." if left else ""


def is_partly_filled(tuned: Tuned) -> bool:
    return tuned.proved and (tuned.filled_tokens or 0) < _FULL * (tuned.context_tokens or 0)


def fill_sentence(tuned: Tuned) -> str:
    if not tuned.proved:
        return ""
    if not tuned.context_tokens:
        return "It does not tell its context, so no prompt could fill it."
    if is_partly_filled(tuned):
        return (
            f"The budget let it read only {tuned.filled_tokens or 0:,} of its context's {tuned.context_tokens:,} "
            "tokens, so a longer prompt is untested."
        )
    return f"It survived a prompt of {tuned.filled_tokens:,} tokens, which fills its context."


def search_sentence(tuned: Tuned) -> str:
    count, failed = len(tuned.tried), sum(each.failure is not None for each in tuned.tried)
    text = f"Tried {count} other line{'s' * (count != 1)} in {tuned.loads} load{'s' * (tuned.loads != 1)}"
    text += f"; {failed} failed." if failed else "."
    return text + (f" No time for: {'; '.join(tuned.untried)}." if tuned.untried else "")


def has_more_to_do(tuned: Tuned) -> bool:
    return bool(tuned.candidate or tuned.untried) or is_partly_filled(tuned)
