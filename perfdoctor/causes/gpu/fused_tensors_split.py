import re

from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.state.case import Case
from perfdoctor.state.offload import has_gpu, is_on

_MOST_LAYERS = 128
# The patterns come from a stranger's paste, and these shapes can take for ever to fail.
_RISKY = re.compile(r"\)[*+{]|(?:[*+?}].*){9}")


def detect(case: Case) -> Suspicion | None:
    facts = case.facts
    fused = is_on(case, "fmoe") or case.log.fused_experts
    if not fused or not facts.override_tensor or has_gpu(case) is False:
        return None
    overrides = [entry.rpartition("=")[::2] for entry in facts.override_tensor.split(",")[:200]]
    if any(_RISKY.search(pattern) for pattern, _ in overrides):
        return None
    try:
        places = {
            layer: [_place(f"blk.{layer}.ffn_{name}_exps.weight", overrides) for name in ("gate", "up")]
            for layer in range(min(facts.n_layer or _MOST_LAYERS, _MOST_LAYERS))
        }
    except re.error:
        return None
    # A tensor that no pattern names lies on one of the GPUs, which may be the other's.
    split = {layer: pair for layer, pair in places.items() if pair[0] != pair[1] and (all(pair) or "CPU" in pair)}
    if not split:
        return None
    layer, (gate, up) = next(iter(split.items()))
    numbers = "|".join(map(str, split)) if len(split) <= 8 else r"\d+"
    return Suspicion(
        "likely",
        "Gate and up experts lie on different devices while they are fused, so one is copied for every token",
        [
            f"layer {layer}: ffn_gate_exps on {gate or 'a GPU'}, ffn_up_exps on {up or 'a GPU'}",
            *case.log.fused_experts[:1],
        ],
        0.7,
        advice=f'Put -ot "blk\\.({numbers})\\.ffn_(up|gate)_exps=CPU" before the other overrides, or run without -fmoe '
        "(-no-fmoe where it is the default)",
    )


def _place(tensor: str, overrides: list[tuple[str, str]]) -> str:
    """The first pattern that matches decides."""
    return next((device for pattern, device in overrides if pattern and re.search(pattern, tensor)), "")


CAUSE = Cause(
    id="fused-tensors-split",
    title="Fused tensors lie on different devices",
    explanation="ik_llama.cpp computes the gate and up projections of the experts in one operation. If overrides put "
    "the two on different devices, a whole tensor of experts crosses the link for every token.",
    signs="`-fmoe` or `fused_moe = 1`, and `-ot` patterns that part `ffn_gate_exps` from `ffn_up_exps` in a layer.",
    look_alikes="`ffn_down_exps` may lie anywhere. Without fusion, as in llama.cpp itself, any placement works.",
    remedy="Keep gate and up together in every layer, or turn the fusion off.",
    detect=detect,
    slows="generation",
)
