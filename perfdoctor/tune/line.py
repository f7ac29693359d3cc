"""The best line so far, as changes to the user's."""

from dataclasses import dataclass, field, replace
from typing import Any

from perfdoctor.causes.evidence.slots import capacity_of, settings_for_slots
from perfdoctor.record.change import Change
from perfdoctor.settings.table import TABLE, WRAPPER
from perfdoctor.state.case import Case
from perfdoctor.state.offload import all_layers_offloaded, has_gpu
from perfdoctor.tune.moves.move import Move, fits_itself

TAKE_NO_MEMORY = {"n_threads", "n_threads_batch", "numa", "mmap", WRAPPER}
_SET_THE_CONTEXT = {"n_parallel", "n_ctx"}


@dataclass(frozen=True)
class Line:
    start: Case
    wanted: Change = field(default_factory=Change)
    knobs: dict[str, str] = field(default_factory=dict)  # by key of `wanted`, the knob that it is counted under

    def then(self, move: Move) -> "Line":
        touched, wanted = move.change.touched, self.wanted.then(move.change)
        claimed = dict.fromkeys(sorted(touched), move.knob)
        # A change that only made room for this one stays with its own knob.
        knobs = self.knobs | claimed if len(touched) == 1 else claimed | self.knobs
        needed = {name: value for name, value in wanted.settings.items() if not self._is_as_typed(name, value)}
        wanted = replace(wanted, settings=needed)
        return Line(self.start, wanted, {name: knob for name, knob in knobs.items() if name in wanted.touched})

    def without(self, knob: str) -> "Line":
        knobs = {name: other for name, other in self.knobs.items() if other != knob}
        return Line(self.start, self._part(set(knobs)), knobs)

    def of(self, knob: str) -> Change:
        return self._part({name for name, other in self.knobs.items() if other == knob})

    @property
    def changed_knobs(self) -> list[str]:
        return list(dict.fromkeys(self.knobs.values()))

    @property
    def takes_memory(self) -> bool:
        return bool(self.wanted.touched - TAKE_NO_MEMORY)

    @property
    def change(self) -> Change:
        """Return what to type, which includes whatever keeps another setting from moving along."""
        if not self.start.about.is_binary:
            return self.wanted
        return replace(self.wanted, settings=self._with_prompt_threads(self.wanted.settings) | self._context())

    def as_typed(self, part: Change) -> Change:
        """Return one of this line's changes with the -c that goes with it."""
        if self.start.about.is_binary and part.touched & _SET_THE_CONTEXT:
            return replace(part, settings=part.settings | self._context())
        return part

    def _with_prompt_threads(self, wanted: dict[str, Any]) -> dict[str, Any]:
        """Without -tb, the threads for prompts follow -t."""
        facts, settings = self.start.facts, dict(wanted)
        if facts.origin.get("n_threads_batch") != "flag":
            for_prompts = settings.pop("n_threads_batch", facts.n_threads_batch)
            has_flag = not facts.flags or not set(TABLE["n_threads_batch"].spellings).isdisjoint(facts.flags)
            if has_flag and for_prompts and for_prompts != settings.get("n_threads", facts.n_threads):
                settings["n_threads_batch"] = for_prompts
        return settings

    def _context(self) -> dict[str, Any]:
        """Return the flags that give each slot its context. llama.cpp's -c is that of all slots together."""
        start, wanted, capacity = self.start, self.wanted.settings, capacity_of(self.start)
        if not capacity:
            return {}
        slots = wanted.get("n_parallel", capacity.slots)
        kept = settings_for_slots(capacity, slots) if "n_parallel" in wanted else {}
        if "n_ctx" in wanted:
            return kept | {"n_ctx": wanted["n_ctx"] * slots}
        may_be_refitted = fits_itself(start) and has_gpu(start) and start.facts.origin.get("n_ctx") != "flag"
        if not kept and self.takes_memory and may_be_refitted:
            # Its fitting would make room by shortening the context.
            return {"n_ctx": start.facts.n_ctx}
        return kept

    def _part(self, names: set[str]) -> Change:
        settings = {name: value for name, value in self.wanted.settings.items() if name in names}
        return Change(settings, wrapper=self.wanted.wrapper if WRAPPER in names else None)

    def _is_as_typed(self, name: str, value: Any) -> bool:
        facts = self.start.facts
        if name == "n_ctx":
            return False  # a move's context is one slot's, and the line's is that of all
        typed = getattr(facts, name) if name in TABLE else facts.other.get(name)
        all_layers = name == "gpu_layers" and value == -1 and typed and all_layers_offloaded(self.start)
        return bool(value == typed or all_layers or (name == "n_cpu_moe" and not value and not typed))
