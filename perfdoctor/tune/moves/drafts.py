"""Speculative decoding: a model's own draft head, and prompt lookup."""

from collections.abc import Iterator
from typing import Any

from perfdoctor.causes.evidence import vram
from perfdoctor.causes.evidence.ram import fits_in_ram, more_ram_mib
from perfdoctor.record.change import Change
from perfdoctor.record.units import size
from perfdoctor.state.case import Case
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
    return refitted(standing, move, vram.more_gpu_mib(case, move.change.settings))


def _lookup(case: Case) -> Move | None:
    settings: dict[str, Any] = {"--spec-type": "ngram-simple"}
    behaviour = _PAYS_ONLY
    if case.about.is_binding:
        settings = {"draft_model": "prompt-lookup-decoding"}
    if case.about.is_binding and not case.facts.logits_all:
        # With a draft model the binding stores every token's logits, and only this keyword gives it room for them.
        settings["logits_all"] = True
        logits = more_ram_mib(case, settings)
        if not (case.facts.n_ctx and (case.facts.n_vocab or (case.model and case.model.n_vocab))):
            return None
        if not fits_in_ram(case, settings):
            return None
        behaviour = f"{_PAYS_ONLY}, and the logits of a full context take {size(logits)} of RAM"
    return Move("speculation", "lookup", None, Change(settings), 0.15, behaviour=behaviour)
