from perfdoctor.causes.cause import Cause, Suspicion
from perfdoctor.causes.evidence.builds import upstream_build
from perfdoctor.causes.evidence.peers import alike, differ, faster_twins, leads, same_model
from perfdoctor.predict.fit import MARGIN_MIB
from perfdoctor.predict.memory import memory_of
from perfdoctor.record.change import Change
from perfdoctor.record.units import size
from perfdoctor.state.cards import own_cards
from perfdoctor.state.case import Case
from perfdoctor.state.devices import devices_in_use, gpu_backends
from perfdoctor.state.lines import weight_lines
from perfdoctor.state.offload import gpu_mib, gpus_in_use, has_gpu
from perfdoctor.state.scenario import scenario_of
from perfdoctor.state.speed import expected_speed
from perfdoctor.state.weights import cpu_share

_NO_ROWS = 9890  # the first build that cannot split by rows
_SMALL_CARD_MIB = 6144.0  # assumed where the log gives no size: few who own two cards have smaller ones


def detect(case: Case) -> Suspicion | None:
    facts = case.facts
    mode = facts.split_mode or ("row" if case.log.row_buffers else "layer")
    count = len(gpus_in_use(case)) if mode == "layer" else max(len(gpus_in_use(case)), len(facts.devices))
    if has_gpu(case) is False or mode == "none" or cpu_share(case) == 1 or "RPC" in gpu_backends(case):
        return None
    ahead = faster_twins(case, "split_mode", "main_gpu")
    if ahead and (theirs := ahead[0].peer.facts.split_mode) not in (None, mode):
        summary = f"Split mode {mode} is slower than {theirs} on these cards"
        evidence, change = [ahead[0].line(f"split mode {theirs}")], Change({"split_mode": theirs})
        return Suspicion("likely", summary, evidence, ahead[0].cost, [change], setting="split_mode")
    if found := _behind_one_card(case, count):
        return found
    if any(peer.facts.split_mode not in (None, mode) and alike(case, peer) for peer in case.peers) and not case.host:
        return None
    # Asking for rows shows that there are several cards, even in a log that lists none.
    if count < 2 and not (mode == "row" and count == 0):
        return None
    others = [Change({"split_mode": "layer"})] if mode != "layer" else _side_by_side(case)
    evidence = case.show("split_mode")[:1] if facts.origin.get("split_mode") != "default" else []
    evidence += weight_lines(case, but="cpu")
    if single := _on_one_card(case):
        summary = f"A model of {size(gpu_mib(case))} is spread over {count} GPUs, which take turns; it fits on one"
        cost = min(0.35, 0.08 * count)
        if not case.measured and mode == "layer" and expected_speed(case).verdict in ("normal", "fast"):
            summary = f"The model is spread over {count} GPUs and fits on one, at a normal {facts.gen_tps:.0f} t/s"
            return Suspicion("harmless", summary, evidence)
        return Suspicion("likely", summary, evidence, cost, [single, *others], setting="split_mode")
    if mode == "row" or (case.measured and others):
        summary = f"The GPUs are split by {mode}, and which mode is faster depends on the cards and their links"
        settle = "the same run in the other split mode"
        return Suspicion("possible", summary, evidence, 0.15, others, setting="split_mode", settle=settle)
    return None


def _behind_one_card(case: Case, count: int) -> Suspicion | None:
    peers = [peer for peer in case.peers if same_model(case.facts, peer.facts) and len(gpus_in_use(Case(peer))) == 1]
    peers = [peer for peer in peers if not differ(case.facts, peer.facts, "build", "backends", "n_threads")]
    if count < 2 or case.measured or not (ahead := leads(case, peers, "gen_tps", 1.15)):
        return None
    theirs = ahead[0].peer.facts
    names = [device.name for device in devices_in_use(Case(ahead[0].peer))]
    card = next((device.index for device in case.facts.devices if device.name in names), 0)
    # Overrides that name the other cards have to go with them.
    placed = {"override_tensor": theirs.override_tensor} if differ(case.facts, theirs, "override_tensor") else {}
    change = Change({"split_mode": "none", "main_gpu": card, **placed})
    summary = f"It is slower on {count} GPUs than on one"
    return Suspicion("likely", summary, [ahead[0].line("one GPU")], ahead[0].cost, [change])


def _side_by_side(case: Case) -> list[Change]:
    """The mode in which this build's cards work together. `tensor` replaced `row`, which now fails to load."""
    facts = case.facts
    if not case.host or not gpu_backends(case) <= {"CUDA", "ROCm"}:
        return []
    if "-sm=tensor" not in facts.flags:
        may_be_gone = facts.binding_version or "--load-mode" in facts.flags or (upstream_build(facts) or 0) >= _NO_ROWS
        return [] if may_be_gone else [Change({"split_mode": "row"})]
    if not {facts.cache_type_k, facts.cache_type_v} <= {None, "f16", "bf16", "f32"}:
        return []
    return [Change({"split_mode": "tensor", **({} if facts.flash_attn else {"flash_attn": True})})]


def _on_one_card(case: Case) -> Change | None:
    if not gpu_mib(case) or cpu_share(case):
        return None
    needed = memory_of(scenario_of(case).with_setup(split_mode="none")).on_cards() + MARGIN_MIB
    known = [gpu.free_mib for _, gpu in own_cards(case) if gpu.free_mib]
    unknown = min(known, default=_SMALL_CARD_MIB)
    rooms = [(device.free_mib or device.total_mib or unknown, -device.index) for device in devices_in_use(case)]
    room, place = max(rooms, default=(unknown, 0))
    if needed > room:
        return None
    unsplit = {"tensor_split": None} if case.facts.tensor_split else {}
    return Change({"split_mode": "none", "main_gpu": -place, **unsplit})


CAUSE = Cause(
    id="split-mode",
    title="The split across GPUs costs speed",
    explanation="Split by layers, the cards take turns, so a second one adds memory and hand-overs but no speed. Split "
    "by tensors, or in older builds by rows, they work together and exchange results at every step, which pays "
    "only on some cards and links.",
    signs="A model that fits on one card spread over several; `-sm row`; a faster run in another mode.",
    look_alikes="With a model too large for one card, each being partly idle is how a layer split works. A split mode "
    "means nothing with one GPU.",
    remedy="Use one card with `-sm none -mg N` if the model fits. Otherwise measure `layer` against `tensor`, which "
    "is experimental, needs flash attention and an unquantised cache, and turns fitting off. From build 9890 `row` no "
    "longer loads.",
    detect=detect,
    follows_from=("wrong-gpu",),
)
