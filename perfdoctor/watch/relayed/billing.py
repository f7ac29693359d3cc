"""Claude Code begins its system prompt with a billing line, whose `cch` stamp is new in every request."""

import re
from typing import Any

from perfdoctor.record.facts import Facts
from perfdoctor.record.relayed import Route
from perfdoctor.settings.descriptions import about

_FIRST_BUILD_TO_BLANK = 8906
_STAMP = re.compile(r"\A(x-anthropic-billing-header:(?:(?!cch=).)*cch=).{5};", re.DOTALL)


def as_the_server_reads(body: dict[str, Any], route: Route, server: Facts) -> dict[str, Any]:
    """Return the body with the stamp blanked where the server blanks it: llama-server does, and Ollama does not."""
    is_too_old = server.build is not None and server.build < _FIRST_BUILD_TO_BLANK
    if route != "messages" or not about(server.front_end).is_binary or is_too_old:
        return body
    system = body.get("system")
    return body | {"system": list(map(_blanked, system)) if isinstance(system, list) else _blanked(system)}


def _blanked(block: Any) -> Any:
    if isinstance(block, dict) and isinstance(block.get("text"), str):
        return block | {"text": _blanked(block["text"])}
    return _STAMP.sub(r"\g<1>fffff;", block) if isinstance(block, str) else block
