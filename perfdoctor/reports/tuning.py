"""The sentences on a tuning that the terminal and the page share."""

from perfdoctor.analysis.tuning.goal import gain_in_words
from perfdoctor.record.tuning import Share, Tried, Tuned, fills
from perfdoctor.record.units import size

GOAL_NAMES = {
    "answer": "a whole answer",
    "generation": "generation",
    "first-token": "the first token",
    "throughput": "the total rate",
}


def gain_phrase(tuned: Tuned, gain: float | None) -> str:
    return "not measured" if gain is None else gain_in_words(tuned.goal, gain)


def share_phrase(tuned: Tuned, share: Share) -> str:
    if share.gain is None:
        return "the other changes need it"
    if share.together:
        return f"{gain_phrase(tuned, share.gain)} together with the other diagnosed fixes"
    return f"{gain_phrase(tuned, share.gain)}{'' if share.alone else ' when it was tried'}"


def outcome_of(tuned: Tuned, tried: Tried) -> str:
    return f"failed: {tried.failure}" if tried.failure else f"{gain_phrase(tuned, tried.gain)}{', kept' * tried.kept}"


def candidate_heading(tuned: Tuned) -> str:
    so_far = f" ({gain_phrase(tuned, tuned.gain)} on new processes)" if tuned.gain else ""
    return f"The best so far, {'not yet shown to be safe' if is_partly_filled(tuned) else 'not proved'}{so_far}:"


def memory_sentence(tuned: Tuned) -> str:
    left = [f"{size(tuned.gpu_free_mib)} on the GPU"] if tuned.gpu_free_mib is not None else []
    left += [f"{size(tuned.ram_free_mib)} of RAM"] if tuned.ram_free_mib is not None else []
    return f"Memory left: about {' and '.join(left)}." if left else ""


def is_partly_filled(tuned: Tuned) -> bool:
    if not tuned.context_tokens:
        return False
    return not _slots_are_full(tuned) or not fills(tuned.filled_tokens, tuned.context_tokens)


def fill_sentence(tuned: Tuned) -> str:
    """Return what the tuned line, or the candidate, has shown on long prompts."""
    if not tuned.context_tokens:
        return "It does not tell its context, so no prompt could fill it." if tuned.proved else ""
    if not _slots_are_full(tuned):
        return (
            f"Each of its {tuned.slots} slots has read only {tuned.filled_slot_tokens or 0:,} of "
            f"{tuned.slot_context_tokens or 0:,} tokens, so longer prompts are untested."
        )
    if is_partly_filled(tuned):
        return (
            f"It has read only {tuned.filled_tokens or 0:,} of its context's {tuned.context_tokens:,} "
            "tokens, so a longer prompt is untested."
        )
    if tuned.slots == 1:
        return f"It survived a prompt of {tuned.filled_tokens:,} tokens, which fills its context."
    at_once = f"It survived {tuned.slots} prompts of {tuned.filled_slot_tokens:,} tokens at once, which fill its slots"
    if tuned.filled_tokens == tuned.filled_slot_tokens:
        return f"{at_once}."
    return f"{at_once}, and one of {tuned.filled_tokens:,} alone."


def _slots_are_full(tuned: Tuned) -> bool:
    return tuned.slots == 1 or fills(tuned.filled_slot_tokens, tuned.slot_context_tokens)


def search_sentence(tuned: Tuned) -> str:
    count, failed = len(tuned.tried), sum(each.failure is not None for each in tuned.tried)
    text = f"Tried {count} other line{'s' * (count != 1)} in {tuned.loads} load{'s' * (tuned.loads != 1)}"
    text += f"; {failed} failed." if failed else "."
    return text + (f" No time for: {'; '.join(tuned.untried)}." if tuned.untried else "")


def has_more_to_do(tuned: Tuned) -> bool:
    return bool(tuned.candidate or tuned.untried) or is_partly_filled(tuned)
