"""What `ollama ps` and `nvidia-smi` show. Their cards are not the engine's devices: it may see none of them."""

import re
from dataclasses import dataclass
from typing import Literal

from perfdoctor.logs.rules.rule import Match
from perfdoctor.logs.rules.signs.sign import LogLines, pair, sign, valued

_PROCESS = r"^\| \d{1,2} (?:N/A N/A )?\d{1,8} (?:C|G|C\+G) "
_ENGINE = r"(?i)llama|kobold|lm.?studio|\bmain\b|\bserver\b"
_OTHER_PYTHON = r"(?i)comfy|diffusion|vllm|whisper"


@dataclass
class Process:
    name: str
    mib: int
    kind: Literal["engine", "python", "other"]  # Python may be the engine, in the binding


def _process(found: Match) -> Process:
    path = found[1]
    python = "python" in path and not re.search(_OTHER_PYTHON, path)
    name = path.replace("\\", "/").rpartition("/")[2]
    return Process(name, int(found[2]), "engine" if re.search(_ENGINE, path) else "python" if python else "other")


def _on_gpu(found: Match) -> tuple[str, float]:
    share = int(found["split"]) / 100 if found["split"] else found["side"] == "G"
    return found["id"], share * float(found["size"]) * (1e9 if found["unit"] == "G" else 1e6) / 2**20


class Status(LogLines):
    listed_gpu_mib = valued(
        r"\b(?P<id>[0-9a-f]{12}) (?P<size>\d{1,4}(?:\.\d)?) (?P<unit>[GM])B "
        r"(?:\d{1,3}%/(?P<split>\d{1,3})% CPU/GPU|100% (?P<side>[CG])PU)",
        _on_gpu,
    )
    smi_memory = valued(r"\| (\d{1,7}) ?MiB / (\d{1,7}) ?MiB \|", pair, "MiB")
    listed_on_cpu = sign(r"\b[0-9a-f]{12} \d.{0,20} 100% CPU")
    listed_cpu_share = valued(r"(\d{1,3})%/\d{1,3}% CPU/GPU", lambda found: int(found[1]) / 100)
    smi_cards = valued(
        r"^\| \d{1,2} ((?:NVIDIA|Tesla|GeForce|Quadro) [^|]{1,60}?) (?:On|Off|WDDM|TCC) \|",
        lambda found: found[1],
        "NVIDIA Tesla GeForce Quadro",
    )
    gpu_processes = valued(rf"{_PROCESS}([^|]{{1,200}}?) (\d{{1,7}})MiB \|", _process, "MiB")
