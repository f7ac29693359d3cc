"""The Python server's --config_file, in JSON or YAML."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any

from perfdoctor.record.errors import UserError
from perfdoctor.settings.command import Command
from perfdoctor.settings.environment import environment_of
from perfdoctor.settings.parsing.container import host_path
from perfdoctor.settings.parsing.documents import MAX_BYTES, MAX_NESTING, checked, parse_json, read_text, too_deep

_MAX_YAML = 200_000


def with_config(command: Command) -> Command:
    """Makes a parsed line ready to run: reads its config, or says what stands in the way."""
    if command.obstacles:
        raise UserError(command.obstacles[0])
    path = command.config_path
    if variable := command.about.config_variable:
        path = environment_of(command, os.environ).get(variable) or path
    if not path or command.config is not None:
        return command
    local = host_path(command.container, path) if command.container else path
    if local is None:
        return replace(command, config_path=path)  # it lies inside the image
    text = read_text(Path(local), "config")
    try:
        config = parse_config(text)
    except UserError as error:
        raise UserError(f"{local}: {error}") from None
    key = config.get("api_key")
    return replace(command, config=config, config_path=path, api_key=key if isinstance(key, str) else command.api_key)


def parse_config(text: str) -> dict[str, Any]:
    text = text.lstrip("\ufeff")
    is_json = text.lstrip().startswith(("{", "["))
    if len(text) > (limit := MAX_BYTES if is_json else _MAX_YAML):
        raise UserError(f"The config is over {limit} characters long. Check that it is the right file.")
    config = parse_json(text, "config") if is_json else _yaml(text)
    models = config.get("models") if isinstance(config, dict) else None
    if not isinstance(models, list) or not models or not all(isinstance(model, dict) for model in models):
        raise UserError('The config lists no models. The Python server expects {"models": [{"model": "m.gguf"}]}.')
    return dict(config)


def _yaml(text: str) -> Any:
    import yaml

    try:
        depth = 0
        # Merged aliases multiply and brackets nest while loading, before the result could be checked.
        for event in yaml.parse(text, yaml.SafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent) - isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_NESTING:
                raise too_deep("config")
        _check_expansion(yaml.compose(text, yaml.SafeLoader))
        return checked(yaml.safe_load(text), "config")
    except (yaml.YAMLError, ValueError, AttributeError, KeyError, IndexError, RecursionError) as error:
        mark = getattr(error, "problem_mark", None)
        where = f" on line {mark.line + 1}" if mark else ""
        raise UserError(f"The config is not valid YAML{where}: {getattr(error, 'problem', 'a bad value')}.") from None


def _check_expansion(root: Any) -> None:
    pending = [root] if root else []
    for _ in range(_MAX_YAML):
        if not pending:
            return
        value = pending.pop().value
        if isinstance(value, list):
            pending += [item[1] if isinstance(item, tuple) else item for item in value]
        if len(pending) > _MAX_YAML:
            break
    raise UserError(f"The config's aliases expand to over {_MAX_YAML} values. Write the settings out.")
