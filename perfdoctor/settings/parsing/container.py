"""The options of `docker run` and `podman run`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace

from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import EngineKind
from perfdoctor.settings.command import Container
from perfdoctor.settings.descriptions import LLAMA_CLI, LLAMA_SERVER, OLLAMA, PYTHON_SERVER, named_in

RUNTIMES = ("docker", "podman", "nerdctl")

_SWITCHES = re.compile(
    r"-[ditPq]+|--(rm|rmi|detach|interactive|tty|init|privileged|read-only|read-only-tmpfs|publish-all|quiet|replace"
    r"|no-healthcheck|oom-kill-disable|sig-proxy|disable-content-trust|env-host|no-hosts|http-proxy|tls-verify"
    r"|use-api-socket)"
)


def parse_container(words: list[str]) -> tuple[Container, list[str]]:
    """The container, and the words after its image."""
    if "run" not in words or "compose" in words[: words.index("run")]:
        raise UserError(
            f"Only `{words[0]} run` can be measured. For a container that is already up, or one that compose "
            "starts, give its URL: --run http://localhost:8080"
        )
    start = at = words.index("run") + 1
    while at < len(words) and words[at].startswith("-"):
        at += 2 if _takes_next(words[at]) else 1
    if at >= len(words):
        raise UserError(f"`{words[0]} run` names no image. Put it after the container's options.")
    return Container(words[:start], words[start:at], words[at]), words[at + 1 :]


def guess_engine(container: Container, args: list[str]) -> EngineKind:
    names = " ".join([*option_values(container, "--entrypoint"), *(word for word in args[:1] if word[:1] != "-")])
    image = container.image.lower().replace("_", "-")
    if kind := named_in(names):
        return kind
    if image.rpartition("/")[2].startswith("ollama"):
        return OLLAMA.kind
    if "cpp-python" in image or {PYTHON_SERVER.module, "--config_file"} & set(args):
        return PYTHON_SERVER.kind
    if ":light" in image or args[:1] in (["--run"], ["-r"]):
        return LLAMA_CLI.kind
    return (PYTHON_SERVER if {"MODEL", "CONFIG_FILE"} & set(container_env(container, {})) else LLAMA_SERVER).kind


def option_values(container: Container, *names: str) -> list[str]:
    return [value for name, value, _ in _options(container) if name in names]


def container_env(container: Container, outside: Mapping[str, str]) -> dict[str, str]:
    """`-e NAME` without a value passes the variable in from outside."""
    env = {}
    for entry in option_values(container, "-e", "--env"):
        name, equals, value = entry.partition("=")
        if equals or name in outside:
            env[name] = value if equals else outside[name]
    return env


def with_container_env(container: Container, env: Mapping[str, str | None]) -> Container:
    options = [
        word
        for name, value, words in _options(container)
        if name not in ("-e", "--env") or value.partition("=")[0] not in env
        for word in words
    ]
    options += [word for name, value in env.items() if value is not None for word in ("-e", f"{name}={value}")]
    return replace(container, options=options)


def host_path(container: Container, path: str) -> str | None:
    """Where a file of the container lies outside it, or None if it is under no bind mount."""
    mounts = {}
    for volume in option_values(container, "-v", "--volume"):
        if match := re.fullmatch(r"((?:[A-Za-z]:)?[^:]+):(/[^:]*)(?::.*)?", volume):
            mounts[match[2].rstrip("/")] = match[1]
    for mount in option_values(container, "--mount"):
        keys = dict(part.partition("=")[::2] for part in mount.split(","))
        target = keys.get("target") or keys.get("dst") or keys.get("destination")
        if target and (source := keys.get("source") or keys.get("src")):
            mounts[target.rstrip("/")] = source
    if not path.startswith("/") and (folders := option_values(container, "-w", "--workdir")):
        path = f"{folders[-1].rstrip('/')}/{path}"
    for target in sorted(mounts, key=len, reverse=True):
        if path == target or path.startswith(target + "/"):
            is_named_volume = re.fullmatch(r"\w[\w.-]*", mounts[target])
            return None if is_named_volume else mounts[target] + path[len(target) :]
    return None


def _takes_next(word: str) -> bool:
    if _SWITCHES.fullmatch(word):
        return False
    return "=" not in word if word.startswith("--") else re.fullmatch(r"-[dit]*\w", word) is not None


def _options(container: Container) -> Iterator[tuple[str, str, list[str]]]:
    """Each option's name, value and words."""
    words = iter(container.options)
    for word in words:
        if _takes_next(word):
            value = next(words, "")
            yield word, value, [word, value]
        elif word.startswith("--"):
            yield word.partition("=")[0], word.partition("=")[2], [word]
        else:
            yield word[:2], word[2:].removeprefix("="), [word]
