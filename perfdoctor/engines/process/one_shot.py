"""Runs an engine for a quick question, such as --help."""

from collections.abc import Mapping
from contextlib import closing

from perfdoctor.engines.process.engine_process import Process
from perfdoctor.engines.process.failure import why_it_ended
from perfdoctor.engines.process.launch import Launcher
from perfdoctor.record.errors import EngineError
from perfdoctor.settings.command import Command


def run_once(
    command: Command, args: list[str], seconds: float = 60, env: Mapping[str, str] | None = None, config_ini: str = ""
) -> tuple[str, str | None]:
    """All that it printed, and why it failed if it did.

    It reads `config_ini` in place of the user's config.ini, which llama.cpp applies even before --help.
    """
    with closing(Launcher(command, config_ini)) as launcher:
        try:
            process = Process(launcher.launch(args, env))
        except EngineError as error:
            return "", str(error)
        try:
            with process.working():
                status = process.status if process.ended(seconds) else None
        finally:
            process.stop()
    text = process.output.since(0)
    if status is None:
        return text, f"it did not finish within {seconds:g} s"
    return text, (process.condemned or why_it_ended(status, text)) if status else None
