"""Every move that is open, in the order of its promise for the goal."""

from collections.abc import Iterator

from perfdoctor.causes.cause import Suspicion
from perfdoctor.causes.gpu import split_mode
from perfdoctor.causes.memory import numa
from perfdoctor.causes.placement import kv_on_cpu
from perfdoctor.causes.python import logits_all
from perfdoctor.causes.sampling import penalty_samplers, top_k_disabled
from perfdoctor.causes.threads import cpu_affinity
from perfdoctor.tune.moves import drafts, placement, slots, threads, trades, work
from perfdoctor.tune.moves.move import Move, Standing

# These causes already know what to try.
_CAUSES = {
    "affinity": (cpu_affinity.CAUSE, numa.CAUSE),
    "split": (split_mode.CAUSE,),
    "sampler": (top_k_disabled.CAUSE, penalty_samplers.CAUSE),
    "logits-all": (logits_all.CAUSE,),
    "kv-offload": (kv_on_cpu.CAUSE,),
}
_SAYS = {"sampler": "answers are sampled differently", "logits-all": "requests can no longer ask for logprobs"}
# A part of the wait that is smaller than this cannot give a gain that shows.
_LEAST_SHARE = 0.05
_LEAST_WORTH, _WORTH_A_DEAR_LOAD = 0.005, 0.02


def open_moves(standing: Standing, prompt_share: float, loads_are_dear: bool) -> list[Move]:
    """`prompt_share` is of the goal's time."""
    shares = {"prompt": prompt_share, "generation": 1 - prompt_share, "both": 1.0}
    proposed = [move for each in (placement, threads, work, slots, drafts, trades) for move in each.moves(standing)]
    proposed += _of_causes(standing)
    least = _WORTH_A_DEAR_LOAD if loads_are_dear else _LEAST_WORTH
    promising = [m for m in proposed if shares[m.part] >= _LEAST_SHARE and m.worth * shares[m.part] >= least]
    fresh = [move for move in promising if move.value not in standing.seen.get(move.knob, ())]
    allowed = [move for move in fresh if standing.may(move.change) and move.gives_up in (None, *standing.allow)]
    return sorted(allowed, key=lambda move: -move.worth * shares[move.part])


def _of_causes(standing: Standing) -> Iterator[Move]:
    for knob, causes in _CAUSES.items():
        for found in (cause.detect(standing.case) for cause in causes):
            if isinstance(found, Suspicion):
                behaviour = found.behaviour or _SAYS.get(knob)
                for change in found.changes:
                    yield Move(knob, repr(change), None, change, max(found.weight, 0.05), behaviour=behaviour)
