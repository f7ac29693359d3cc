"""Speculative decoding: a model's own draft head, and prompt lookup."""

from collections.abc import Iterator
from typing import Any

from perfdoctor.causes.cause import Case
from perfdoctor.causes.evidence import vram
from perfdoctor.causes.evidence.offload import gpu_mib
from perfdoctor.causes.evidence.ram import all_logits_mib, fits_in_ram
from perfdoctor.record.change import Change
from perfdoctor.tune.moves.move import Move, Standing
from perfdoctor.tune.moves.placement import refitted

_PAYS_ONLY = "it pays only where answers repeat their prompt as yours do"


def moves(standing: Standing) -> Iterator[Move]:
    case, facts, profile = standing.case, standing.case.facts, standing.profile
    is_drafting = facts.draft_model or facts.other.get("--spec-type") not in (None, "none")
    # Not every build gives the probabilities of a token that was drafted.
    if is_drafting or facts.n_probs or profile.task != "generate":
        return
    if any(layers for layers, _ in case.log.draft_head) and (head := _draft_head(standing)):
        yield head
    # What a lookup finds in filler says nothing of the user's text. This one searches only the request's own tokens,
    # so a repeated request cannot flatter it.
    if profile.prompt is not None and (lookup := _lookup(case)):
        yield lookup


def _draft_head(standing: Standing) -> Move | None:
    case = standing.case
    move = Move("speculation", "head", None, Change({"--spec-type": "draft-mtp"}), 0.3)
    cache_of_a_layer = (vram.kv_mib(case) or 0.0) / (vram.layer_count(case) or 1)
    return refitted(standing, move, cache_of_a_layer + gpu_mib(case, "compute"))


def _lookup(case: Case) -> Move | None:
    settings: dict[str, Any] = {"--spec-type": "ngram-simple"}
    behaviour = _PAYS_ONLY
    if case.about.is_binding:
        settings = {"draft_model": "prompt-lookup-decoding"}
    if case.about.is_binding and not case.facts.logits_all:
        # With a draft model the binding stores every token's logits, and only this keyword gives it room for them.
        logits = all_logits_mib(case)
        if logits is None or not fits_in_ram(case, logits):
            return None
        settings["logits_all"] = True
        behaviour = f"{_PAYS_ONLY}, and the logits of a full context take {vram.size(logits)} of RAM"
    return Move("speculation", "lookup", None, Change(settings), 0.15, behaviour=behaviour)
