"""The best line so far, as changes to the user's."""

from dataclasses import dataclass, field, replace
from typing import Any

from perfdoctor.causes.cause import Case
from perfdoctor.causes.evidence.offload import all_layers_offloaded, has_gpu
from perfdoctor.record.change import Change
from perfdoctor.settings.table import TABLE, WRAPPER
from perfdoctor.tune.moves.move import Move, fits_itself

TAKE_NO_MEMORY = {"n_threads", "n_threads_batch", "numa", "mmap", WRAPPER}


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
        """What to type: also whatever keeps another setting from moving along."""
        start, facts, settings = self.start, self.start.facts, dict(self.wanted.settings)
        if start.about.is_binary and facts.origin.get("n_threads_batch") != "flag":
            for_prompts = settings.pop("n_threads_batch", facts.n_threads_batch)
            if for_prompts and for_prompts != settings.get("n_threads", facts.n_threads):
                settings["n_threads_batch"] = for_prompts
        if start.about.is_binary and facts.n_ctx:
            if "n_parallel" in settings and "--kv-unified" not in settings:
                # It divides its context among the slots.
                settings["n_ctx"] = (
                    settings.get("n_ctx", facts.n_ctx) // (facts.n_parallel or 1) * settings["n_parallel"]
                )
            elif self.takes_memory and fits_itself(start) and has_gpu(start) and facts.origin.get("n_ctx") != "flag":
                # Its fitting would make room by shortening the context.
                settings.setdefault("n_ctx", facts.n_ctx)
        return replace(self.wanted, settings=settings)

    def _part(self, names: set[str]) -> Change:
        settings = {name: value for name, value in self.wanted.settings.items() if name in names}
        return Change(settings, wrapper=self.wanted.wrapper if WRAPPER in names else None)

    def _is_as_typed(self, name: str, value: Any) -> bool:
        facts = self.start.facts
        typed = getattr(facts, name) if name in TABLE else facts.other.get(name)
        all_layers = name == "gpu_layers" and value == -1 and typed and all_layers_offloaded(self.start)
        return bool(value == typed or all_layers or (name == "n_cpu_moe" and not value and not typed))
