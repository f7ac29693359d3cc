"""llama-bench: the engine's speed with no sampler and no front end."""

import re

from perfdoctor.engines.discovery.abilities import abilities_of
from perfdoctor.engines.process.one_shot import run_once
from perfdoctor.record.facts import Facts
from perfdoctor.settings.command import Command


def bench(program: list[str], model_path: str, facts: Facts, tokens: int, timeout: float) -> tuple[float | None, str]:
    """Its rate and its table, with the settings of `facts`.

    Nothing if it fails, runs out of time, or cannot place the model as that run did.
    """
    command = Command("llama-cli", program, env=dict(facts.env))
    offered = abilities_of(command).flags
    layers = 999 if facts.gpu_layers == -1 else facts.gpu_layers
    placement = {
        "-ngl": facts.layers_offloaded if layers is None else layers,
        "-ncmoe": 999 if facts.n_cpu_moe == -1 else facts.n_cpu_moe or None,
        # To llama-bench a comma separates one test from the next.
        "-ot": facts.override_tensor and facts.override_tensor.replace(",", ";"),
        "-ts": facts.tensor_split and facts.tensor_split.replace(",", "/"),
        "-dev": facts.device and facts.device.replace(",", "/"),
        "-sm": facts.split_mode,
        "-mg": facts.main_gpu or None,
        "-nkvo": 1 if facts.kv_offload is False else None,
    }
    tuning = {
        "-t": facts.n_threads,
        "-fa": None if facts.flash_attn is None else int(facts.flash_attn),
        "-ctk": facts.cache_type_k,
        "-ctv": facts.cache_type_v,
        "--numa": facts.numa,
    }
    if any(value is not None and flag not in offered for flag, value in placement.items()):
        return None, ""
    args = ["-m", model_path, "-p", "0", "-n", str(tokens), "-r", "3"]
    for flag, value in (placement | tuning).items():
        args += [flag, str(value)] if value is not None and flag in offered else []
    text, failure = run_once(command, args, timeout)
    found = re.search(r"\| +(\d+\.\d+) \S+ [\d.]+ \|", text)
    if failure or not found:
        return None, ""
    return float(found[1]) or None, "\n".join(re.findall(r"^(?:\| .*\||build: .*)", text, re.MULTILINE))
