"""Turns `python app.py` into the Llama() and the call that it makes, or into the server that it asks."""

import json
from dataclasses import replace

from perfdoctor.engines.process.engine_process import Process
from perfdoctor.engines.process.guardian import SCRIPTS
from perfdoctor.engines.process.launch import Launcher
from perfdoctor.record.errors import EngineError, UserError
from perfdoctor.record.user_script import Callback, UserScript
from perfdoctor.settings.command import Captured, Command

_MARK = "perfdoctor captured: "
# The workload decides what is asked and how long the answer is.
_WORKLOAD = ("max_tokens", "stream", "stop", "echo", "suffix", "model", "reset")


def with_captured_call(command: Command) -> Command:
    from perfdoctor.engines.capture.server_call import run_of_call, standing_in  # asyncio is slow to import

    name = " ".join(command.script[: 2 if command.script[0] == "-m" else 1])
    with standing_in(command) as servers:
        try:
            process = Process(
                Launcher(command).launch([str(SCRIPTS / "capture.py"), *command.script], servers.variables)
            )
        except EngineError as error:
            raise UserError(str(error)) from None
        try:
            process.send(b"Hello\n" * 3)  # for a script that asks its user first
            with process.working():
                while (
                    process.status is None and not servers.first_call() and not process.output.wait_for(_MARK, 0, 0.2)
                ):
                    pass
                if not (call := servers.first_call()):
                    return _with_llama(command, name, process)
        finally:
            process.stop()
    variable, exchange = call
    return run_of_call(command, name, variable, servers.urls[variable], exchange)


def _with_llama(command: Command, name: str, process: Process) -> Command:
    process.ended(1)
    _, marked, rest = process.output.since(0).rpartition(_MARK)
    if not marked:
        why = "it ended" if process.status == 0 else str(process.failure("it ended"))
        raise UserError(
            f"{name} made no Llama(), and asked no server at OPENAI_BASE_URL or OLLAMA_HOST for text: {why}. "
            "Set the variable in front of it, or give --run the server's URL or the call itself, as 'Llama(...)'"
        )
    found = json.loads(rest.partition("\n")[0])
    told = UserScript(found["places"], [Callback(*each) for each in found["callbacks"] or []])
    if found["callbacks"] is None:
        # Such a script is a server, or waits for something. Only its Llama() can be measured, in a plain process.
        told.lost = [*found["code"], "the script's own requests, as it made none"]
        captured = Captured(told)
    else:
        captured = Captured(told, command.script, found["model_number"])
    request = {"temperature" if key == "temp" else key: value for key, value in found["request"].items()}
    request = {key: value for key, value in request.items() if key not in _WORKLOAD and value is not None}
    return replace(
        command,
        script=[],
        captured=captured,
        keywords={**found["keywords"], **command.keywords},
        request={**request, **command.request},
        env={**found["env"], **command.env},
    )
