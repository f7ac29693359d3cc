"""A client that is started for the time of a watch, and is told the relay's address."""

import os
import subprocess
import sys
import threading
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from perfdoctor.engines.process import guardian
from perfdoctor.engines.scripts.guardian import end_marked

IsDone = Callable[[], bool]


def variables_for(url: str) -> dict[str, str]:
    return {"OPENAI_BASE_URL": f"{url}/v1", "OLLAMA_HOST": url, "ANTHROPIC_BASE_URL": url}


@contextmanager
def running(line: str, url: str, notes: list[str]) -> Iterator[IsDone]:
    """Run the client, and end all that it started, however perfdoctor ends.

    It stays in perfdoctor's process group, which keeps its terminal and Ctrl-C, so a variable marks its processes.
    It prints to standard error: standard output is the result's.
    """
    mark = f"PERFDOCTOR_CLIENT_{uuid.uuid4().hex.upper()}"
    environment = os.environ | variables_for(url) | {mark: "1"}
    guardian.guard("marked", [mark])
    process = subprocess.Popen(line, shell=True, env=environment, stdout=sys.__stderr__)
    guardian.guard("marked", [mark, process.pid])  # in case it drops its variables

    def is_done() -> bool:
        if process.poll():
            notes.append(f"The program given to --run ended with status {process.returncode}.")
        return process.returncode is not None

    try:
        yield is_done
    finally:
        roots = [process.pid] if process.poll() is None else []
        end_marked(mark, *roots)
        process.wait()
        guardian.release("marked", [mark, process.pid])
        guardian.release("marked", [mark])


@contextmanager
def calling(function: Callable[[str], object], url: str) -> Iterator[IsDone]:
    """In a thread. Its error is raised once the recording is whole."""
    errors: list[BaseException] = []

    def call() -> None:
        try:
            function(url)
        except BaseException as error:
            errors.append(error)

    thread = threading.Thread(target=call, name="client", daemon=True)
    thread.start()
    yield lambda: not thread.is_alive()
    if errors:
        raise errors[0]
