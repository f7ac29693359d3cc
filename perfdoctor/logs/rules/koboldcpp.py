"""koboldcpp's flags, and its own lines around llama.cpp's."""

import re

from perfdoctor.logs.model_load import LoadStage, ModelLoad
from perfdoctor.logs.rules.model import read_path
from perfdoctor.logs.rules.rule import INT, NUMBER, Match, integer, rule
from perfdoctor.record.events import count_cut

_KOBOLD_COUNTS = {
    "gpulayers": "gpu_layers",
    "contextsize": "n_ctx",
    "threads": "n_threads",
    "blasthreads": "n_threads_batch",
    "blasbatchsize": "n_batch",
    "batchsize": "n_batch",
    "moecpu": "n_cpu_moe",
}
_KOBOLD_SWITCHES = {
    "flashattention": ("flash_attn", True),
    "noflashattention": ("flash_attn", False),
    "nommap": ("mmap", False),
    "usemmap": ("mmap", True),
    "usemlock": ("mlock", True),
    "useswa": ("swa_full", False),
    "mmprojcpu": ("mmproj_offload", False),
}
_KOBOLD_CACHES = {"1": "q8_0", "2": "q4_0", "q8_0": "q8_0", "q4_0": "q4_0", "q5_1": "q5_1"}
_BENCHMARK = {"Layers": "gpu_layers", "MaxCtx": "n_ctx", "ProcessingSpeed": "prompt_tps", "GenerationSpeed": "gen_tps"}
_FULL = 0.9
_KOBOLD_LIBRARIES = {"cublas": "CUDA", "hipblas": "ROCm", "vulkan": "Vulkan", "clblast": "OpenCL"}


def read_kobold_flags(load: ModelLoad, command: str) -> None:
    flags = re.findall(r""" --(\w{1,30})(?:[ =](?!--)("[^"]{0,400}"|\S{1,400}))?""", command)
    _kobold_settings(load, {name: value.strip('"') or "True" for name, value in flags}, command)


@rule("Namespace", r"^Namespace\((?=.{0,4000}\b(?:gpulayers|blasthreads|contextsize)=)")
def _kobold_arguments(load: ModelLoad, found: Match) -> None:
    pairs = re.findall(r"\b(\w{1,30})=('[^']{0,400}'|[\w.-]{1,20})", found.string)
    given = {name: value.strip("'") for name, value in pairs if value not in ("None", "False", "''")}
    _kobold_settings(load, given, found.string)


def _kobold_settings(load: ModelLoad, given: dict[str, str], text: str) -> None:
    load.set("host_app", "koboldcpp")
    for flag, name in _KOBOLD_COUNTS.items():
        # -1 leaves the choice to koboldcpp.
        if (count := integer(given.get(flag))) is not None and (count > 0 or (count == 0 and flag == "gpulayers")):
            load.set(name, count, "flag")
    for flag, (name, value) in _KOBOLD_SWITCHES.items():
        if flag in given:
            load.set(name, value, "flag")
    if re.search(r"\blowvram\b(?!=False)", text):
        load.set("kv_offload", False, "flag")
    if re.search(r"\browsplit\b(?!=False)", text):
        load.set("split_mode", "row", "flag")
    if kind := _KOBOLD_CACHES.get(given.get("quantkv", "")):
        load.set("cache_type_k", kind, "flag")
        load.set("cache_type_v", kind, "flag")
    for flag, name in (("overridetensors", "override_tensor"), ("draftmodel", "draft_model")):
        if flag in given:
            load.set(name, given[flag], "flag")
    if path := given.get("model_param") or given.get("model"):
        read_path(load, path.replace("\\\\", "\\"))


@rule("Welcome", r"Welcome to KoboldCpp(?: - Version (\d[\w.]{1,30}))?", LoadStage.START, "host")
def _kobold(load: ModelLoad, found: Match) -> None:
    load.set("host_app", "koboldcpp")
    if found[1]:
        load.set("host_version", found[1])


@rule("RoPE", r"Automatic RoPE Scaling: ")
def _kobold_rope(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "koboldcpp")


@rule("Initializing Backend", r"(?:Initializing dynamic library|Backend): (koboldcpp_?([a-z]{0,12})\S{0,30})")
def _kobold_library(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "koboldcpp")
    load.set("library", found[1])
    # On a Mac the default library is the one with Metal in it.
    if found[2] in _KOBOLD_LIBRARIES or found[2] not in ("", "default") or ".dll" in found[1]:
        load.backend(_KOBOLD_LIBRARIES.get(found[2], "CPU"))


@rule("BlasThreads", rf"\[Threads: ({INT}), BlasThreads: ({INT})")
def _kobold_threads(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "koboldcpp")
    load.set("n_threads", int(found[1]))
    load.set("n_threads_batch", int(found[2]))


@rule("Recommended", rf"Auto Recommended (?:GPU )?Layers: ({INT})")
def _kobold_layers(load: ModelLoad, found: Match) -> None:
    load.set("gpu_layers", int(found[1]), "default")


def _after_a_benchmark(load: ModelLoad, found: Match) -> bool:
    return "benchmarked" in load.keys


@rule("Benchmark", r"Benchmark Completed - v\d", LoadStage.SERVING, "work", differs=_after_a_benchmark)
def _benchmark(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "koboldcpp")
    load.keys.add("benchmarked")


@rule("NoAVX", r"NoAVX2=\w{4,5} Threads=\d")
def _benchmark_flags(load: ModelLoad, found: Match) -> None:
    pairs = re.findall(r"\b(\w{1,30})=([\w-]{1,20})", found.string.replace("KvCache", "quantkv"))
    _kobold_settings(load, {name.lower(): value for name, value in pairs if value != "False"}, found.string)


@rule(
    "Layers MaxCtx ProcessingSpeed GenerationSpeed",
    rf"\b(Layers|MaxCtx|ProcessingSpeed|GenerationSpeed): ({NUMBER})",
    own=False,
)
def _benchmark_result(load: ModelLoad, found: Match) -> None:
    name = _BENCHMARK[found[1]]
    if "benchmarked" in load.keys:
        load.hint(name, float(found[2]) if name.endswith("tps") else int(float(found[2])))


@rule(
    "Processing",
    rf"Processing Prompt (?:\[\w{{1,8}}\] )?\({INT} / ({INT}) tokens\)",
    key="work",
    differs=_after_a_benchmark,
)
def _kobold_prompt(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "koboldcpp")
    load.requests.expect("kobold", int(found[1]))


@rule(
    "Generate Generated Generation",
    rf"C(?:tx|ontext)Limit: ?(?P<held>{INT})/(?P<ctx>{INT}),(?: Amt: ?(?P<amount>{INT})/)?.{{0,60}}?"
    rf"Process(?:ed|ing)?: ?(?:(?P<count>{INT}) in )?(?P<prompt>{NUMBER})s \((?P<prompt_rate>[^)]{{1,40}})\), "
    rf"Generat(?:ed?|ion): ?(?:(?P<generated>{INT})/{INT} in )?(?P<gen>{NUMBER})s \((?P<gen_rate>[^)]{{1,40}})\)",
    LoadStage.SERVING,
    "work",
    differs=_after_a_benchmark,
)
def _kobold_request(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "koboldcpp")
    load.hint("n_ctx", int(found["ctx"]))
    generated = integer(found["amount"] or found["generated"])
    _add_request(load, found, integer(found["count"]), generated)
    if generated is not None and (timing := load.requests.timing()).prompt_tokens:
        timing.request_tokens = max(timing.prompt_tokens, int(found["held"]) - generated)
        # A full context is shifted, unless the client has changed the start of what it kept.
        full = int(found["held"]) >= _FULL * int(found["ctx"]) and timing.prompt_tokens > timing.request_tokens / 2
        if full and "full" in load.keys:
            count_cut(load.activity)
        if full:
            load.keys.add("full")


@rule(
    "Taken",
    rf"Time Taken - Processing: ?(?P<prompt>{NUMBER})s(?: \((?P<prompt_rate>[^)]{{1,40}})\))?, "
    rf"Generation: ?(?P<gen>{NUMBER})s(?: \((?P<gen_rate>[^)]{{1,40}})\))?",
    LoadStage.SERVING,
)
def _kobold_request_in_2023(load: ModelLoad, found: Match) -> None:
    load.hint("host_app", "koboldcpp")
    _add_request(load, found, None, None)


def _add_request(load: ModelLoad, found: Match, prompt: int | None, generated: int | None) -> None:
    prompt = prompt or load.requests.sizes.pop("kobold", None)
    for part, tokens in (("prompt", prompt), ("gen", generated)):
        if rate := _kobold_rate(found[f"{part}_rate"] or ""):
            seconds = float(found[part])
            tokens = tokens or round(rate * seconds)
            load.requests.add("prompt" if part == "prompt" else "gen", tokens, seconds * 1000, load.line, rate)


def _kobold_rate(text: str) -> float | None:
    if found := re.search(rf"({NUMBER}) ?T/s", text):
        return float(found[1])
    found = re.search(rf"({NUMBER}) ?ms/T", text)
    return 1000 / float(found[1]) if found and float(found[1]) else None
