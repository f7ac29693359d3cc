"""Learns from a container's image which engine it runs, and with what."""

import logging
import os
import re
import shlex
from dataclasses import replace
from typing import Any

from perfdoctor.engines.process.container import inspected, runtime_of
from perfdoctor.engines.process.one_shot import run_once
from perfdoctor.record.errors import UserError
from perfdoctor.record.facts import EngineKind
from perfdoctor.settings.command import Command, Container
from perfdoctor.settings.descriptions import DESCRIPTIONS, LOG
from perfdoctor.settings.edit import flag_value
from perfdoctor.settings.parsing.container import container_env, guess_engine, option_values, with_container_env

_PULL_SECONDS = 3600
_CHOOSE_THE_IMAGE = ("--platform", "--arch", "--os", "--variant", "--authfile")
# An image's own variables that are settings of its engine.
_SETTING = re.compile(
    r"LLAMA_ARG_(?!HOST|PORT)\w+|LLAMA_API_KEY|API_KEY|MODEL|CONFIG_FILE|N_[A-Z_]+|OLLAMA_(?!HOST)\w+"
)


def with_image(command: Command) -> Command:
    """Everything that the engine is given ends up on the line, where it can be read and changed."""
    box = command.container
    assert box
    config = _image_config(command, box)
    chosen = option_values(box, "--entrypoint")
    entrypoint = [word for word in chosen[-1:] if word] if chosen else config.get("Entrypoint") or []
    args = command.args or ([] if chosen else config.get("Cmd") or [])
    words = [*entrypoint, *args]
    if len(words) >= 3 and os.path.basename(words[0]) in ("sh", "bash") and words[1] == "-c":
        # A shell would swallow the flags that we add.
        words = _plain_words(words[2], box)
        box, args = replace(box, options=[*box.options, "--entrypoint", ""]), words
    elif any(word.startswith("-") for word in entrypoint[1:] if word != "-m"):
        # The entrypoint holds settings, which an experiment must be able to change.
        box, args = replace(box, options=[*box.options, "--entrypoint", ""]), words
    if any(word.endswith(".py") for word in words[:3]):
        raise UserError("A script in a container cannot be captured. Start the container, and give its URL.")
    baked = dict(entry.partition("=")[::2] for entry in config.get("Env") or [])
    given = container_env(box, os.environ)
    box = with_container_env(box, {k: v for k, v in baked.items() if _SETTING.fullmatch(k) and k not in given})
    command = replace(command, engine=_kind(words) or guess_engine(box, command.args), container=box, args=args)
    if command.about.config_variable:
        command.config_path = flag_value(command, "--config_file") or command.config_path
        command.api_key = flag_value(command, "--api_key") or command.api_key
    return command


def _kind(words: list[str]) -> EngineKind | None:
    names = [os.path.basename(word) for word in words[:4]]
    known = [each for each in DESCRIPTIONS if each.image_words]
    return next((each.kind for name in names for each in known if re.fullmatch(each.image_words, name)), None)


def _plain_words(script: str, box: Container) -> list[str]:
    try:
        if not re.search(r"[;&|<>`$\n]", script):
            words = shlex.split(script)
            return words[1:] if words[:1] == ["exec"] else words
    except ValueError:
        pass
    raise UserError(f"{box.image} starts its engine from a shell line. Put the engine's own command after the image.")


def _image_config(command: Command, box: Container) -> dict[str, Any]:
    runtime = runtime_of(command)
    if (image := inspected(runtime, "image", box.image)) is None:
        if [policy.lower() for policy in option_values(box, "--pull")][-1:] == ["never"]:
            raise UserError(f"The image {box.image} is absent, and the line says --pull=never. Pull or build it.")
        logging.getLogger("perfdoctor").warning("pulling %s", box.image)
        chosen = [f"{name}={value}" for name in _CHOOSE_THE_IMAGE for value in option_values(box, name)[-1:]]
        text, failure = run_once(Command(LOG.kind, runtime), ["pull", *chosen, box.image], _PULL_SECONDS)
        if (image := inspected(runtime, "image", box.image)) is None:
            said = (text.strip().splitlines() or [failure or "no reason given"])[-1]
            raise UserError(f"{box.runtime[0]} cannot get the image {box.image}: {said[:300]}")
    return image.get("Config") or {}
