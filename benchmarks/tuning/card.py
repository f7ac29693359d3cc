"""A simulated card under a mixture of experts that it cannot hold, shaped like Qwen3-30B-A3B at four bits.

As on a real one, the layers differ in size, some memory is in no buffer that the log shows, and more of it is taken
only once a prompt is long.
"""

import random
from dataclasses import dataclass, field, replace

from perfdoctor.record.errors import EngineError
from perfdoctor.record.facts import Buffer, Device, Facts, Said
from perfdoctor.record.host import Gpu, Host
from perfdoctor.record.model import Model

LAYERS, CONTEXT = 48, 16384
_MIB = 2**20
_EXPERTS, _DENSE, _TABLE, _OUTPUT, _KV = 348.0, 12.0, 170.0, 245.0, 32.0  # MiB; the first two and the last, a layer
_FLAGS = "-t -tb -c -b -ub -np -fa -fa= -ngl -ot -ts --n-cpu-moe --cpu-moe --no-mmap --fit --kv-unified -ctk -ctv"
_FITTING_LEAVES = 1024.0
OUT_OF_MEMORY = "it ran out of memory: use fewer GPU layers, a smaller context or a smaller model"

MODEL = Model(
    "mixture.gguf",
    size_bytes=round((LAYERS * (_EXPERTS + _DENSE) + _TABLE + _OUTPUT) * _MIB),
    n_layer=LAYERS,
    n_ctx_train=40960,
    n_expert=128,
    n_expert_used=8,
    embedding_bytes=round(_TABLE * _MIB),
    expert_bytes=round(LAYERS * _EXPERTS * _MIB),
    bytes_per_token=round((LAYERS * (_EXPERTS / 16 + _DENSE) + _OUTPUT) * _MIB),
    kv_bytes_per_token=round(LAYERS * _KV * _MIB / CONTEXT),
)


@dataclass
class Placed:
    layers: int  # on the card, the output layer among them
    experts: int  # layers whose experts are there too
    fitted: bool = False


@dataclass
class Card:
    mib: float = 12288.0
    unlisted_mib: float = 150.0
    late_mib: float = 200.0  # more, at the end of a full context
    best_threads: int = 6
    offers_fit: bool = True
    sizes: list[float] = field(default_factory=lambda: [_EXPERTS] * LAYERS)

    @classmethod
    def drawn(cls, rng: random.Random) -> "Card":
        sizes = [rng.choice((0.93, 1.07)) for _ in range(LAYERS)]
        sizes = [_EXPERTS * LAYERS * size / sum(sizes) for size in sizes]
        mib, threads = rng.choice((8192.0, 12288.0, 16384.0)), rng.choice((4, 6, 8))
        return cls(mib, rng.uniform(50, 350), rng.uniform(0, 400), threads, sizes=sizes)

    @property
    def free_mib(self) -> float:
        return self.mib - 700

    @property
    def host(self) -> Host:
        gpu = Gpu("nvidia", 0, "Simulated", self.mib, self.free_mib, integrated=False)
        return Host("linux", logical_cpus=8, physical_cores=8, ram_mib=65536, available_mib=60000, gpus=[gpu])

    def placed(self, facts: Facts) -> Placed:
        on_cpu = LAYERS if facts.n_cpu_moe == -1 or facts.override_tensor else facts.n_cpu_moe or 0
        if facts.gpu_layers is None and not on_cpu and self.offers_fit:
            fits = (Placed(LAYERS + 1, count, True) for count in range(LAYERS, 0, -1))
            leaves = (each for each in fits if self._used(facts, each) <= self.free_mib - _FITTING_LEAVES)
            return next(leaves, Placed(LAYERS + 1, 0, True))
        layers = LAYERS + 1 if facts.gpu_layers in (None, -1) else min(facts.gpu_layers, LAYERS + 1)
        return Placed(layers, max(0, min(layers - 1, LAYERS - on_cpu)))

    def told(self, facts: Facts) -> Facts:
        placed = self.placed(facts)
        flags = [flag for flag in _FLAGS.split() if self.offers_fit or flag != "--fit"]
        return Facts(
            flags=flags,
            backends=["CPU", "CUDA"],
            devices=[Device("CUDA", 0, "Simulated", self.free_mib, self.mib, integrated=False)],
            n_layer=LAYERS,
            n_expert=MODEL.n_expert,
            n_ctx=facts.n_ctx or CONTEXT,
            flash_attn=facts.flash_attn is not False,
            layers_offloaded=placed.layers,
            layers_total=LAYERS + 1,
            buffers=self._buffers(facts, placed),
            said=[Said("tensor blk.0.ffn_up_exps.weight buffer type overridden to CPU")] * placed.fitted,
        )

    def token_ms(self, facts: Facts) -> float:
        placed = self._checked(facts, 0)
        threads = facts.n_threads or 8
        slower = max(self.best_threads / threads, 1 + 0.02 * (threads - self.best_threads))
        on_cpu = 0.55 * (LAYERS - placed.experts) + 0.45 * (LAYERS + 1 - placed.layers)
        return 4.0 + 0.04 * placed.experts + on_cpu * slower + 1.0 * (facts.flash_attn is False)

    def prompt_ms(self, facts: Facts, new: int, tokens: int) -> float:
        """What is in RAM crosses the bus once for each micro-batch, faster from pinned memory."""
        placed = self._checked(facts, tokens)
        in_ram = (LAYERS - placed.experts) * _EXPERTS + (LAYERS + 1 - placed.layers) * _DENSE
        batches = -(-new // self._batch(facts))
        return batches * in_ram / (22.0 if facts.mmap is False else 13.0) + 0.35 * new

    def answer_ms(self, facts: Facts, prompt: int, answer: int) -> float | None:
        """None for a line that fails, at once or on a full context."""
        try:
            self._checked(facts, facts.n_ctx or CONTEXT)
        except EngineError:
            return None
        return self.prompt_ms(facts, prompt, prompt) + (answer - 1) * self.token_ms(facts)

    def best_ms(self, facts: Facts, prompt: int, answer: int) -> float:
        """Of every placement and micro-batch from llama.cpp's default up, with the other settings as they are."""
        lines = (
            replace(facts, gpu_layers=-1, override_tensor=None, n_cpu_moe=count, n_ubatch=batch, n_batch=4096)
            for count in range(LAYERS + 1)
            for batch in (512, 1024, 2048, 4096)
        )
        return min(filter(None, (self.answer_ms(line, prompt, answer) for line in lines)))

    def _checked(self, facts: Facts, tokens: int) -> Placed:
        placed = self.placed(facts)
        if self._used(facts, placed) + self.unlisted_mib + self.late_mib * tokens / CONTEXT > self.free_mib:
            raise EngineError(OUT_OF_MEMORY)
        return placed

    def _used(self, facts: Facts, placed: Placed) -> float:
        return sum(buffer.mib for buffer in self._buffers(facts, placed) if not buffer.on_cpu)

    def _buffers(self, facts: Facts, placed: Placed) -> list[Buffer]:
        repeating = max(0, placed.layers - 1)
        weights = sum(self.sizes[LAYERS - placed.experts :]) + repeating * _DENSE + _OUTPUT * bool(placed.layers)
        kv = _KV * (facts.n_ctx or CONTEXT) / CONTEXT * (34 / 64 if facts.cache_type_k == "q8_0" else 1)
        compute = 150 + (270 if facts.flash_attn is not False else 1100) * self._batch(facts) / 512
        return [
            Buffer("CUDA0", "model", weights),
            Buffer("CPU_Mapped", "model", MODEL.size_bytes / _MIB - weights),
            Buffer("CUDA0", "kv", kv * repeating),
            Buffer("CPU", "kv", kv * (LAYERS - repeating)),
            Buffer("CUDA0", "compute", compute),
        ]

    def _batch(self, facts: Facts) -> int:
        return min(facts.n_ubatch or 512, facts.n_batch or 2048)
