"""What the two kinds of llama-cli share."""

from perfdoctor.engines.adapters.started import StartedEngine, fields_for, may_ignore_end
from perfdoctor.engines.discovery.abilities import Abilities
from perfdoctor.engines.engine import Request
from perfdoctor.settings.command import Command
from perfdoctor.settings.dialects.request import flags_for
from perfdoctor.settings.edit import flag_value, without_workload


class Cli(StartedEngine):
    def __init__(self, command: Command, abilities: Abilities) -> None:
        super().__init__(command)
        self._abilities = abilities
        self._told.flags = list(self._abilities.flags)
        self._last_prompt = ""

    def _args_for(self, request: Request) -> list[str]:
        """The user's settings, and the request as flags. A flag that comes later wins."""
        abilities, fields = self._abilities, fields_for(self.command, request)
        command = without_workload(self.command)
        args = [*abilities.with_readable_log(command).args, *flags_for(fields, abilities.flags)]
        if may_ignore_end(self.command, fields) and "--ignore-eos" not in args:
            args += abilities.offered("--ignore-eos")
        return [*args, *abilities.offered("--simple-io"), "-n", str(request.tokens)]

    def _seed_for(self, request: Request) -> list[str]:
        chosen = flag_value(self.command, "--seed") is not None or "seed" in fields_for(self.command, request)
        return [] if chosen or request.seed is None else ["--seed", str(request.seed % 2**31)]
