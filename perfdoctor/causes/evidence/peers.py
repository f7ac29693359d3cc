"""Evidence from one run set against another: two logs, two rows of llama-bench, two engines."""

import re
from dataclasses import dataclass
from math import inf
from typing import Literal

from perfdoctor.record.change import Change
from perfdoctor.record.facts import SAMPLER_SETTINGS, SETTINGS, Facts
from perfdoctor.record.result import RunSummary
from perfdoctor.state.case import Case
from perfdoctor.state.cost import Cost

Rate = Literal["gen_tps", "prompt_tps"]

_SET_UP = ("layers_offloaded", "backends")
_BEARS_ON_SPEED = re.compile(r"-(?:rtr|fmoe|mla|ser|mtp)$|--.*(?:spec|draft|repack|moe|ffn|expert|cpu|rpc|lora|poll)")
_NOT_THE_MODEL = re.compile(r"\(.*?\)|\b(?:AMD|NVIDIA|Intel|GeForce|Radeon|Graphics)\b")
_MOST_LAYERS = 99  # the usual way to ask for all
# People seldom change one thing only, and these cannot explain a gap in that rate.
_BESIDE_THE_POINT = {
    "gen_tps": ("n_ctx", "mlock", "n_batch", "n_ubatch", "n_threads_batch", "op_offload"),
    "prompt_tps": ("n_ctx", "mlock", *SAMPLER_SETTINGS),
}
_FEWEST_TOKENS = 16  # a rate over fewer is noise


@dataclass
class Lead:
    """How much faster a peer is."""

    peer: RunSummary
    rate: Rate
    mine: float
    theirs: float

    @property
    def cost(self) -> Cost:
        share = 1 - self.mine / self.theirs
        return Cost(generation=share) if self.rate == "gen_tps" else Cost(prompt=share)

    def line(self, difference: str) -> str:
        work = "generates" if self.rate == "gen_tps" else "reads the prompt"
        return f"{self.peer.name}, with {difference}, {work} at {self.theirs:.1f} t/s against {self.mine:.1f} here"


def faster_twins(case: Case, *settings: str, rate: Rate = "gen_tps", margin: float = 1.15) -> list[Lead]:
    """Faster peers that differ in these settings and in no other that is known to count, the fastest first."""
    # Measured runs have experiments, which are better evidence.
    peers = [] if case.measured else case.peers
    spared = (*settings, *_BESIDE_THE_POINT[rate])
    others = [name for name in (*SETTINGS, "build", "commit", "other") if name not in spared]
    twins = [peer for peer in peers if _set_otherwise(case.facts, peer.facts, settings) and alike(case, peer, *others)]
    return leads(case, twins, rate, margin)


def _set_otherwise(mine: Facts, theirs: Facts, names: tuple[str, ...]) -> bool:
    """Where both commands are known, a flag that one of them lacks is a difference too."""
    if mine.command and theirs.command:
        return any(getattr(mine, name) != getattr(theirs, name) for name in names)
    return differ(mine, theirs, *names)


def faster_placements(case: Case, margin: float = 1.25) -> list[Lead]:
    """Peers that generate faster with the same model, build and threads, wherever they put the weights."""
    facts, peers = case.facts, [] if case.measured else case.peers
    fixed = ("build", "commit", "backends", "n_threads", "draft_model", "flash_attn", "cache_type_k", "other")
    peers = [peer for peer in peers if same_model(facts, peer.facts) and same_cards(facts, peer.facts)]
    return leads(case, [peer for peer in peers if not differ(facts, peer.facts, *fixed)], "gen_tps", margin)


def layers_asked(facts: Facts) -> float | None:
    """On the GPU, as placed or else as asked for. Infinite for all."""
    count, total = facts.gpu_layers if facts.layers_offloaded is None else facts.layers_offloaded, facts.layers_total
    return inf if count is not None and (count < 0 or count >= (total or _MOST_LAYERS)) else count


def leads(case: Case, peers: list[RunSummary], rate: Rate, margin: float) -> list[Lead]:
    found = (_lead(case.run, peer, rate) for peer in peers)
    return sorted(
        (lead for lead in found if lead and lead.theirs >= lead.mine * margin), key=lambda lead: -lead.cost.share
    )


def alike(case: Case, peer: RunSummary, *names: str) -> bool:
    """The same model on the same devices, with nothing known to differ among `names`."""
    mine, theirs = case.facts, peer.facts
    return _same_weights(mine, theirs) and same_cards(mine, theirs) and not differ(mine, theirs, *_SET_UP, *names)


def same_cards(mine: Facts, theirs: Facts) -> bool:
    """As far as is known. Two logs may come from two machines."""
    ours, others = ([each.name for each in facts.devices if each.name] for facts in (mine, theirs))
    return not (ours and others) or any(same_card(one, other) for one in ours for other in others)


def same_card(one: str, other: str) -> bool:
    """Each backend spells a card's name in its own way, and ROCm has none for many."""
    first, second = (_NOT_THE_MODEL.sub("", name).split() for name in (one, other))
    return first == second or (not (first and second) and "Radeon" in one and "Radeon" in other)


def _same_weights(mine: Facts, theirs: Facts) -> bool:
    """Builds and forks name one file differently, and count its size a little differently."""
    if differ(mine, theirs, "quantisation", "n_layer"):
        return False
    if not (mine.model_mib and theirs.model_mib):
        return not differ(mine, theirs, "model_name")
    families = {facts.model_name.partition(" ")[0] for facts in (mine, theirs) if facts.model_name}
    return len(families) < 2 and abs(mine.model_mib / theirs.model_mib - 1) < 0.01


def same_model(mine: Facts, theirs: Facts) -> bool:
    """As far as is known. One paste may give a file by different paths."""
    files = {re.split(r"[\\/]", facts.model_path)[-1] for facts in (mine, theirs) if facts.model_path}
    return len(files) < 2 and _same_weights(mine, theirs)


def differ(mine: Facts, theirs: Facts, *names: str) -> bool:
    pairs = ((_telling(mine, name), _telling(theirs, name)) for name in names)
    return any(one != other for one, other in pairs if one not in (None, []) and other not in (None, []))


def set_apart_by(mine: Facts, theirs: Facts, rate: Rate) -> list[Change]:
    """Return a change for each setting or variable that could bear on this rate, and in which `theirs` differs."""
    names = [name for name in SETTINGS if name not in _BESIDE_THE_POINT[rate] and _set_otherwise(mine, theirs, (name,))]
    changes = [Change({name: getattr(theirs, name)}) for name in names]
    return changes + variables_toward(mine, theirs)


def variables_toward(mine: Facts, theirs: Facts) -> list[Change]:
    """Return a change for each environment variable in which `theirs` differs."""
    differing = [name for name in sorted({*mine.env, *theirs.env}) if mine.env.get(name) != theirs.env.get(name)]
    return [Change(env={name: theirs.env.get(name)}) for name in differing]


def _telling(facts: Facts, name: str) -> object:
    """The part of a fact that bears on speed."""
    if name == "backends":
        return facts.backends and {each for each in facts.backends if each not in ("CPU", "RPC")}
    if name == "other":
        return {key: value for key, value in facts.other.items() if key[:1] != "-" or _BEARS_ON_SPEED.match(key)}
    return getattr(facts, name)


def _lead(run: RunSummary, peer: RunSummary, rate: Rate) -> Lead | None:
    if getattr(run, rate) and getattr(peer, rate):
        return Lead(peer, rate, getattr(run, rate), getattr(peer, rate))
    if run.facts.other.get("n_depth") != peer.facts.other.get("n_depth"):
        return None
    # Each front end leaves different things out of its own rate.
    if differ(run.facts, peer.facts, "front_end", "host_app"):
        return None
    mine, theirs = _own_rate(run.facts, rate), _own_rate(peer.facts, rate)
    return Lead(peer, rate, mine, theirs) if mine and theirs else None


def _own_rate(facts: Facts, rate: Rate) -> float | None:
    counts = [timing.gen_tokens if rate == "gen_tps" else timing.prompt_tokens for timing in facts.timings]
    known = [count for count in counts if count]
    if known and sum(known) < _FEWEST_TOKENS:
        return None
    return facts.gen_tps if rate == "gen_tps" else facts.prompt_tps
