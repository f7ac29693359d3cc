"""The calls that make a Llama(): its own, LangChain's and LlamaIndex's."""

import re
from typing import Any

CALL = re.compile(r"\b(?:Llama(?:\.from_pretrained|Cpp|CPP)?|ChatLlamaCpp)\(")

_LANGCHAIN_BATCH = 8
_LLAMA_INDEX_CONTEXT = 3900


def binding_keywords(call: str) -> tuple[dict[str, Any], dict[str, int]]:
    """What reaches Llama(), and the facts that a wrapper's defaults set in place of the binding's."""
    from perfdoctor.settings.parsing.keywords import UNPACKED, parse_keywords

    name, _, arguments = call.partition("(")
    keywords, _ = parse_keywords(arguments)
    if not name.endswith(("Cpp", "CPP")):
        return keywords, {}
    passed_on = keywords.pop("model_kwargs", None) or {}
    if not isinstance(passed_on, dict):
        passed_on = {UNPACKED: passed_on}
    if name.endswith("Cpp"):
        return keywords | passed_on, {"n_batch": _LANGCHAIN_BATCH, "n_ubatch": _LANGCHAIN_BATCH}
    # LlamaIndex hands Llama() nothing else, so n_gpu_layers beside model_kwargs has no effect.
    names = {"model_path": "model_path", "context_window": "n_ctx", UNPACKED: UNPACKED}
    own = {theirs: keywords[mine] for mine, theirs in names.items() if mine in keywords}
    return own | passed_on, {"n_ctx": _LLAMA_INDEX_CONTEXT}
