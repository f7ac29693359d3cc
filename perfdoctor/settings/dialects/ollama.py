"""A fix for Ollama, with the place where its kind of installation takes it."""

import json
from typing import Any

from perfdoctor.record.change import Change
from perfdoctor.record.facts import Facts
from perfdoctor.settings.dialects.binaries import ALL_LAYERS
from perfdoctor.settings.dialects.ollama_options import INHERITED, RUNS_LLAMA_SERVER, as_variable, release
from perfdoctor.settings.dialects.values import as_word
from perfdoctor.settings.table import OTHER_BY_FLAG, REQUEST_PREFIX, TABLE

_HAS_CONTEXT_VARIABLE = (0, 5, 13)


def runs_llama_server(facts: Facts) -> bool:
    return release(facts.host_version) >= RUNS_LLAMA_SERVER


def steps(change: Change, facts: Facts) -> str:
    """What to set, and on the following lines where. Empty if Ollama has none of these settings."""
    words, options = _split(change, facts)
    lines = _for_the_server(words, facts) if words else []
    if context := words.get("OLLAMA_CONTEXT_LENGTH"):
        lines.append(f"A num_ctx in a request or Modelfile wins over it: drop it, or make it {context}.")
    return "\n".join(lines + _for_the_model(options, facts))


def in_short(change: Change) -> str:
    """The change on one line, as an experiment makes it."""
    words, options = _split(change, Facts(host_version="0.30+", host_settings={"num_ctx": ""}))
    parts = [f"unset {name}" if value is None else f"{name}={value}" for name, value in words.items()]
    parts += [f"no {name}" if value is None else f"{name} {as_word(value)}" for name, value in options.items()]
    return ", ".join(parts or change.touched)


def _split(change: Change, facts: Facts) -> tuple[dict[str, str | None], dict[str, Any]]:
    """The server's variables, and the model's options."""
    variables: dict[str, Any] = dict(change.env)
    options: dict[str, Any] = {}
    # The variable is only a default, which a context of the model's own would hide.
    by_variable = "num_ctx" not in facts.host_settings and not () < release(facts.host_version) < _HAS_CONTEXT_VARIABLE
    for name, value in change.settings.items():
        setting = TABLE.get(name) or OTHER_BY_FLAG.get(name)
        value = ALL_LAYERS if name in ("gpu_layers", "n_cpu_moe") and value == -1 else value
        if name == "n_ctx" and by_variable:
            variables["OLLAMA_CONTEXT_LENGTH"] = value
        elif setting and setting.ollama:
            (variables if setting.ollama.isupper() else options)[setting.ollama] = value
        elif setting and setting.name in INHERITED and runs_llama_server(facts):
            variables[setting.variables[0]] = value
        elif (name, value) == ("split_mode", "none") and runs_llama_server(facts):
            options.setdefault("main_gpu", 0)
        elif name.startswith(REQUEST_PREFIX) and value is None:
            options[name.removeprefix(REQUEST_PREFIX)] = None
        elif name in ("grammar", "n_probs") and not value:
            options["format" if name == "grammar" else "logprobs"] = None
    if variables.get("OLLAMA_KV_CACHE_TYPE") not in (None, "f16") and not runs_llama_server(facts):
        variables["OLLAMA_FLASH_ATTENTION"] = True
    return {name: as_variable(value) for name, value in variables.items()}, options


def _for_the_server(variables: dict[str, str | None], facts: Facts) -> list[str]:
    given = {name: value for name, value in variables.items() if value is not None}
    pairs = [f"{name}={value}" for name, value in given.items()]
    what = ", ".join(pairs + [f"unset {name}" for name in variables if name not in given])
    if not pairs:
        return [f"{what} where the server is started, and restart it"]
    if facts.launcher == "compose":
        return [
            what,
            f"Under environment: in the compose file, add - {' and - '.join(pairs)}; then docker compose up -d",
        ]
    if facts.launcher == "docker":
        return [what, f"Create the container again with -e {' -e '.join(pairs)}"]
    if facts.launcher == "shell":
        before = "".join(f"$Env:{name}='{value}'; " for name, value in given.items())
        before = before if facts.platform == "windows" else f"{' '.join(pairs)} "
        return [what, f"Restart the server: {before}ollama serve"]
    if facts.launcher == "snap":
        keys = (f"{name.removeprefix('OLLAMA_').lower().replace('_', '-')}={value}" for name, value in given.items())
        return [what, f"sudo snap set ollama {' '.join(keys)}"]
    if facts.platform == "windows":
        commands = "; ".join(f"setx {name} {value}" for name, value in given.items())
        return [what, f"{commands}; then quit Ollama from the tray, and start it again"]
    if facts.platform == "macos":
        commands = "; ".join(f"launchctl setenv {name} {value}" for name, value in given.items())
        return [what, f"{commands}; then quit Ollama, and open it again"]
    if facts.launcher == "systemd" or facts.platform in ("linux", "wsl"):
        quoted = " ".join(f'"{pair}"' for pair in pairs)
        by_hand = [] if facts.launcher else [f"Without the service: {' '.join(pairs)} ollama serve"]
        service = (
            f"sudo systemctl edit ollama, add Environment={quoted} under [Service], then sudo systemctl restart ollama"
        )
        return [what, service, *by_hand]
    return [what, "Set it for the server (systemctl edit ollama, docker -e, setx or launchctl setenv), and restart it"]


def _for_the_model(options: dict[str, Any], facts: Facts) -> list[str]:
    given = {name: value for name, value in options.items() if value is not None}
    in_options = {row.ollama for row in TABLE.values()}
    lines = [
        f"remove {name} from the request" + "'s options, and from the Modelfile" * (name in in_options)
        for name in options
        if name not in given
    ]
    if given:
        parameters = ", ".join(f"PARAMETER {name} {as_word(value)}" for name, value in given.items())
        # A log names a model as its GGUF does, and Ollama would not know that name.
        name = facts.model_name if facts.front_end else None
        again = f" that begins FROM {name}, then ollama create {name}" if name else ", then ollama create"
        lines += [
            f"{parameters} in a Modelfile{again}",
            f'Or in each request, which wins: "options": {json.dumps(given)}',
        ]
    return lines
