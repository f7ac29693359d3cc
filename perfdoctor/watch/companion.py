"""A client that is started for the time of a watch, and is told the relay's address."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import psutil

from perfdoctor.engines.process import tree

IsDone = Callable[[], bool]


def variables_for(url: str) -> dict[str, str]:
    return {"OPENAI_BASE_URL": f"{url}/v1", "OLLAMA_HOST": url, "ANTHROPIC_BASE_URL": url}


@contextmanager
def running(line: str, url: str, notes: list[str]) -> Iterator[IsDone]:
    """It keeps the terminal, but prints to standard error: standard output is the result's."""
    environment = os.environ | variables_for(url)
    process = subprocess.Popen(line, shell=True, env=environment, stdout=sys.__stderr__)

    def is_done() -> bool:
        if process.poll():
            notes.append(f"The program given to --run ended with status {process.returncode}.")
        return process.returncode is not None

    try:
        yield is_done
    finally:
        members = tree.members(process.pid) if process.poll() is None else []
        for end in (psutil.Process.terminate, psutil.Process.kill):
            for member in members:
                with suppress(psutil.Error):
                    end(member)
            members = psutil.wait_procs(members, 3)[1]
        process.wait()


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
