"""llama-cli is two programs under one name, and its --help tells which."""

from perfdoctor.engines.adapters.chat_cli import ChatCli
from perfdoctor.engines.adapters.completing_cli import CompletingCli
from perfdoctor.engines.discovery.abilities import abilities_of
from perfdoctor.engines.engine import Engine
from perfdoctor.settings.command import Command


def open_cli(command: Command) -> Engine:
    abilities = abilities_of(command)
    return (ChatCli if abilities.chat_only else CompletingCli)(command, abilities)
