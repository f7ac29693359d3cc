"""Messages to loads: where one ends and the next begins, and which of them are kept."""

from collections.abc import Iterable
from dataclasses import replace
from operator import attrgetter
from re import Match

from perfdoctor.logs.layout import Layout
from perfdoctor.logs.model_load import LoadStage, ModelLoad
from perfdoctor.logs.requests import Part
from perfdoctor.logs.rules.rule import Rule
from perfdoctor.logs.said import tidy
from perfdoctor.logs.traffic.scheduler import Scheduler
from perfdoctor.record.facts import SAMPLER_SETTINGS, SETTINGS
from perfdoctor.settings.descriptions import about

MAX_LOADS = 16

_KEPT_FIRST = 4
_SAME_RATE = 1.1
_PARTS: tuple[Part, ...] = ("prompt", "gen")
_LOAD_SETTINGS = [name for name in SETTINGS if name not in SAMPLER_SETTINGS]
_identity = attrgetter(
    "layers_offloaded",
    "model_path",
    "build",
    "commit",
    "model_name",
    "features",
    "backends",
    "buffers",
    "env",
    "other",
    *_LOAD_SETTINGS,
)
_telling = attrgetter("model_path", "n_ctx", "n_threads", "host_app", "build")
_OF_THE_HOST = ("host_app", "platform", "ram_mib", "cpus_total", "host_version", "host_settings", "launcher")
_OF_THE_PROCESS = ("front_end", "binding_version", "build", "commit", "backends")
_SAID_ONCE = (b"ggml_cuda_init", b"ggml_init_cublas", b"ggml_vulkan", b"ggml_backend_load", b"load_backend", b"Device")
_DISCOVERY = tuple(
    f"level={level} source={start}".encode()
    for level in ("INFO", "WARN")
    for start in ("typesgo", "gpugo", 'runnergo: msg="dropping', 'runnergo: msg="failure')
)
_MOST_CHILDREN = 8


class LoadSplitter:
    def __init__(self) -> None:
        self.kept: list[ModelLoad] = []
        self.dropped = 0
        self._scheduler = Scheduler()
        self._load = ModelLoad(self._scheduler)
        self._children: dict[str, ModelLoad] = {}  # a router's servers, whose lines are interleaved
        self._unowned: ModelLoad | None = None  # set aside while a child's lines are read
        self._opened = 0

    def read(self, lines: Iterable[tuple[str, Layout]]) -> None:
        load, clock = self._load, self._scheduler.clock
        for line, layout in lines:
            if line == clock.line and layout.stamped:
                continue  # two collectors wrote to one file
            clock.line = line
            if layout.child or clock.child:
                load = self._turn_to(line[layout.child] if layout.child else "")
            for message in layout.messages:
                text = line[message.start : message.end]
                new = message.met != load.number
                if rules := message.rules if new else message.again:
                    neat = tidy(text, message.commas)
                    for rule, at in rules:
                        match = rule.regex.match(neat, at)
                        if match and rule.is_label:
                            self._open_below_label()
                        if match and ((rule.stage is None and not rule.key) or self._admits(rule, match)):
                            load = self._load
                            load.line = neat
                            rule.read(load, match)
                if message.shape:
                    load.lines.add(message.shape, text, message.trouble, message.commas)
                if message.own:
                    load.own = True
                if new:
                    message.met = load.number

    def finish(self) -> list[ModelLoad]:
        for load in filter(None, [*self._children.values(), self._unowned if self._load.child else self._load]):
            self._close(load)
        return self.kept

    def _turn_to(self, child: str) -> ModelLoad:
        self._scheduler.clock.child = child
        if child == self._load.child:
            return self._load
        if not self._load.child:
            self._unowned = self._load
        port = self._scheduler.spawned
        # A load that the router has begun with its command belongs to the port that it named, or else to the next.
        adopts = (
            child
            and self._unowned
            and not self._unowned.requests.count
            and (port == child if port else child not in self._children or self._unowned.command)
        )
        if adopts and child in self._children:
            self._close(self._children.pop(child))
        if child in self._children:
            self._load = self._children[child]
        elif not child:
            self._load = self._unowned or self._load
        else:
            self._load = self._unowned if adopts and self._unowned else self._new()
            self._unowned = None if adopts else self._unowned
            self._load.child = child
            self._children[child] = self._load
            if len(self._children) > _MOST_CHILDREN:
                self._close(self._children.pop(next(iter(self._children))))
        return self._load

    def _new(self) -> ModelLoad:
        load = ModelLoad(self._scheduler)
        load.number = self._opened = self._opened + 1
        return load

    def _open(self) -> ModelLoad:
        before, load = self._load, self._new()
        load.columns = before.columns
        if not before.child:
            self._unowned = None
            self._close(before)
        elif before.child == self._scheduler.clock.child:
            self._close(before)
            load.child, self._children[before.child] = before.child, load
        self._load = load
        return load

    def _open_below_label(self) -> None:
        """Begin another run if this one has its figures. It is the same but for the label, unless it has a command."""
        before = self._load
        if before.requests.count or before.facts.gen_tps:
            load = self._open()
            load.follows = before

    def _admits(self, rule: Rule, match: Match[str]) -> bool:
        """Moves on to the next load if the line belongs to it. False for a line about a load's companion."""
        load, stage = self._load, rule.stage
        if stage is load.stage and rule.key is None and not load.aside:
            return True
        again = rule.key in load.keys and (rule.differs is None or rule.differs(load, match))
        back = stage is not None and stage <= LoadStage.TENSORS <= load.stage and stage < load.stage
        if stage is not None and (again or back or load.aside) and LoadStage.START < stage < LoadStage.SERVING:
            if load.dry and stage < LoadStage.CONTEXT:
                load.forget_placement()
                again = back = False
            elif _companion(load, stage):
                load.aside = True
                return False
        if again or back:
            load = self._open()
        if rule.key:
            load.keys.add(rule.key)
        if stage is not None and stage > load.stage:
            load.stage = stage
        return True

    def _close(self, load: ModelLoad) -> None:
        load.slots.settle_all()
        if load.dry:
            load.forget_placement()
        if not (load.own or load.keys):
            return
        if load.stay is None and ("runner" in load.keys or any(each.kind == "model" for each in load.facts.buffers)):
            self._scheduler.loaded(load, None, "placement")
        if load.follows and not load.command:
            _carry_over(load, load.follows)
        load.follows = None
        if self.kept:
            last = self.kept[-1]
            if "vocabulary" in load.keys and load.stay is None and load.stage < LoadStage.TENSORS:
                # Ollama reads a model's vocabulary apart from loading it.
                _count_into(last, load)
                return
            if load.keys.isdisjoint(last.keys) and not _at_odds(load, last):
                # Parts of one log, pasted out of order.
                _absorb(last, load)
                return
            _inherit(load, last)
        # A router repeats what its server has also written to a file of its own.
        if any(
            bool(each.child) != bool(load.child) and load.requests.are_a_copy_of(each.requests) for each in self.kept
        ):
            return
        if twin := next((each for each in reversed(self.kept) if _same(each, load)), None):
            twin.lines.absorb(load.lines)
            twin.requests.absorb(load.requests)
            twin.repeats += 1
            _count_into(twin, load)
            self.kept.remove(twin)
            load = twin
        self.kept.append(load)
        if len(self.kept) > MAX_LOADS:
            left = self.kept.pop(_KEPT_FIRST)
            self.dropped += left.repeats
            alike = (each for each in reversed(self.kept) if each.facts.model_path == left.facts.model_path)
            _count_into(next(alike, self.kept[_KEPT_FIRST]), left)


def _count_into(heir: ModelLoad, load: ModelLoad) -> None:
    load.scheduler.count_into(heir.activity, load.activity)


def _companion(load: ModelLoad, stage: LoadStage) -> bool:
    """Whether a repeated stage is that of a draft model, or of one more context on the same model."""
    if load.rows:
        return stage == LoadStage.CONTEXT
    return not load.requests.count and (load.aside or stage == LoadStage.CONTEXT or _drafts(load))


def _drafts(load: ModelLoad) -> bool:
    return any(flag in (load.command or "") for flag in (" -md ", " --model-draft", " -hfd ", " --spec-draft-model"))


def _at_odds(one: ModelLoad, other: ModelLoad) -> bool:
    pairs = zip(_telling(one.facts), _telling(other.facts), strict=True)
    both_timed = bool(one.requests.count and other.requests.count)
    return both_timed or any(a is not None and b is not None and a != b for a, b in pairs)


def _absorb(load: ModelLoad, later: ModelLoad) -> None:
    load.facts = load.facts.over(later.facts)
    load.lines.absorb(later.lines)
    load.requests.absorb(later.requests)
    _count_into(load, later)
    load.keys |= later.keys
    load.own |= later.own
    load.command, load.config = load.command or later.command, load.config or later.config
    load.rows.update(later.rows)


def _carry_over(load: ModelLoad, above: ModelLoad) -> None:
    """Give a run that has only a label the command and the other labels of the one above it."""
    load.command = above.command
    load.facts.commit = load.facts.commit or above.facts.commit
    load.facts.env = above.facts.env | load.facts.env
    load.facts.other = above.facts.other | load.facts.other


def _inherit(load: ModelLoad, earlier: ModelLoad) -> None:
    """A host or a Python process says some things once, however many models it loads."""
    facts, before = load.facts, earlier.facts
    if before.launcher == "llama-swap" and not facts.launcher:
        facts.launcher, facts.host_settings = before.launcher, facts.host_settings or before.host_settings
    if not (before.host_app or about(before.front_end).is_binding) or load.command:
        return
    if facts.host_app not in (None, before.host_app) or (
        facts.front_end and not before.front_end and not facts.host_app
    ):
        return
    same_process = load.keys.isdisjoint(("build", "host", "runner")) and facts.front_end in (
        None,
        "python",
        before.front_end,
    )
    for name in (*_OF_THE_HOST, *(_OF_THE_PROCESS if same_process else ())):
        if getattr(facts, name) in (None, [], {}, "0.30+") and getattr(before, name):
            setattr(facts, name, getattr(before, name))
            facts.origin[name], facts.quotes[name] = "log", before.quotes.get(name, [])
    if not facts.devices and (same_process or before.host_app == "ollama"):
        facts.devices = [replace(device, free_mib=None) for device in before.devices]
    if before.host_app == "ollama" and "discovered" not in load.keys:
        load.lines.repeat(earlier.lines, _DISCOVERY)
        for device, known in zip(facts.devices, before.devices, strict=False):
            if device.backend == known.backend:
                device.name, device.total_mib = device.name or known.name, device.total_mib or known.total_mib
    if same_process:
        load.lines.repeat(earlier.lines, _SAID_ONCE)
    if same_process and before.host_app == "llama-bench":
        load.command = earlier.command


def _rate(load: ModelLoad, part: Part) -> float | None:
    return load.requests.rate(part) or (load.facts.gen_tps if part == "gen" else load.facts.prompt_tps)


def _same(one: ModelLoad, other: ModelLoad) -> bool:
    if one.command != other.command or one.rows or other.rows or _identity(one.facts) != _identity(other.facts):
        return False
    rates = ((_rate(one, part), _rate(other, part)) for part in _PARTS)
    return one.config == other.config and all(not (a and b) or max(a, b) < _SAME_RATE * min(a, b) for a, b in rates)
