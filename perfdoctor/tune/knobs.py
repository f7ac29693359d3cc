"""What `tune` may change, by the names that --keep and --allow take."""

from collections.abc import Iterable

from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import SAMPLER_SETTINGS
from perfdoctor.settings.table import CPU_MOE, LOAD_MODE, OTHER_BY_FLAG, TABLE, WRAPPER

# Each with the keys of a Change that belong to it.
TUNED: dict[str, tuple[str, ...]] = {
    "threads": ("n_threads", "n_threads_batch"),
    "threads-batch": ("n_threads_batch",),
    "affinity": (WRAPPER, "numa"),
    "batch": ("n_batch", "n_ubatch"),
    "flash-attn": ("flash_attn",),
    "gpu-layers": ("gpu_layers", "--fit"),
    "cpu-moe": ("n_cpu_moe", "override_tensor"),
    "split": ("split_mode", "tensor_split", "main_gpu"),
    "load-mode": ("mmap", "mlock"),
    "slots": ("n_parallel", "--kv-unified"),
    "speculation": ("--spec-type", "draft_model"),
}
# These change the answers, or what the engine can hold.
GUARDED: dict[str, tuple[str, ...]] = {
    "sampler": SAMPLER_SETTINGS,
    "cache-type": ("cache_type_k", "cache_type_v"),
    "context": ("n_ctx",),
    "quantisation": ("-m", "model", "model_path"),
    "logits-all": ("logits_all",),
    "kv-offload": ("kv_offload",),
}
_ALSO_CALLED = {
    "cpu-moe": (*CPU_MOE, "experts"),
    "load-mode": LOAD_MODE,
    "batch": ("ubatch", "micro-batch"),
    "flash-attn": ("flash-attention",),
    "quantisation": ("quantization", "quant"),
    "cache-type": ("kv-cache",),
    "context": ("ctx",),
}


def named(flag: str, words: Iterable[str]) -> list[str]:
    """A setting is also known by its flags and keywords in any front end, with or without their dashes."""
    by_word = {_bare(word): name for name in (*TUNED, *GUARDED) for word in _spellings(name)}
    names = []
    for word in filter(None, (part.strip() for each in words for part in each.split(","))):
        if _bare(word) in by_word:
            names.append(by_word[_bare(word)])
        elif "=" in word and _bare(setting := word.partition("=")[0]) in by_word:
            raise UserError(f"{flag} takes a name alone. Put the value in your line, and give {flag} {setting}.")
        else:
            known = ", ".join(GUARDED if flag == "--allow" else TUNED)
            raise UserError(f"{flag} {word[:60]} is no setting that `tune` knows. Use any of: {known}.")
    return list(dict.fromkeys(names))


def pinned(keep: Iterable[str], allow: Iterable[str]) -> set[str]:
    """The keys of a Change that must stay as they are."""
    names = {*keep, *(GUARDED.keys() - set(allow))}
    return {key for name, keys in (TUNED | GUARDED).items() if name in names for key in keys}


def _spellings(name: str) -> list[str]:
    words = [name, *_ALSO_CALLED.get(name, ())]
    for key in (TUNED | GUARDED)[name]:
        row = TABLE.get(key) or OTHER_BY_FLAG.get(key)
        words += [key, *([*row.spellings, row.keyword, row.ollama] if row else [])]
    return [word for word in words if word]


def _bare(word: str) -> str:
    return word.lstrip("-").lower().replace("_", "-")
