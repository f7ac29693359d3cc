"""One load of a model while it is being read: what the rules write to."""

from enum import IntEnum
from functools import lru_cache
from typing import Any

from perfdoctor.logs.requests import Requests
from perfdoctor.logs.said import Lines
from perfdoctor.logs.traffic.scheduler import Scheduler, Stay
from perfdoctor.logs.traffic.slots import Slots
from perfdoctor.record.activity import Activity
from perfdoctor.record.facts import Buffer, BufferKind, Device, EngineKind, Facts, Origin

_MAX_LISTED = 256  # buffers, devices or rows
_MAX_QUOTES = 24
_QUOTE_WIDTH = 1000
_BACKENDS = {name.lower(): name for name in ("CUDA", "ROCm", "Metal", "Vulkan", "SYCL", "OpenCL", "RPC", "CPU", "BLAS")}
_BACKENDS |= {"hip": "ROCm", "mtl": "Metal", "oneapi": "SYCL", "gpuopencl": "OpenCL", "musa": "MUSA", "cann": "CANN"}
# The chat client embeds the server, and the Python server embeds the binding.
_FRONT_ENDS: tuple[EngineKind | None, ...] = (None, "llama-server", "llama-cli", "python", "python-server")
_PLACEMENT = ("layers_offloaded", "layers_total", "kv_mib", "graph_splits")


class LoadStage(IntEnum):
    """The order in which a load is logged. A step back is the start of another."""

    START = 0
    MODEL = 1
    TENSORS = 2
    CONTEXT = 3
    SERVING = 4


@lru_cache(maxsize=256)
def backend_of(name: str) -> str | None:
    """The backend behind a name such as CUDA0, MTL0_Mapped, Vulkan_Host or RPC[host:port]."""
    return _BACKENDS.get(name.partition("[")[0].partition("_")[0].rstrip("0123456789").lower())


class ModelLoad:
    def __init__(self, scheduler: Scheduler) -> None:
        self.facts = Facts()
        self.lines = Lines()
        self.scheduler = scheduler
        self.activity = Activity()
        self.slots = Slots(self.activity, scheduler.clock)
        self.requests = Requests(self.slots)
        self.began: float | None = None  # on the log's clock
        self.stay: Stay | None = None  # once it has finished loading
        self.child = ""  # the port, under a router
        self.number = 0
        self.line = ""  # the one being read
        self.stage = LoadStage.START
        self.keys: set[str] = set()  # the kinds of line seen, of those that one load prints once
        self.own = False
        self.repeats = 1
        self.aside = False  # the lines now describe a draft model or a second context
        self.command: str | None = None
        self.config: str | None = None
        self.columns: list[str] = []  # of the llama-bench table
        self.rows: dict[tuple[tuple[str, str], ...], ModelLoad] = {}
        self.listing = ""  # the backend whose devices are being listed
        self.device_ids: list[str] = []
        self.memory_table: dict[str, list[Buffer]] = {}  # by device; it stands in for the lines of the buffers
        self.follows: ModelLoad | None = None  # the run above it, where only a label has set the two apart
        self.projector_device = "CPU"
        self.projector_mib: dict[str, float] = {}  # its weights, and its work space on each device

    def set(self, name: str, value: Any, origin: Origin = "log") -> None:
        facts = self.facts
        setattr(facts, name, value)
        facts.origin[name] = origin
        facts.quotes[name] = [self.line[:_QUOTE_WIDTH]]

    def hint(self, name: str, value: Any, origin: Origin = "log") -> None:
        """A value that gives way to any other."""
        if getattr(self.facts, name) is None:
            self.set(name, value, origin)

    def quote(self, name: str) -> None:
        self.facts.origin[name] = "log"
        quotes = self.facts.quotes.setdefault(name, [])
        if len(quotes) < _MAX_QUOTES and self.line not in quotes:
            quotes.append(self.line[:_QUOTE_WIDTH])

    def front_end(self, kind: EngineKind) -> None:
        if self.facts.front_end != kind and _FRONT_ENDS.index(kind) > _FRONT_ENDS.index(self.facts.front_end):
            self.set("front_end", kind)

    def backend(self, name: str) -> str | None:
        backend = backend_of(name)
        if backend and backend not in self.facts.backends:
            self.facts.backends.append(backend)
            self.quote("backends")
        return backend

    def device(self, name: str, index: int, /, **known: Any) -> None:
        backend = self.backend(name)
        devices = self.facts.devices
        if backend in (None, "CPU", "BLAS") or len(devices) >= _MAX_LISTED:
            return
        device = next((each for each in devices if (each.backend, each.index) == (backend, index)), None)
        if device is None:
            devices.append(device := Device(str(backend), index))
        for field, value in known.items():
            if value is not None and not (field == "name" and device.name):
                setattr(device, field, value)
        self.quote("devices")

    def buffer(self, device: str, kind: BufferKind, mib: float) -> None:
        buffers = self.facts.buffers
        if kind in ("compute", "output"):
            # These are reserved again, not added to.
            buffers[:] = [each for each in buffers if each.kind != kind or each.device != device]
        if len(buffers) < _MAX_LISTED:
            buffers.append(Buffer(device, kind, mib))
        self.backend(device)
        if mib:
            self.quote("buffers")

    def projector(self, mib: float, work_space_on: str = "") -> None:
        """Note the weights of the vision or audio encoder, or its work space on a device. Either may be repeated."""
        if len(self.projector_mib) < _MAX_LISTED:
            self.projector_mib[work_space_on] = mib
        others = [each for each in self.facts.buffers if each.kind != "projector"]
        sizes = self.projector_mib.items()
        self.facts.buffers = others + [Buffer(on or self.projector_device, "projector", size) for on, size in sizes]

    def row(self, settings: tuple[tuple[str, str], ...]) -> "ModelLoad | None":
        if settings not in self.rows and len(self.rows) < _MAX_LISTED:
            self.rows[settings] = ModelLoad(self.scheduler)
        return self.rows.get(settings)

    @property
    def hosted(self) -> bool:
        """Its host times loads and requests itself."""
        return self.facts.host_app == "ollama"

    @property
    def dry(self) -> bool:
        """Fitting tries a load that allocates no weights."""
        sizes = [each.mib for each in self.facts.buffers if each.kind == "model"]
        return bool(sizes) and not any(sizes)

    def forget_placement(self) -> None:
        self.facts.buffers = []
        self.memory_table = {}
        for name in _PLACEMENT:
            setattr(self.facts, name, None)
        for name in (*_PLACEMENT, "buffers"):
            self.facts.quotes.pop(name, None)
            self.facts.origin.pop(name, None)
        self.keys -= {"offloading", "offloaded", "tensors", "context", "kv size"}
        self.stage, self.aside = LoadStage.START, False
